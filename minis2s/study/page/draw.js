// What all views draw with. Text only ever enters the page as a text node or an attribute's value.

const root = document.querySelector("form.minis2s:not([data-drawn])");
root.dataset.drawn = "";
const part = (name) => root.querySelector(`[data-part="${name}"]`);
const data = JSON.parse(part("data").textContent);
const SIDES = ["encoder", "decoder"];
const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const isPair = "targets" in data;  // otherwise this is the report of a tape, which has only loops
const worstStep = data.losses?.indexOf(largest(data.losses));

// What the reader has chosen. Both the controls and the pictures are drawn from this.
const chosen = { token: worstStep, position: 0, layer: 0, summedLayer: 0 };
const ALL_TOKENS = data.targets?.length;  // the choice after the last token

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
const nearest = (distances) => distances.indexOf(smallest(distances));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const minus = (text) => String(text).replaceAll("-", "−");
const visible = (token) => token.replaceAll("\n", "↵").replace(/[\s▁]/g, "␣");
// The two invisible marks keep a token that runs from right to left from reordering its sentence.
const quoted = (token) => `“\u2068${visible(token)}\u2069”`;

// In the built-in model, a reverse layer numbers its steps by their tokens. Its arrays are in the order of reading.
const readAt = (loop, t) => (loop.reverse ? loop.tokens.length - 1 - t : t);
const stepName = (loop, t) => `step ${t}${loop.tokens[t] ? `, fed ${quoted(loop.tokens[t])}` : ""}`;
const normsText = (norms) => `Norms: ${norms.map(([name, norm]) => `${name}\u00a0${number(norm, 3)}`).join(", ")}`;
const putRows = (rows) => put("pair", rows.map(([name, text]) => [html("dt", {}, name), html("dd", {}, html("bdi", {}, text))]));

function number(value, digits = 4) {
  if (value === 0) return "0";
  const rounded = Math.abs(value.toPrecision(digits));
  if (rounded < 1e-3 || rounded >= 1e4) return minus(value.toExponential(digits - 1)).replace("+", "");
  return minus(rounded >= 10 ** digits ? +value.toPrecision(digits) : value.toPrecision(digits));
}

// Losses have a fixed point, so that a larger one looks larger.
const lossText = (loss) => (loss < 0.0005 ? "<0.001" : loss.toFixed(3));
const percentText = (share) => `${Math.round(100 * share)}%`;
const stepsText = (count) => (count === 1 ? "1 step" : `${count} steps`);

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

// A box that scrolls says so, since most browsers hide their scroll bars.
function announceScrolling() {
  for (const hint of root.querySelectorAll(".scrolls")) hint.remove();
  for (const box of root.querySelectorAll(".scroll")) {
    const ways = [box.scrollWidth > box.clientWidth && "sideways ↔", box.scrollHeight > box.clientHeight + 1 && "down ↕"].filter(Boolean);
    if (ways.length) box.before(html("p", { class: "hint scrolls" }, `Scroll ${ways.join(" and ")} for more`));
  }
}

// Scroll the box around an element, but not the page, until no heading that stays in view covers it.
function reveal(element) {
  const box = element.closest(".scroll"), MARGIN = 6;
  const inner = element.getBoundingClientRect(), outer = box.getBoundingClientRect();
  const left = outer.left + (parseFloat(getComputedStyle(box).scrollPaddingLeft) || 0) + MARGIN;
  const right = outer.left + box.clientWidth - MARGIN;
  box.scrollLeft += Math.min(inner.left - left, 0) || Math.max(inner.right - right, 0);
  const top = outer.top + (parseFloat(getComputedStyle(box).scrollPaddingTop) || 0), bottom = outer.top + box.clientHeight;
  box.scrollTop += Math.min(inner.top - top, 0) || Math.max(inner.bottom - bottom, 0);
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

// Line charts that fit the page's width.

const FEWEST_PIXELS_PER_TICK = 60;
const power = (exponent) =>
  "10" + [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");

// An axis has its ticks as [value, label], and says how far along it a value lies, from 0 to 1.
function linearAxis(highest, mostTicks, whole = false) {
  const top = highest > 0 ? highest : 1;
  const decade = 10 ** Math.floor(Math.log10(top / mostTicks));
  const fitting = [1, 2, 5, 10].map((k) => k * decade).find((step) => top / step <= mostTicks);
  const stride = whole ? Math.max(1, fitting) : fitting;
  const count = whole ? Math.floor(top / stride) : Math.ceil(top / stride);
  const values = range(count + 1).map((k) => +(k * stride).toPrecision(6));
  const label = (value) => (value > 0 && (value < 1e-4 || value >= 1e6) ? value.toExponential() : value);
  const end = whole ? top : values.at(-1);
  return { ticks: values.map((value) => [value, minus(label(value))]), share: (value) => value / end };
}

function logAxis(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const top = logs.length ? Math.ceil(largest(logs)) : 0;
  const bottom = Math.min(top - 1, Math.floor(smallest(logs)));
  const stride = Math.ceil((top - bottom) / 5);
  const exponents = range(Math.floor((top - bottom) / stride) + 1).map((k) => top - k * stride);
  return {
    ticks: exponents.map((exponent) => [10 ** exponent, power(exponent)]),
    share: (value) => Math.max(0, (Math.log10(value) - bottom) / (top - bottom)),
  };
}

const lineStyle = ({ ink, dashes = "none", thin }) =>
  `fill: none; stroke: var(--${ink}); stroke-width: ${thin ? 1.2 : 2}; stroke-dasharray: ${dashes}`;

// Each line has a name, an ink, and points [x, y]. A y of null leaves a gap. `place` puts an x into words.
function lineChart({ title, xName, width, xAxis, yAxis, lines, place = (at) => `${xName} ${at}` }) {
  const HEIGHT = 200, LEFT = 56, RIGHT = 22, TOP = 10, BOTTOM = 40, MOST_DOTS = 40;
  const x = (value) => LEFT + (width - LEFT - RIGHT) * xAxis.share(value);
  const y = (value) => HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * yAxis.share(value);
  const drawn = lines.filter((line) => line.points.some(([, value]) => value !== null));

  function draw(line) {
    const { points, name, ink } = line;
    const moves = points.map(([at, value], k) => {
      if (value === null) return "";
      return `${k > 0 && points[k - 1][1] !== null ? "L" : "M"}${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
    });
    const isAlone = (k) => (points[k - 1]?.[1] ?? null) === null && (points[k + 1]?.[1] ?? null) === null;
    const dots = points.filter(([, value], k) => value !== null && !line.limit && (points.length <= MOST_DOTS || isAlone(k)));
    return svg("g", { "data-line": name },
      svg("path", { d: moves.join(""), style: lineStyle(line) }),
      dots.map(([at, value]) => svg("circle", { cx: x(at), cy: y(value), r: 3, style: `fill: var(--${ink})` })));
  }

  const keyOf = (line) => (line.points.filter(([, value]) => value !== null).length === 1
    ? svg("circle", { cx: 13, cy: 5, r: 3, style: `fill: var(--${line.ink})` })
    : svg("path", { d: "M0 5H26", style: lineStyle(line) }));

  const mark = svg("circle", { class: "spot", r: 6 });
  const chart = svg("svg", { width, height: HEIGHT, role: "application", "aria-label": `${title}. The arrow keys move in it.` },
    yAxis.ticks.map(([value, label]) => [
      svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, label)]),
    xAxis.ticks.map(([value, label]) =>
      svg("text", { x: x(value), y: HEIGHT - BOTTOM + 17, "text-anchor": "middle" }, label)),
    svg("text", { x: (LEFT + width - RIGHT) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, xName),
    drawn.map(draw), mark);

  // A row is a line, and a column is one of its points.
  const known = drawn.map((line) => line.points.filter(([, value]) => value !== null));
  const pointAt = (row, k) => known[row][Math.min(k, known[row].length - 1)];
  function locate({ clientX, clientY }) {
    const { left, top } = chart.getBoundingClientRect();
    const columns = known.map((points) => nearest(points.map(([at]) => Math.abs(left + x(at) - clientX))));
    const row = nearest(columns.map((k, row) =>
      Math.hypot(left + x(known[row][k][0]) - clientX, top + y(known[row][k][1]) - clientY)));
    return [row, columns[row]];
  }
  const find = (row, k) => fill(mark, { cx: x(pointAt(row, k)[0]), cy: y(pointAt(row, k)[1]) }, []);
  const describe = (row, k) => `${drawn[row].name}, ${place(pointAt(row, k)[0])}: ${number(pointAt(row, k)[1])}`;
  if (known.length) explorable(chart, { rows: known.length, columns: largest(known.map((points) => points.length)), locate, find, describe });

  return html("figure", {}, html("h3", {}, title), chart,
    html("div", { class: "legend" }, drawn.map((line) => html("span", {},
      svg("svg", { width: 26, height: 10 }, keyOf(line)), line.name))));
}
