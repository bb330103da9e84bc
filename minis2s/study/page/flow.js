// The unrolled model, coloured by the length of the gradient at each state, over a chart of the same.

function drawFlow() {
  const NAMES = data.model.bidirectional ? 190 : 150, GAP = 26, HEIGHT = 190, DECADES = 16;
  const counts = SIDES.map((side) => data[side].tokens.length);
  const room = part("unrolled").clientWidth - NAMES - GAP - 2;
  const width = Math.min(56, Math.max(28, Math.floor(room / (counts[0] + counts[1]))));
  const widths = [...Array(counts[0]).fill(width), GAP, ...Array(counts[1]).fill(width)];
  const centre = (side, t) => (t + 0.5) * width + (side === "decoder" ? counts[0] * width + GAP : 0);
  const across = (cell, gap = "") => [
    range(counts[0]).map((t) => cell("encoder", t)),
    html("td", {}, gap),
    range(counts[1]).map((t) => cell("decoder", t)),
  ];

  // A line for each layer and state, the top layer first. The decoder has no reverse layers.
  const lines = data.encoder.layers.flatMap((layer, ink) =>
    [...data.states].reverse().map((state) => ({
      name: `layer ${layer}, through ${state}`, layer, state, cells: [], style: lineStyle(ink, state !== "h"),
    }))).reverse();
  const norms = (flow, line, side) => flow[side][line.state][data[side].layers.indexOf(line.layer)];

  const choices = data.targets.map((_, t) => html("input", { type: "radio", name: "token", "data-token": t }));
  part("token").replaceChildren(...data.targets.map((token, t) => html("option", {}, `step ${t}: ${visible(token)}`)),
    html("option", {}, "all together"));
  part("sideways").hidden = width * (counts[0] + counts[1]) <= room;
  const axis = svg("svg", { width: NAMES - 10, height: HEIGHT, "aria-hidden": true });
  const chart = svg("svg", {
    width: widths.reduce((a, b) => a + b), height: HEIGHT, role: "img", "aria-label": "The table above as lines",
  });
  part("unrolled").replaceChildren(grid(NAMES, widths, [
    ["", html("th", { class: "side", colspan: counts[0] }, "encoder"), html("td"),
      html("th", { class: "side", colspan: counts[1] }, "decoder")],
    ["output token", ...across((side, t) => html("td", { class: "above" },
      side === "decoder" ? html("label", {}, tokenLabel(data.targets[t], width), choices[t]) : ""))],
    ...lines.map((line) => [line.name, ...across((side, t) => {
      if (!data[side].layers.includes(line.layer)) return html("td");
      const cell = html("td", { class: "value", "data-at": `${side} ${line.layer} ${line.state} ${t}` });
      line.cells.push({ cell, side, t });
      return cell;
    }, line.layer.endsWith("reverse") ? "" : html("span", { title: "the context" }, "←"))]),
    ["token fed", ...across((side, t) => html("th", { class: "below" }, tokenLabel(data[side].tokens[t], width)))],
    [axis, html("td", { colspan: widths.length }, chart)],
  ]));

  function show(choice) {
    part("token").selectedIndex = choice;
    choices.forEach((input, t) => { input.checked = t === choice; });
    const flow = data.flow[choice];
    const logs = SIDES.flatMap((side) => Object.values(flow[side]).flat(2)).filter(Boolean).map(Math.log10);
    const top = Math.ceil(logs.length ? Math.max(...logs) : 0);
    const bottom = Math.max(top - DECADES, Math.min(top - 2, Math.floor(Math.min(...logs))));
    const colour = (log) => blend(VIRIDIS, (log - bottom) / (top - bottom));
    const y = (log) => 10 + (HEIGHT - 20) * (top - Math.max(log, bottom)) / (top - bottom);
    const stride = Math.ceil((top - bottom) / 8);
    const ticks = range(Math.floor((top - bottom) / stride) + 1).map((k) => top - k * stride);

    axis.replaceChildren(
      svg("text", { transform: `translate(${NAMES - 62} ${HEIGHT / 2}) rotate(-90)`, "text-anchor": "middle" },
        "length of the gradient"),
      ...ticks.map((tick) => svg("text", { x: NAMES - 16, y: y(tick) + 4, "text-anchor": "end" }, power(tick))));
    chart.replaceChildren(
      svg("rect", { x: counts[0] * width, width: GAP, height: HEIGHT, fill: "#f0f0f0" }),
      ...ticks.map((tick) => svg("line", { x2: "100%", y1: y(tick), y2: y(tick), stroke: "#ddd" })),
      svg("text", { transform: `translate(${counts[0] * width + 17} ${HEIGHT - 14}) rotate(-90)`, fill: "#555" },
        "context"));

    for (const line of lines) {
      const points = [];
      for (const { cell, side, t } of line.cells) {
        const norm = norms(flow, line, side)[t], log = Math.log10(norm);
        cell.textContent = norm ? minus(log.toFixed(log <= -9.95 ? 0 : 1)) : "";
        cell.title = `${side}, ${line.name}, step ${t}: ${number(norm)}`;
        cell.style.cssText = paint(norm ? colour(log) : [236, 236, 236]);
        if (norm) points.push([centre(side, t), y(log)]);
      }
      chart.append(svg("polyline", { points: points.join(" "), ...line.style }),
        ...points.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.2, fill: line.style.stroke })));
    }
    part("flow-legend").replaceChildren(
      html("span", {}, "Each box shows log₁₀ of the gradient's length:"),
      ...[...ticks].reverse().map((tick) => swatch(colour(tick), minus(tick))),
      swatch([236, 236, 236], "none"),
      html("i", { style: "flex-basis: 100%" }),
      ...lines.map((line) => lineKey(line.style, line.name)));
    part("flow-summary").textContent = summary(choice);
  }

  function summary(choice) {
    if (choice === data.targets.length) {
      return `The sum of all tokens' losses is ${number(data.losses.reduce((a, b) => a + b))}.`;
    }
    const { encoder, decoder } = data.flow[choice];
    const arriving = (t) => Math.hypot(...Object.values(encoder).flat().map((layer) => layer[t]));
    const lengths = range(counts[0]).map(arriving);
    const name = (length) => `${number(length, 2)} at ${quoted(data.encoder.tokens[lengths.indexOf(length)])}`;
    return `${quoted(data.targets[choice])} has a loss of ${number(data.losses[choice])}. Its gradient enters ` +
      `the top layer with length ${number(decoder.h.at(-1)[choice], 2)}. In the source, over all layers, it is ` +
      `longest with ${name(Math.max(...lengths))}, and shortest with ${name(Math.min(...lengths))}.`;
  }

  part("flow-paths").textContent = "“Through h” is dh, all that reaches a step's h. " + (data.model.cell === "lstm"
    ? "“Through c” is dc_next, which comes straight from the next step's c and passes only the forget gate. "
    : "") + "Steps after the chosen token get nothing, since they cannot have changed it." +
    (data.model.bidirectional ? " A reverse layer reads from right to left, so it meets the context at <sos>." : "");
  choices.forEach((input, choice) => input.addEventListener("change", () => show(choice)));
  part("token").addEventListener("change", () => show(part("token").selectedIndex));
  show(data.losses.indexOf(Math.max(...data.losses)));
}
