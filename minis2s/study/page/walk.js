// One unit's backward pass at one step, with this pair's numbers in the equations.

const VERDICTS = {
  "agrees": "✓ agrees",
  "too small to measure": "too small to measure",
  "too steep to measure": "too steep to measure",
  "truncated": "✂ differs because of the cuts",
  "differs": "✗ differs",
};

// The page's words about each built-in cell: its forward pass, and the meaning of each line of its backward pass.
const FORWARD = {
  lstm: [
    "zi, zf, zg, zo = the four blocks of x W_ihᵀ + b_ih + h_prev W_hhᵀ + b_hh",
    "i = σ(zi), the input gate;  f = σ(zf), the forget gate;  o = σ(zo), the output gate",
    "g = tanh(zg), the candidate",
    "c = f · c_prev + i · g",
    "h = o · tanh(c)",
  ],
  gru: [
    "zx_r, zx_z, zx_n = the three blocks of x W_ihᵀ + b_ih",
    "zh_r, zh_z, zh_n = the three blocks of h_prev W_hhᵀ + b_hh",
    "r = σ(zx_r + zh_r), the reset gate;  z = σ(zx_z + zh_z), the update gate",
    "n = tanh(zx_n + r · zh_n), the candidate",
    "h = (1 − z) · n + z · h_prev",
  ],
  rnn: [
    "zg = x W_ihᵀ + b_ih + h_prev W_hhᵀ + b_hh",
    "h = tanh(zg)",
  ],
};
const MEANINGS = {
  lstm: {
    c: "c reached the loss through this step's h, and through the next c.",
    zo: "The output gate scaled tanh(c).",
    zg: "The candidate was written as far as i allowed.",
    zf: "The forget gate scaled the old c.",
    zi: "The input gate scaled the candidate.",
    c_prev: "Only the forget gate stands between c and the old c.",
  },
  gru: {
    zx_n: "The candidate filled what z did not keep.",
    zh_n: "zh_n reached the candidate only as far as r allowed.",
    zx_z: "z chose between old and new. dzh_z is the same.",
    zx_r: "r scaled zh_n. dzh_r is the same.",
    h_prev: "z kept this much of the old h, past all weights.",
  },
  rnn: {
    zg: "The only way back leads through tanh, and then W_hh.",
  },
};

function meaningOf({ kind, states }, name) {
  const state = states.find((state) => name === `${state}_next`);
  if (name === "h") return "h went up and onward, so two gradients add.";
  if (kind) return MEANINGS[kind][name];
  if (state) return `What the next step sent back to ${state}.`;
  return name.endsWith("_prev") ? "What the cell hands straight back, past W_hh." : "";
}

// From the top layer down, and each from its last step to its first. In the built-in model, the decoder comes first.
const WALKED = isPair ? data.loops.toSorted((a, b) => b.layer - a.layer || (a.side === "encoder") - (b.side === "encoder"))
  : data.loops.toReversed();
const WALK = WALKED.flatMap((loop) => loop.walk.map((lines, k) => ({ loop, step: readAt(loop, k), lines })).reverse());

// A line breaks between two factors if it can, and never inside a number.
function mathematics(formula) {
  const factors = minus(formula).replaceAll("**2", "²").replaceAll(" * ", "\n· ").split("\n");
  return factors.map((factor) => [html("span", { class: "factor" },
    factor.split(" ").map((term, k) => [k > 0 && " ", html("span", { class: "term" }, term)])), " "]);
}

const checkOf = ({ measured, verdict }) => html("div", { class: "check", "data-verdict": verdict },
  html("span", { class: "hint" }, "finite difference "),
  html("span", { class: "term measured" }, number(measured)), " ", html("b", {}, VERDICTS[verdict]));

function equationLine(name, formula, meaning, line) {
  const result = html("b", { class: "term result" }, number(line.result));
  const worked = "expected" in line
    ? [html("span", { class: "term" }, `= ${number(line.expected)},`), " but the cell returned ", result]
    : html("span", { class: "term" }, "= ", result);
  return html("li", { "data-result": `d${name}` },
    html("code", {}, `d${name} `,
      formula && ["= ", mathematics(formula), html("br"), "= ", html("span", { class: "numbers" }, mathematics(line.numbers))],
      worked),
    checkOf(line), html("div", { class: "hint" }, meaning));
}

// Where the gradients that arrive at this step come from.
function origins({ loop, step }) {
  const carried = loop.states.map((state) => `d${state}_next`).join(" and ");
  const are = loop.states.length > 1 ? "are" : "is", next = step + (loop.reverse ? -1 : 1);
  const direct = "h_prev" in loop.equations ? ", plus its dh_prev" : "";
  const others = loop.states.slice(1).map((state) => ` d${state}_next is that step's d${state}_prev.`);
  const sentBy = (from) => `dh_next is what ${from} sent back through W_hh${direct}.${others.join("")}`;
  const dy = `dy ${isPair ? originOfDy(loop, step) : "is what your code gave to recurrent_backward"}.`;

  if (loop.cuts.includes(readAt(loop, next))) return `${dy} A cut lies between this step and step ${next}, so ${carried} ${are} zero.`;
  if (!loop.callEnds.includes(readAt(loop, step))) return `${dy} ${sentBy(`step ${next}`)}`;
  if (!isPair) return `${dy} A call of the loop ends here, so ${carried} ${are} the dfinal that your code gave.`;
  if (loop.side === "decoder") return `${dy} No step follows, so ${carried} ${are} zero.`;
  if (!data.model.bidirectional) return `${dy} ${sentBy("the decoder's step 0")}`;
  return `${dy} ${carried} came from the decoder's step 0 through the bridge, a layer that ` +
    "mixes all units, so the numbers have changed on the way.";
}

function originOfDy({ side, layer }, step) {
  if (layer < data.model.layers - 1) return `comes down from layer ${layer + 1}`;
  if (side === "decoder") return `comes down from the loss of ${quoted(data.targets[step])}`;
  return data.model.attention === "none" ? "is zero, since nothing reads this h from above" : "comes from attention";
}

function showWalk() {
  const entry = WALK[chosen.position], { loop, step, lines } = entry;
  const place = `${loop.name}, ${stepName(loop, step)}: unit ${loop.unit}`;
  part("position").value = chosen.position;
  part("position").setAttribute("aria-valuetext", place);
  put("place", place);
  put("count", `${chosen.position + 1} of ${WALK.length}`);
  put("origins", origins(entry));
  put("equations", Object.entries(loop.equations).map(([name, formula]) =>
    equationLine(name, formula, meaningOf(loop, name), lines[name])));
  put("forward", (FORWARD[loop.kind] ?? []).map((line) => html("li", {}, html("code", {}, line))));
  part("known-cell").hidden = !loop.kind;
  part("own-cell").hidden = Boolean(loop.kind);
}

function setUpWalk() {
  function go(position) {
    chosen.position = clamp(position, 0, WALK.length - 1);
    showWalk();
  }
  part("position").max = WALK.length - 1;
  part("position").addEventListener("input", (event) => go(event.target.valueAsNumber));
  part("undo").addEventListener("click", () => go(chosen.position - 1));
  part("next").addEventListener("click", () => go(chosen.position + 1));

  const firstWrong = WALK.findIndex(({ lines }) => Object.values(lines).some((line) => line.verdict === "differs"));
  part("when-wrong").hidden = firstWrong < 0;
  part("first-wrong").addEventListener("click", () => go(firstWrong));

  const weights = data.loops.flatMap((loop) => loop.cellWeights.map((weight) => ({ ...weight, loop })));
  part("own-weights").hidden = !weights.length;
  put("cell-weights", weights.map((weight) => html("li", { "data-weight": weight.name },
    html("code", {}, `d${weight.name}[${weight.index.join(", ")}] `,
      html("span", { class: "term" }, "= ", html("b", { class: "result" }, number(weight.result)))),
    checkOf(weight),
    html("div", { class: "hint" }, `${weight.loop.name}. The whole gradient has the norm ${number(weight.norm)}.`))));
}
