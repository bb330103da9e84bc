"""What the browser tests do with an open report."""

import json
import re
from pathlib import Path

CHECKS = Path(__file__).with_name("page_checks.js").read_text(encoding="utf-8")


class Reader:
    def __init__(self, browser, report):
        self.browser, self.report = browser, report
        self.js, self.press = browser.evaluate, browser.press

    def open(self, name):
        self.browser.open(self.report(name))
        self.load_checks()

    def load_checks(self):
        self.js(f"void (\n{CHECKS})")

    def texts(self, selector):
        found = self.js(f"all({json.dumps(selector)}).map((node) => node.textContent)")
        return [re.sub("[\u2068\u2069]", "", text) for text in found]

    def text(self, part):
        (found,) = self.texts(f'[data-part="{part}"]')
        return found

    def numbers(self, selector):
        return [float(text.replace("−", "-")) for text in self.texts(selector)]

    def on(self, selector, function):
        return self.js(f"({function})(one({json.dumps(selector)}))")

    def point(self, selector, across=0.5, down=0.5, click=False, block="center"):
        inline = "end" if across > 0.9 else "center"
        x, y = self.on(
            selector,
            f"""(node) => {{
              node.scrollIntoView({{ block: "{block}", inline: "{inline}" }});
              const box = node.getBoundingClientRect();
              return [box.left + {across} * box.width, box.top + {down} * box.height];
            }}""",
        )
        self.browser.point(round(x), round(y), click)
        return x, y

    def tip_beside(self, x, y):
        """The text that describes a place. It must be whole, in the window, and near this point."""
        box = self.on(".tip", "(tip) => tip.getBoundingClientRect().toJSON()")
        assert 0 <= box["left"] < box["right"] <= self.js("innerWidth")
        assert 0 <= box["top"] < box["bottom"] <= self.js("innerHeight")
        assert box["left"] - 25 < x < box["right"] + 25
        assert 5 < max(box["top"] - y, y - box["bottom"]) < 25
        return self.text("tip")

    def focus(self, selector):
        self.on(selector, "(node) => node.focus()")

    def choose(self, part, value):
        """Set a list or a slider."""
        self.on(
            f'[data-part="{part}"]',
            f"""(node) => {{
              node[node.type === "range" ? "value" : "selectedIndex"] = {value};
              for (const kind of ["input", "change"]) node.dispatchEvent(new Event(kind));
            }}""",
        )

    def views(self):
        return self.js('all("section").map((view) => view.dataset.view)')

    def assert_readable(self):
        self.js('all("details").forEach((details) => { details.open = true; })')
        assert self.js("document.documentElement.scrollWidth <= innerWidth")
        assert self.js("cutOff()") == []
        assert self.js("lowContrast()") == []
        assert self.js("brokenNumbers()") == []
        assert not re.search(
            r"NaN|undefined|null|−0\.0*(?![\d.])", self.on("form", "f => f.innerText")
        )
