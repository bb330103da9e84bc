// What test_browser.py asks of an open report. Each check returns a list of the faults that it finds.
Object.assign(window, {
  all: (selector) => [...document.querySelectorAll(selector)],
  one: (selector) => document.querySelector(selector),

  textNodes() {
    const walker = document.createTreeWalker(one("form"), NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
      const node = walker.currentNode;
      if (node.data.trim() && node.parentElement.checkVisibility() && !node.parentElement.closest("option, title")) found.push(node);
    }
    return found;
  },

  // Whether the element lies in the window, with nothing on top of it.
  uncovered(element) {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return [left + 1, right - 1].every((x) => {
      const found = document.elementFromPoint(x, (top + bottom) / 2);
      if (element.matches(".mark")) return found === element.previousSibling;  // the pointer passes through it
      return element.contains(found) || (found?.contains(element) && found.closest(".scroll") !== null);
    });
  },

  lowContrast() {
    const levels = (colour) => colour.match(/[\d.]+/g).map(Number);
    const linear = (level) => (level <= 10 ? level / 255 / 12.92 : ((level / 255 + 0.055) / 1.055) ** 2.4);
    function luminance(colour) {
      const [r, g, b] = levels(colour).map(linear);
      return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    }
    function behind(element) {
      if (element.matches("rect + text")) return getComputedStyle(element.previousSibling).fill;
      const colour = getComputedStyle(element).backgroundColor;
      return levels(colour)[3] === 0 ? behind(element.parentElement) : colour;
    }
    return textNodes().filter(({ parentElement: element }) => {
      const style = getComputedStyle(element), ink = element.closest("svg") ? style.fill : style.color;
      const [a, b] = [luminance(ink) + 0.05, luminance(behind(element)) + 0.05];
      return Math.max(a / b, b / a) < 4.5;
    }).map((node) => node.data);
  },

  // Text that is beyond the window's edge or its own picture's, and that no box can scroll to.
  cutOff() {
    return textNodes().filter((node) => {
      if (node.parentElement.closest(".scroll")) return false;
      const text = document.createRange();
      text.selectNode(node);
      const { left, right } = text.getBoundingClientRect();
      const frame = (node.parentElement.closest("svg") ?? document.documentElement).getBoundingClientRect();
      return left < frame.left - 1 || right > Math.min(frame.right, innerWidth) + 1;
    }).map((node) => node.data);
  },

  brokenNumbers() {
    const twoLines = (term) => term.offsetHeight > 2 * parseFloat(getComputedStyle(term).fontSize);
    return all(".term").filter(twoLines).map((term) => term.textContent);
  },

  runTogether(selector) {
    const boxes = all(selector).map((element) => element.getBoundingClientRect());
    return boxes.filter((box, k) => k > 0 && box.left < boxes[k - 1].right + 1).map((box) => box.left);
  },
})
