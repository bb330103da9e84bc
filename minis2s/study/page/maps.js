// Heat maps: the gates of one layer, and attention.

const GATE_NAMES = {
  lstm: { i: "input gate", f: "forget gate", g: "candidate", o: "output gate" },
  gru: { r: "reset gate", z: "update gate", n: "candidate" },
  rnn: { g: "hidden state" },
};
const LOW = [0, 114, 178], HIGH = [230, 159, 0], GREYS = [[250, 250, 250], [170, 170, 170]];
const gateColour = (share) => (share < 0.05 ? LOW : share > 0.95 ? HIGH : blend(GREYS, share));

function gateMap(side, row, gate) {
  const { low, units, levels, saturated } = data[side].gates[gate], tokens = data[side].tokens;
  const size = tokens.length * units, bytes = atob(levels).slice(row * size, (row + 1) * size);
  const image = new ImageData(units, tokens.length);
  for (const k of range(size)) image.data.set([...gateColour(bytes.charCodeAt(k) / 255), 255], 4 * k);

  const title = `${GATE_NAMES[data.model.cell]?.[gate] ?? "gate"} ${gate}`;
  const canvas = html("canvas", {
    width: units, height: tokens.length, style: `height: ${16 * tokens.length}px`, role: "img", "aria-label": title,
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const column = (texts) => html("div", { class: "rows" }, texts.map((text) => html("div", {}, html("bdi", {}, text))));
  const value = (share) => minus(+(low + share * (1 - low)).toFixed(2));
  const cut = units < data.model.hidden ? ` (the first ${units} of ${data.model.hidden})` : "";

  return html("div", { "data-gate": gate }, html("h3", {}, title),
    html("div", { class: "map" },
      html("div", { class: "axis" }, "token fed"),
      html("div", { class: "axis" }, html("span", {}, "0"), `unit${cut}`, html("span", {}, `${units - 1}`)),
      html("div", { class: "axis" }, "saturated"),
      column(tokens.map(visible)), canvas, column(saturated[row].map((share) => `${Math.round(100 * share)}%`))),
    html("div", { class: "legend" },
      swatch(LOW, `below ${value(0.05)}`),
      [0.1, 0.5, 0.9].map((share) => swatch(gateColour(share), value(share))),
      swatch(HIGH, `above ${value(0.95)}`)));
}

function drawGates() {
  const layers = SIDES.flatMap((side) => data[side].layers.map((layer, row) => ({ side, layer, row })));
  function show() {
    const { side, row } = layers[part("layer").selectedIndex];
    part("maps").replaceChildren(...Object.keys(data[side].gates).map((gate) => gateMap(side, row, gate)));
  }
  part("layer").replaceChildren(...layers.map(({ side, layer }) => html("option", {}, `${side}, layer ${layer}`)));
  part("layer").addEventListener("change", show);
  show();
}

function drawAttention() {
  const sources = data.encoder.tokens, width = 26;
  part("attention").replaceChildren(grid(150, sources.map(() => width), [
    ["output ↓  source →", sources.map((token) => html("th", { class: "above" }, tokenLabel(token, width)))],
    ...data.attention.map((weights, t) => [html("bdi", {}, visible(data.targets[t])), weights.map((weight, s) =>
      html("td", {
        class: "value",
        style: paint(blend(BLUES, weight)),
        title: `${quoted(data.targets[t])} on ${quoted(sources[s])}: ${number(weight)}`,
      }, weight >= 0.05 ? `${Math.round(100 * weight)}` : ""))]),
  ]));
  part("attention-legend").replaceChildren(html("span", {}, "Weight in per cent; a row adds up to 100:"),
    ...[0, 25, 50, 75, 100].map((percent) => swatch(blend(BLUES, percent / 100), `${percent}`)));
}
