// One unit's backward pass at one step, with this pair's numbers in the equations.

function drawWalk() {
  const slider = part("position");
  const mathematics = (formula) => formula.replaceAll("**2", "²").replaceAll("*", "·").replaceAll(" - ", " − ");

  function withNumbers(formula, numbers) {
    return formula.replace(/(tanh\()?\b([a-z_]+)\b/g, (_, call = "", name) => {
      const text = number(numbers[name]);
      return call + (!call && /[−e]/.test(text) ? `(${text})` : text);
    });
  }

  // Rounding in the loss leaves a finite difference uncertain by about 1e-10.
  function verdict(derived, measured) {
    if (Math.abs(derived - measured) > 1e-8 + 1e-4 * Math.abs(derived)) return "differs";
    return Math.abs(derived) < 1e-8 && derived !== measured ? "too small to measure" : "agrees";
  }

  function origins({ side, row, step }) {
    const { layers, tokens } = data[side], attends = data.model.attention !== "none";
    const next = step + (layers[row].endsWith("reverse") ? -1 : 1);
    const layer = parseInt(layers[row]);
    let above = `comes down from layer ${layer + 1}`;
    if (layer === data.model.layers - 1 && side === "decoder") {
      above = `comes down from the loss of ${quoted(data.targets[step])}`;
    } else if (layer === data.model.layers - 1) {
      above = attends ? "comes from attention" : "is zero, since nothing reads this h from above";
    }
    const carried = data.states.map((state) => `d${state}_next`).join(" and ");
    let onward = `back from step ${next}`;
    if (!(next in tokens)) onward = side === "decoder" ? "zero, since no step follows" : "from the decoder, as the context's gradient";
    return `dy ${above}. ${carried}: ${onward}.`;
  }

  function show(position) {
    slider.value = position;
    const entry = data.walk[slider.valueAsNumber], { side, row, step, unit, numbers, measured } = entry;
    const place = `${side}, layer ${data[side].layers[row]}, step ${step}, ` +
      `fed ${quoted(data[side].tokens[step])}: unit ${unit}`;
    part("place").textContent = place;
    slider.setAttribute("aria-valuetext", place);
    part("count").textContent = `${slider.valueAsNumber + 1} of ${data.walk.length}`;
    part("origins").textContent = origins(entry);
    part("equations").replaceChildren(
      html("tr", {}, html("th", {}, "equation"), html("th", { class: "number" }, "result"),
        html("th", { class: "number" }, "finite difference"), html("th", {}, "check"), html("th", {}, "why")),
      ...Object.entries(data.equations).map(([name, [formula, meaning]]) => html("tr", { "data-result": `d${name}` },
        html("td", {}, html("code", {}, `d${name}`, formula
          ? [` = ${mathematics(formula)}`, html("br"), `= ${mathematics(withNumbers(formula, numbers))}`]
          : "")),
        html("td", { class: "number" }, number(numbers[`d${name}`], 5)),
        html("td", { class: "number" }, number(measured[name], 5)),
        html("td", {}, verdict(numbers[`d${name}`], measured[name])),
        html("td", { class: "hint" }, meaning))));
  }

  slider.max = data.walk.length - 1;
  slider.addEventListener("input", () => show(slider.valueAsNumber));
  part("undo").addEventListener("click", () => show(slider.valueAsNumber - 1));
  part("next").addEventListener("click", () => show(slider.valueAsNumber + 1));
  show(0);
}
