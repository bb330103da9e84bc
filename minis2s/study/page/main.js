// The heading and the predictions; which views this report has; and when they are drawn.

function drawPair() {
  const { cell, layers, hidden, bidirectional, attention } = data.model;
  const model = [`${layers} × ${hidden} ${cell}`, bidirectional && "bidirectional encoder",
    attention !== "none" && `${attention} attention`].filter(Boolean).join(", ");
  const rows = {
    "Source": data.source,
    [data.ownTranslation ? "Its translation" : "Target"]: data.target,
    "Model": `${model}; run in float64, without dropout, and fed the target's tokens`,
  };
  put("pair", Object.entries(rows).map(([name, text]) => [html("dt", {}, name), html("dd", {}, html("bdi", {}, text))]));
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

const views = {
  gates: Object.keys(data.encoder.gates).length > 0,
  attention: data.attention !== null,
  curves: data.training !== null && [...data.training.epochs, ...data.training.steps].some((line) => line.step > 0),
};
const conditions = { truncated: data.truncate > 0, bidirectional: data.model.bidirectional, attention: views.attention };
for (const [name, present] of Object.entries(views)) {
  if (!present) root.querySelector(`[data-view="${name}"]`).remove();
}
for (const note of root.querySelectorAll("[data-if]")) {
  if (!conditions[note.dataset.if]) note.remove();
}
if (conditions.truncated) put("chunk", data.truncate === 1 ? "1 step" : `${data.truncate} steps`);

let showToken = [];  // a function for each view that depends on the chosen token
let drawnWidth;

function showChosenToken() {
  for (const button of root.querySelectorAll("[data-token]")) button.checked = +button.dataset.token === chosen.token;
  root.classList.toggle("all", chosen.token === ALL_TOKENS);
  showToken.forEach((show) => show());
}

function chooseToken(token) {
  if (token === chosen.token) return;
  chosen.token = token;
  part("unrolled").classList.add("moving");
  showChosenToken();
}

function drawAll() {
  drawnWidth = root.clientWidth;
  if (!drawnWidth) return;  // a notebook may load the page while it is hidden
  put("tip");
  showToken = [drawFlow()];
  showWalk();
  if (views.gates) showGates();
  if (views.attention) drawAttention();
  if (views.curves) drawTraining();
  showChosenToken();
  announceScrolling();
}

chosen.token = firstToken();
drawPair();
drawPredictions();
setUpWalk();
if (views.gates) setUpGates();
part("token").addEventListener("change", (event) => chooseToken(event.target.selectedIndex));
root.addEventListener("change", ({ target }) => target.matches("[data-token]") && chooseToken(+target.dataset.token));
root.addEventListener("click", ({ target }) => {
  const row = target.closest("[data-row]");
  if (row) chooseToken(+row.dataset.row);
});
root.addEventListener("submit", (event) => event.preventDefault());
drawAll();

new ResizeObserver(() => root.clientWidth !== drawnWidth && requestAnimationFrame(drawAll)).observe(root);
darkTheme.addEventListener("change", drawAll);
