// The heading, the predictions and the training curves; and which views this report has.

function drawPair() {
  const { cell, layers, hidden, bidirectional, attention } = data.model;
  const model = [`${layers} × ${hidden} ${cell}`, bidirectional && "bidirectional encoder",
    attention !== "none" && `${attention} attention`].filter(Boolean).join(", ");
  const rows = {
    "Source": data.source,
    [data.ownTranslation ? "The model's translation" : "Target"]: data.target,
    "Model": `${model}; run in float64, without dropout, and fed the target's tokens`,
  };
  part("pair").replaceChildren(...Object.entries(rows).flatMap(([name, text]) =>
    [html("dt", {}, name), html("dd", {}, html("bdi", {}, text))]));
}

function drawPredictions() {
  const token = (text) => html("bdi", {}, visible(text));
  const percent = (p) => (p < 0.001 ? "<0.1%" : p > 0.999 ? ">99.9%" : `${(100 * p).toFixed(1)}%`);
  part("predictions").replaceChildren(
    html("tr", {}, ["step", "fed", "target"].map((name) => html("th", {}, name)),
      html("th", { class: "number" }, "loss"),
      html("th", { colspan: 5 }, "the most probable tokens; ✓ marks the target")),
    ...data.predictions.map((best, t) => html("tr", {},
      html("td", {}, `${t}`), html("td", {}, token(data.decoder.tokens[t])), html("td", {}, token(data.targets[t])),
      html("td", { class: "number" }, number(data.losses[t], 3)),
      best.map(([text, p, right]) => html("td", { class: right ? "target" : "" },
        token(text), " ", html("span", { class: "hint" }, percent(p), right ? " ✓" : ""))))));
}

function drawCurves() {
  const WIDTH = 640, HEIGHT = 280, LEFT = 64, BOTTOM = 44;
  const series = [
    ["train_loss", "training: the epoch's mean, with any dropout and argmax feeding"],
    ["valid_loss", "validation: at the epoch's end"],
  ].map(([key, name], k) => ({
    name,
    style: lineStyle(k, k === 0),
    points: data.curves.filter((line) => line[key] != null).map((line) => [line.epoch, line[key]]),
  }));
  const highest = Math.max(1e-9, ...series.flatMap(({ points }) => points.map(([, loss]) => loss)));
  const decade = 10 ** Math.floor(Math.log10(highest / 5));
  const stride = [1, 2, 5, 10].map((k) => k * decade).find((step) => highest / step <= 6);
  const ticks = range(Math.ceil(highest / stride) + 1).map((k) => +(k * stride).toPrecision(2));
  const last = Math.max(1, data.curves.at(-1).epoch), every = Math.ceil(last / 12);
  const x = (epoch) => LEFT + (WIDTH - LEFT - 16) * epoch / last;
  const y = (loss) => HEIGHT - BOTTOM - (HEIGHT - BOTTOM - 10) * loss / ticks.at(-1);

  part("curves").replaceChildren(svg("svg", { width: WIDTH, height: HEIGHT, role: "img", "aria-label": "Loss by epoch" },
    ticks.flatMap((tick) => [
      svg("line", { x1: LEFT, x2: x(last), y1: y(tick), y2: y(tick), stroke: "#ddd" }),
      svg("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, `${tick}`)]),
    range(Math.floor(last / every) + 1).map((k) =>
      svg("text", { x: x(k * every), y: HEIGHT - BOTTOM + 18, "text-anchor": "middle" }, `${k * every}`)),
    svg("text", { x: x(last / 2), y: HEIGHT - 6, "text-anchor": "middle" }, "epoch"),
    svg("text", { transform: `translate(14 ${y(ticks.at(-1) / 2)}) rotate(-90)`, "text-anchor": "middle" }, "loss per token"),
    series.flatMap(({ points, style }) => [
      svg("polyline", { points: points.map(([epoch, loss]) => [x(epoch), y(loss)]).join(" "), ...style }),
      ...points.map(([epoch, loss]) => svg("circle", { cx: x(epoch), cy: y(loss), r: 3, fill: style.stroke },
        svg("title", {}, `epoch ${epoch}: ${number(loss)}`)))])));
  part("curves-legend").replaceChildren(...series.map(({ style, name }) => lineKey(style, name)));
}

drawPair();
for (const [name, draw, present] of [
  ["flow", drawFlow, true],
  ["walk", drawWalk, true],
  ["gates", drawGates, Object.keys(data.encoder.gates).length],
  ["attention", drawAttention, data.attention],
  ["predictions", drawPredictions, true],
  ["curves", drawCurves, data.curves.length],
]) {
  if (present) draw();
  else root.querySelector(`[data-view="${name}"]`).remove();
}
root.addEventListener("submit", (event) => event.preventDefault());
