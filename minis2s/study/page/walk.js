// One unit's backward pass at one step, with this pair's numbers in the equations.

const VERDICTS = {
  "agrees": "✓ agrees",
  "too small to measure": "too small to measure",
  "too steep to measure": "too steep to measure",
  "truncated": "✂ differs because of the cuts",
  "differs": "✗ differs",
};

// A line breaks between two factors if it can, and never inside a number.
function mathematics(formula) {
  const factors = minus(formula).replaceAll("**2", "²").replaceAll(" * ", "\n· ").split("\n");
  return factors.map((factor) => [html("span", { class: "factor" },
    factor.split(" ").map((term, k) => [k > 0 && " ", html("span", { class: "term" }, term)])), " "]);
}

const checkOf = ({ measured, verdict }) => html("div", { class: "check", "data-verdict": verdict },
  html("span", { class: "hint" }, "finite difference "),
  html("span", { class: "term measured" }, number(measured)), " ", html("b", {}, VERDICTS[verdict]));

function equationLine(name, [formula, meaning], line) {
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
function origins({ side, layer, step }) {
  const { layers, attention, bidirectional } = data.model, depth = parseInt(layer);
  let above = `comes down from layer ${depth + 1}`;
  if (depth === layers - 1 && side === "decoder") {
    above = `comes down from the loss of ${quoted(data.targets[step])}`;
  } else if (depth === layers - 1) {
    above = attention === "none" ? "is zero, since nothing reads this h from above" : "comes from attention";
  }

  const next = step + (isReverse(layer) ? -1 : 1), isLast = !(next in data[side].tokens);
  const carried = data.states.map((state) => `d${state}_next`).join(" and ");
  const are = data.states.length > 1 ? "are" : "is";
  if (isLast && side === "decoder") return `dy ${above}. No step follows, so ${carried} ${are} zero.`;
  if (endsAChunk(side, layer, step)) {
    return `dy ${above}. A cut lies between this step and step ${next}, so ${carried} ${are} zero.`;
  }
  if (isLast && bidirectional) {
    return `dy ${above}. ${carried} came from the decoder's step 0 through the bridge, a layer that ` +
      "mixes all units, so the numbers have changed on the way.";
  }
  const from = isLast ? "the decoder's step 0" : `step ${next}`;
  const direct = "h_prev" in data.equations ? ", plus its dh_prev" : "";
  const others = data.states.slice(1).map((state) => ` d${state}_next is that step's d${state}_prev.`);
  return `dy ${above}. dh_next is what ${from} sent back through W_hh${direct}.${others.join("")}`;
}

function showWalk() {
  const entry = data.walk[chosen.position], { side, layer, step, unit, lines } = entry;
  const place = `${side}, layer ${layer}, step ${step}, fed ${quoted(data[side].tokens[step])}: unit ${unit}`;
  part("position").value = chosen.position;
  part("position").setAttribute("aria-valuetext", place);
  put("place", place);
  put("count", `${chosen.position + 1} of ${data.walk.length}`);
  put("origins", origins(entry));
  put("equations", Object.entries(data.equations).map(([name, equation]) => equationLine(name, equation, lines[name])));
}

function setUpWalk() {
  function go(position) {
    chosen.position = clamp(position, 0, data.walk.length - 1);
    showWalk();
  }
  part("position").max = data.walk.length - 1;
  part("position").addEventListener("input", (event) => go(event.target.valueAsNumber));
  part("undo").addEventListener("click", () => go(chosen.position - 1));
  part("next").addEventListener("click", () => go(chosen.position + 1));

  const firstWrong = data.walk.findIndex(({ lines }) => Object.values(lines).some((line) => line.verdict === "differs"));
  part("when-wrong").hidden = firstWrong < 0;
  part("first-wrong").addEventListener("click", () => go(firstWrong));

  put("forward", data.forward.map((line) => html("li", {}, html("code", {}, line))));
  part("known-cell").hidden = !data.kind;
  part("own-cell").hidden = Boolean(data.kind);
  part("own-weights").hidden = !data.cellWeights.length;
  put("cell-weights", data.cellWeights.map((weight) => html("li", { "data-weight": weight.name },
    html("code", {}, `d${weight.name}[${weight.index.join(", ")}] `,
      html("span", { class: "term" }, "= ", html("b", { class: "result" }, number(weight.result)))),
    checkOf(weight),
    html("div", { class: "hint" }, `${weight.side}, layer ${weight.layer}. The whole gradient has the norm ${number(weight.norm)}.`))));
}
