// Heat maps: the gates of one layer, and tables with a row for each output token, such as attention's.

const GATE_NAMES = {
  lstm: { i: "input gate", f: "forget gate", g: "candidate", o: "output gate" },
  gru: { r: "reset gate", z: "update gate", n: "candidate" },
  rnn: { g: "hidden state, h =" },
};
const TANH_GATES = ["g", "n"];  // of the built-in cells; their other gates are sigmoids
const SATURATED = 0.05;  // a value this close to an end of its range has under a fifth of the full slope
const LEAST_UNIT_WIDTH = 8;  // in pixels, so that a finger can find a unit
const GATED = data.loops.filter((loop) => Object.keys(loop.gates).length > 0);

// [step, unit], as one row after another.
function gateValues(loop, gate) {
  const read = new Float32Array(Uint8Array.from(atob(loop.gates[gate]), (letter) => letter.charCodeAt(0)).buffer);
  return read.map((_, k) => read[readAt(loop, Math.floor(k / loop.hidden)) * loop.hidden + k % loop.hidden]);
}

// The range of a user's gate is read off its values. One that leaves ±1 is taken to have no limit.
function gateRange(loop, gate, values) {
  if (loop.kind) return { low: TANH_GATES.includes(gate) ? -1 : 0, high: 1, saturates: true };
  const low = smallest(values), high = largest(values);
  if (low < -1 || high > 1) return { low: Math.min(low, 0), high: Math.max(high, 0), saturates: false };
  return { low: low < 0 ? -1 : 0, high: 1, saturates: true };
}

// Near ±1 a gate needs more digits, and float32 has seven.
function gateText(value) {
  const gap = Math.abs(1 - Math.abs(value));
  if (gap < 1e-7) return `${value < 0 ? "−1" : "1"} to seven digits`;
  return number(value, clamp(1 - Math.floor(Math.log10(gap)), 4, 7));
}

function gateMap(loop, gate, room) {
  const ROW = 18, TALLEST = 40, SATURATED_WIDTH = 38, LOW = [0, 114, 178], HIGH = [230, 159, 0];
  const greys = darkTheme.matches ? [[34, 37, 42], [130, 134, 140]] : [[250, 250, 250], [150, 150, 150]];
  const { tokens, hidden: units } = loop, values = gateValues(loop, gate);
  const { low, high, saturates } = gateRange(loop, gate, values);
  const shares = values.map((value) => (value - low) / (high - low));
  const isSaturated = (share) => saturates && (share < SATURATED || share > 1 - SATURATED);
  const colour = (share) => (isSaturated(share) ? (share < 0.5 ? LOW : HIGH) : blend(greys, share));

  const nameWidth = 38 + clamp(Math.ceil(largest(tokens.map((token) => textWidth(visible(token), 12)))), 20, 64);
  const unitWidth = clamp(Math.floor((room - nameWidth - SATURATED_WIDTH) / units), LEAST_UNIT_WIDTH, 40);
  const title = `${GATE_NAMES[loop.kind]?.[gate] ?? "gate"} ${gate}`;
  const canvas = html("canvas", {
    width: units, height: tokens.length, role: "application", "aria-label": `${title}. The arrow keys move in it.`,
    style: `width: ${units * unitWidth}px; height: ${tokens.length * ROW}px`,
  });
  const image = new ImageData(units, tokens.length);
  shares.forEach((share, k) => image.data.set([...colour(share), 255], 4 * k));
  canvas.getContext("2d").putImageData(image, 0, 0);

  const mark = html("div", { class: "mark" });
  function locate({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return [clamp(Math.floor((clientY - top) / ROW), 0, tokens.length - 1),
      clamp(Math.floor((clientX - left) / unitWidth), 0, units - 1)];
  }
  function find(t, unit) {
    mark.style.cssText = `left: ${unit * unitWidth}px; top: ${t * ROW}px; width: ${unitWidth}px; height: ${ROW}px`;
    return mark;
  }
  const describe = (t, unit) =>
    `unit ${unit}, ${stepName(loop, t)}: ${gate} = ${gateText(values[t * units + unit])}`;
  explorable(canvas, { rows: tokens.length, columns: units, locate, find, describe });

  const stride = 2 ** Math.max(0, Math.ceil(Math.log2(40 / unitWidth)));
  const label = (share) => minus(+(low + share * (high - low)).toPrecision(2));
  const saturatedAt = (t) => shares.subarray(t * units, (t + 1) * units).filter(isSaturated).length / units;
  return html("div", { "data-gate": gate }, html("h3", {}, title),
    html("div", { class: tokens.length > TALLEST ? "map tall" : "map" },
      html("div", { class: "rows names", style: `width: ${nameWidth}px` }, html("div", {}, "step", html("span", {}, "unit")),
        tokens.map((token, t) => html("div", {}, html("span", {}, `${t}`), html("bdi", { title: token }, visible(token))))),
      html("div", { class: "scroll", tabindex: -1 },
        html("div", { class: "units" }, range(Math.ceil(units / stride)).map((k) =>
          html("span", { style: `left: ${k * stride * unitWidth}px` }, `${k * stride}`))),
        html("div", { class: "pixels" }, canvas, mark)),
      saturates && html("div", { class: "rows shares" }, html("div"),
        tokens.map((_, t) => html("div", {}, percentText(saturatedAt(t)))))),
    html("div", { class: "legend" },
      saturates && swatch(LOW, `below ${label(SATURATED)}`),
      [0.1, 0.5, 0.9].map((share) => swatch(colour(share), label(share))),
      saturates && swatch(HIGH, `above ${label(1 - SATURATED)}`),
      tokens.length > TALLEST && html("span", { class: "hint" }, "Scroll down in the map for the later steps ↕")));
}

function showGates() {
  const GAP = 32, NARROWEST_HALF = 560, SCROLL_BAR = 16;
  const loop = GATED[chosen.layer], width = part("maps").clientWidth;
  const half = (width - GAP) / 2, twoFit = half >= Math.max(NARROWEST_HALF, LEAST_UNIT_WIDTH * loop.hidden + 140);
  part("layer").selectedIndex = chosen.layer;
  part("maps").classList.toggle("two", twoFit);
  put("maps", Object.keys(loop.gates).map((gate) => gateMap(loop, gate, (twoFit ? half : width) - SCROLL_BAR)));
}

function setUpGates() {
  put("layer", GATED.map(({ name }) => html("option", {}, name)));
  part("layer").addEventListener("change", (event) => {
    chosen.layer = event.target.selectedIndex;
    showGates();
    announceScrolling();
  });
}

const blues = () => (darkTheme.matches ? [[30, 34, 40], [140, 200, 255]] : [[244, 246, 248], [8, 72, 148]]);

// A table with a row for each output token, and a column for each of `tokens`. `cell` draws an entry.
function tokenTable(name, { tokens, width, cell, describe, groups, note }) {
  const head = html("tr", {}, html("td"), tokens.map((token) => html("th", { scope: "col" }, tokenLabel(token, width))));
  const rows = data.targets.map((token, t) => html("tr", { "data-row": t },
    html("th", { scope: "row" }, html("div", {},
      tokenButton(name, t, html("small", {}, `${t}`), html("bdi", { title: token }, visible(token))), note?.(t))),
    tokens.map((_, k) => cell(t, k))));
  const table = html("table", { class: "weights", style: `--column: ${width}px` },
    html("thead", {}, groups, head), html("tbody", {}, rows));
  put(name, table);
  part(name).style.scrollPaddingLeft = `${rows[0].cells[0].offsetWidth}px`;
  part(name).style.scrollPaddingTop = `${table.tHead.offsetHeight}px`;

  function locate({ target }) {
    const entry = target.closest("tbody td");
    return entry && [entry.parentNode.sectionRowIndex, entry.cellIndex - 1];
  }
  explorable(table, { rows: rows.length, columns: tokens.length, locate, find: (t, k) => rows[t].cells[k + 1], describe });
}

function drawAttention() {
  const LEAST_SHOWN = 0.05;
  const sources = data.encoder.tokens, weights = data.attention;
  const strongest = (t) => sources[weights[t].indexOf(largest(weights[t]))];
  tokenTable("attention", {
    tokens: sources, width: 32,
    cell: (t, s) => html("td", { style: paint(blend(blues(), weights[t][s])) },
      weights[t][s] >= LEAST_SHOWN && `${Math.round(100 * weights[t][s])}`),
    describe: (t, s) => `${quoted(data.targets[t])} (step ${t}) gives ${quoted(sources[s])} (step ${s}) ` +
      `the weight ${number(weights[t][s])}`,
    note: (t) => html("span", { class: "strongest" }, `← ${percentText(largest(weights[t]))} `,
      html("bdi", { title: strongest(t) }, visible(strongest(t)))),
  });
  put("attention-legend", "Weight in per cent; a row adds up to 100:",
    [0, 50, 100].map((percent) => swatch(blend(blues(), percent / 100), `${percent}`)));
}

// Scroll the table, but not the page, to the chosen token's largest weight.
function revealAttention() {
  const weights = data.attention[chosen.token];
  if (weights) reveal(part("attention").querySelector(`[data-row="${chosen.token}"]`).cells[1 + weights.indexOf(largest(weights))]);
}
