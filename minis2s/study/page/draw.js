// What all views draw with. Text only ever enters the page as a text node or an attribute's value.

const root = document.querySelector("form.minis2s:not([data-drawn])");
root.dataset.drawn = "";
const part = (name) => root.querySelector(`[data-part="${name}"]`);
const data = JSON.parse(part("data").textContent);
const SIDES = ["encoder", "decoder"];

// Okabe and Ito's colours, and stops of viridis: both are made for colour-blind readers.
const INKS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const VIRIDIS = [[253, 231, 37], [94, 201, 98], [33, 145, 140], [59, 82, 139], [68, 1, 84]];
const BLUES = [[255, 255, 255], [107, 174, 214], [8, 48, 107]];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const range = (count) => [...Array(count).keys()];
const minus = (text) => String(text).replaceAll("-", "−");
const visible = (token) => token.replace(/[ ▁]/g, "␣");
const quoted = (token) => `“${visible(token)}”`;
const power = (exponent) =>
  "10" + [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");

function number(value, digits = 4) {
  if (value === 0) return "0";
  const plain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e4;
  return minus(plain ? value.toPrecision(digits) : value.toExponential(digits - 1));
}

function blend(stops, share) {
  const at = Math.min(Math.max(share, 0), 1) * (stops.length - 1);
  const k = Math.min(Math.floor(at), stops.length - 2);
  return stops[k].map((low, i) => Math.round(low + (at - k) * (stops[k + 1][i] - low)));
}

function paint([r, g, b]) {
  const light = 0.3 * r + 0.59 * g + 0.11 * b > 120;
  return `background: rgb(${r} ${g} ${b}); color: ${light ? "#000" : "#fff"}`;
}

const swatch = (colour, text) =>
  html("span", {}, html("i", { class: "swatch", style: paint(colour) }), text);

const lineKey = (style, text) =>
  html("span", {}, svg("svg", { width: 30, height: 10 }, svg("path", { d: "M0 5H30", ...style })), text);

const lineStyle = (ink, dashed) =>
  ({ fill: "none", stroke: INKS[ink % INKS.length], "stroke-width": 2, "stroke-dasharray": dashed ? "5 3" : "none" });

// A token over or under a column, turned on its side if it is too wide.
function tokenLabel(token, width) {
  const pen = document.createElement("canvas").getContext("2d");
  pen.font = "600 13px system-ui, sans-serif";
  const turned = pen.measureText(visible(token)).width > width - 3;
  return html("bdi", { class: turned ? "token turned" : "token", title: token }, visible(token));
}

// A table with a column of names, and then columns of these widths.
function grid(nameWidth, widths, rows) {
  const columns = [nameWidth, ...widths];
  const total = columns.reduce((a, b) => a + b);
  return html("table", { class: "grid", style: `width: ${total}px` },
    html("colgroup", {}, columns.map((width) => html("col", { style: `width: ${width}px` }))),
    html("tbody", {}, rows.map(([name, ...cells]) =>
      html("tr", {}, html("th", { class: "name", scope: "row" }, name), ...cells))));
}
