// What all views draw with. Text only ever enters the page as a text node or an attribute's value.

const root = document.querySelector("form.minis2s:not([data-drawn])");
root.dataset.drawn = "";
const part = (name) => root.querySelector(`[data-part="${name}"]`);
const data = JSON.parse(part("data").textContent);
const SIDES = ["encoder", "decoder"];
const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const worstStep = data.losses.indexOf(largest(data.losses));

// What the reader has chosen. Both the controls and the pictures are drawn from this.
const chosen = { token: worstStep, position: 0, layer: 0, summedLayer: 0 };
const ALL_TOKENS = data.targets.length;  // the choice after the last token

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function put(name, ...children) {
  part(name).replaceChildren();
  fill(part(name), {}, children);
}

const range = (count) => [...Array(count).keys()];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const minus = (text) => String(text).replaceAll("-", "−");
const visible = (token) => token.replace(/[\s▁]/g, "␣");
// The two invisible marks keep a token that runs from right to left from reordering its sentence.
const quoted = (token) => `“\u2068${visible(token)}\u2069”`;

function number(value, digits = 4) {
  if (value === 0) return "0";
  const rounded = Math.abs(value.toPrecision(digits));
  if (rounded < 1e-3 || rounded >= 1e4) return minus(value.toExponential(digits - 1)).replace("+", "");
  return minus(rounded >= 10 ** digits ? +value.toPrecision(digits) : value.toPrecision(digits));
}

// Losses have a fixed point, so that a larger one looks larger.
const lossText = (loss) => (loss < 0.0005 ? "<0.001" : loss.toFixed(3));

function blend(stops, share) {
  const at = clamp(share, 0, 1) * (stops.length - 1);
  const k = Math.min(Math.floor(at), stops.length - 2);
  return stops[k].map((low, i) => Math.round(low + (at - k) * (stops[k + 1][i] - low)));
}

// A background, with black or white text: whichever has the greater contrast by WCAG's formula.
function paint(colour) {
  const [r, g, b] = colour.map((level) => ((level / 255 + 0.055) / 1.055) ** 2.4);
  const light = 0.2126 * r + 0.7152 * g + 0.0722 * b > 0.179;
  return `background: rgb(${colour.join(" ")}); color: ${light ? "#000" : "#fff"}`;
}

const swatch = (colour, text) =>
  html("span", {}, html("i", { class: "swatch", style: paint(colour) }), text);

const pen = document.createElement("canvas").getContext("2d");

function textWidth(text, size) {
  pen.font = `600 ${size}px system-ui, sans-serif`;
  return pen.measureText(text).width;
}

// A token over or under a column, turned on its side if it is too wide.
function tokenLabel(token, width) {
  const size = /^<[a-z]{3}>$/.test(token) ? 10 : 14;
  const turned = textWidth(visible(token), size) > width - 3;
  const style = `font-size: ${turned ? Math.min(size, 13) : size}px`;
  return html("bdi", { class: turned ? "token turned" : "token", title: token, style }, visible(token));
}

// Each view has one of these for each output token. main.js keeps them all on the chosen token.
function tokenButton(view, t, ...label) {
  const name = `${visible(data.targets[t])}, step ${t}`;
  return html("label", { class: "choice" },
    html("input", { type: "radio", name: view, "data-token": t, "aria-label": name }), label);
}

// A box that scrolls sideways says so, since most browsers hide their scroll bars.
function announceScrolling() {
  for (const hint of root.querySelectorAll(".scrolls")) hint.remove();
  for (const box of root.querySelectorAll(".scroll")) {
    if (box.scrollWidth > box.clientWidth) box.before(html("p", { class: "hint scrolls" }, "Scroll sideways for more ↔"));
  }
}

// Scroll the box around an element, but not the page, until no heading that stays in view covers it.
function reveal(element) {
  const box = element.closest(".scroll"), MARGIN = 6;
  const inner = element.getBoundingClientRect(), outer = box.getBoundingClientRect();
  const left = outer.left + (parseFloat(getComputedStyle(box).scrollPaddingLeft) || 0) + MARGIN;
  const right = outer.left + box.clientWidth - MARGIN;
  box.scrollLeft += Math.min(inner.left - left, 0) || Math.max(inner.right - right, 0);
}

// Show a text beside a point of the window: below it if there is room, and never beyond an edge.
function showTip(text, x, y) {
  const GAP = 18, EDGE = 4;
  const tip = part("tip"), page = root.getBoundingClientRect();
  put("tip", text);
  const left = clamp(x + GAP, page.left + EDGE, page.right - tip.offsetWidth - EDGE);
  const top = y + GAP + tip.offsetHeight < innerHeight ? y + GAP : y - GAP - tip.offsetHeight;
  tip.style.translate = `${left - page.left}px ${top - page.top}px`;
}

// Let the pointer and the arrow keys choose a place in a picture. `locate` gives the [row, column]
// under the pointer, if any. `find` gives the element that marks a place, and `describe` its text.
function explorable(node, { rows, columns, locate, find, describe }) {
  const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  let place = [0, 0];

  function clear() {
    root.querySelector(".pointed")?.classList.remove("pointed");
    put("tip");
  }

  function mark() {
    clear();
    const element = find(...place);
    element.classList.add("pointed");
    return element;
  }

  function point(event) {
    const found = locate(event);
    if (!found) return clear();
    place = found;
    mark();
    showTip(describe(...place), event.clientX, event.clientY);
  }

  function move([down, right]) {
    place = [clamp(place[0] + down, 0, rows - 1), clamp(place[1] + right, 0, columns - 1)];
    const element = mark();
    element.scrollIntoView({ block: "nearest", inline: "nearest" });
    const { x, y, width, height } = element.getBoundingClientRect();
    showTip(describe(...place), x + width / 2, y + height / 2);
  }

  node.tabIndex = 0;
  node.addEventListener("pointermove", point);
  node.addEventListener("click", point);
  node.addEventListener("pointerleave", () => node.matches(":focus-visible") || clear());
  node.addEventListener("blur", clear);
  node.addEventListener("focus", () => node.matches(":focus-visible") && move([0, 0]));
  node.addEventListener("keydown", (event) => {
    if (event.key === "Escape") clear();
    if (event.target !== node || !(event.key in MOVES)) return;
    event.preventDefault();
    move(MOVES[event.key].map((step) => step * (event.shiftKey ? 10 : 1)));
  });
}
