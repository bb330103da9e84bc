// The heading, the predictions and the training curves; which views this report has; and when they are drawn.

function drawPair() {
  const { cell, layers, hidden, bidirectional, attention } = data.model;
  const model = [`${layers} × ${hidden} ${cell}`, bidirectional && "bidirectional encoder",
    attention !== "none" && `${attention} attention`].filter(Boolean).join(", ");
  const rows = {
    "Source": data.source,
    [data.ownTranslation ? "Its translation" : "Target"]: data.target,
    "Model": `${model}; run in float64, without dropout, and fed the target's tokens`,
  };
  putRows(Object.entries(rows));
  put("notices", data.notices.map((text) => html("p", { class: "notice" }, text)));
}

function drawPredictions() {
  const FULL_BAR = Math.max(1, largest(data.losses));  // so that small losses all look small
  const token = (text) => html("bdi", {}, visible(text));
  const percent = (p) => (p < 0.001 ? "<0.1%" : p > 0.999 ? ">99.9%" : `${(100 * p).toFixed(1)}%`);
  const targetPercent = (p) => (p < 0.001 ? `${number(100 * p, 2)}%` : percent(p));
  put("predictions", data.predictions.map(({ p, right, best }, t) => html("tr", { "data-row": t },
    html("td", {}, `${t}`),
    html("td", {}, tokenButton("predictions", t, token(data.targets[t])),
      !right && html("b", { class: "worst", title: "not the model's first choice" }, " ✗")),
    html("td", { class: "number probability" }, targetPercent(p)),
    html("td", { class: "number loss" }, t === worstStep && html("b", { class: "worst" }, "▼ "), lossText(data.losses[t])),
    html("td", {}, html("div", { class: "bar", style: `width: ${100 * data.losses[t] / FULL_BAR}%` })),
    html("td", {}, best.map(([text, share]) => [
      html("span", { class: "guess" }, token(text), " ", html("span", { class: "hint" }, percent(share))), " "])))));
}

function drawTraining() {
  const GAP = 32, NARROWEST_HALF = 420;
  const { epochs, steps, clip } = data.training, room = part("curves").clientWidth;
  const half = Math.floor((room - GAP) / 2), width = half >= NARROWEST_HALF ? half : room;
  const lastStep = Math.max(1, largest([...epochs, ...steps].map((line) => line.step)));
  const xAxis = linearAxis(lastStep, Math.floor(width / 90), true);
  const points = (lines, key) => lines.filter((line) => key in line).map((line) => [line.step, line[key]]);

  // What the run did not record gets no chart.
  function chart(title, lines, fixedAxis) {
    const values = lines.filter((line) => !line.limit).flatMap((line) => line.points.map(([, value]) => value));
    if (!values.length) return null;
    const yAxis = fixedAxis ?? linearAxis(largest(values), 5);
    return lineChart({ title, xName: "training step", width, xAxis, yAxis, lines });
  }

  const stride = steps.length > 1 ? steps[1].step - steps[0].step : 1;  // a long run keeps a sample
  const each = stride > 1 ? `one step in ${stride}` : "each step";
  const ofSteps = (key, name, ink) => ({ name, ink, thin: true, points: points(steps, key) });
  const ofEpochs = (key, name, ink, dashes) => ({ name, ink, dashes, points: points(epochs, key) });
  const limit = { name: `clipping limit, ${clip}`, ink: "red", dashes: "5 3", limit: clip, points: [[0, clip], [lastStep, clip]] };
  const clipped = points(epochs, "clipped").map(([step, share]) => [step, 100 * share]);
  const norms = steps.length ? ofSteps("gradient_norm", each, "green") : ofEpochs("gradient_norm", "each epoch's mean", "green");
  put("curves",
    chart("Loss per token", [
      steps.length ? ofSteps("loss", `training, ${each}`, "blue") : ofEpochs("train_loss", "training, each epoch's mean", "blue", "5 3"),
      ofEpochs("valid_loss", "validation", "orange"),
    ]),
    chart("The gradient's norm, before clipping", clip > 0 ? [norms, limit] : [norms],
      logAxis([clip, ...norms.points.map(([, norm]) => norm)])),
    chart("Learning rate", [ofSteps("learning_rate", each, "pink")]),
    clip > 0 && chart("Steps that were clipped, in per cent", [{ name: "each epoch", ink: "red", points: clipped }],
      linearAxis(100, 5)));
  part("no-steps").hidden = steps.length > 0;
  part("with-steps").hidden = steps.length === 0;
}

const views = {
  flow: isPair,
  loops: !isPair,
  gates: GATED.length > 0,
  attention: Boolean(data.attention),
  predictions: isPair,
  curves: Boolean(data.training) && [...data.training.epochs, ...data.training.steps].some((line) => line.step > 0),
};
const conditions = {
  pair: isPair, tape: !isPair, bidirectional: data.model?.bidirectional, attention: views.attention,
  truncated: data.loops.some((loop) => loop.cuts.length > 0),
};
for (const [name, present] of Object.entries(views)) {
  if (!present) root.querySelector(`[data-view="${name}"]`).remove();
}
for (const note of root.querySelectorAll("[data-if]")) {
  if (!conditions[note.dataset.if]) note.remove();
}

let showFlow, drawnWidth;

function showChosenToken() {
  for (const button of root.querySelectorAll("[data-token]")) button.checked = +button.dataset.token === chosen.token;
  root.classList.toggle("all", chosen.token === ALL_TOKENS);
  showFlow();
}

function chooseToken(token) {
  const isNew = token !== chosen.token;
  chosen.token = token;
  if (views.attention) revealAttention();
  if (!isNew) return;
  part("unrolled").classList.add("moving");
  showChosenToken();
}

function drawAll() {
  drawnWidth = root.clientWidth;
  if (!drawnWidth) return;  // a notebook may load the page while it is hidden
  put("tip");
  if (isPair) showFlow = drawFlow();
  else drawLoops();
  showWalk();
  drawSums();
  if (views.gates) showGates();
  if (views.attention) drawAttention();
  if (views.curves) drawTraining();
  if (isPair) showChosenToken();
  announceScrolling();
}

function setUpPair() {
  chosen.token = firstToken();
  if (conditions.truncated) put("chunk", stepsText(data.truncate));
  drawPair();
  drawPredictions();
  part("token").addEventListener("change", (event) => chooseToken(event.target.selectedIndex));
  root.addEventListener("change", ({ target }) => target.matches("[data-token]") && chooseToken(+target.dataset.token));
  root.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-row]");
    // A click on one of attention's weights reads it, so that weight must stay where it is.
    const box = target.closest(".scroll"), { scrollLeft } = box ?? {};
    if (row) chooseToken(+row.dataset.row);
    if (box && target.closest("td")) box.scrollLeft = scrollLeft;
  });
}

if (isPair) setUpPair();
else drawTapeHeading();
setUpWalk();
setUpSums();
if (views.gates) setUpGates();
root.addEventListener("submit", (event) => event.preventDefault());
drawAll();

new ResizeObserver(() => root.clientWidth !== drawnWidth && requestAnimationFrame(drawAll)).observe(root);
darkTheme.addEventListener("change", drawAll);
