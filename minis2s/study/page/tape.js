// The first view of a tape: each time loop unrolled by itself, since a tape does not see what lies between them.

function drawTapeHeading() {
  const describe = ({ kind, hidden, tokens, callEnds }) => `${kind?.toUpperCase() ?? "a cell of your own"}, ` +
    `${hidden} units, ${stepsText(tokens.length)}${callEnds.length > 1 ? ` in ${callEnds.length} calls` : ""}`;
  putRows([["Sequence", `${data.sequence} of the batch; for the equations, the Jacobians and the gates, each loop ran again in float64`],
    ...data.loops.map((loop) => [loop.name, describe(loop)])]);
}

function unrolledLoop(loop) {
  const NARROWEST = 28, WIDEST = 64, DOWN = 32, END = 20;
  const { norms, states, tokens } = loop, steps = tokens.length;
  const column = clamp(Math.floor((part("loops").clientWidth - 2 * END) / steps), NARROWEST, WIDEST);
  const cellWidth = Math.max(20, Math.round(0.42 * column)), cellHeight = 14 + 25 * states.length;
  const spacing = Math.max(column, cellWidth + 18), x = (t) => END + (t + 0.5) * spacing;
  const strongest = largest([norms.dnext, norms.dinitial, norms.dy, norms.dx].flat(2));
  const path = (name, norm, ...rest) => gradientPath(`${loop.name} ${name}`, norm, strongest, Math.min(15, 0.34 * spacing), ...rest);

  // From step t + 1 to step t. Step −1 stands for the initial state.
  function alongTime(t, state) {
    const y = DOWN + cellHeight * (state + 0.5) / states.length;
    const norm = t < 0 ? norms.dinitial[state] : norms.dnext[state][t];
    const from = t + 1 < steps ? x(t + 1) - cellWidth / 2 : x(t) + spacing / 2 + END;
    return path(`${states[state]} ${t}`, norm, stateInk(state), from, y, t < 0 ? 0 : x(t) + cellWidth / 2, y);
  }

  const step = (t) => [
    path(`y ${t}`, norms.dy[t], "green", x(t), 0, x(t), DOWN),
    path(`x ${t}`, norms.dx[t], "green", x(t), DOWN + cellHeight, x(t), 2 * DOWN + cellHeight),
    svg("rect", { class: norms.dh[t] > 0 ? "cell reached" : "cell", "data-cell": `${loop.name} ${t}`,
      x: x(t) - cellWidth / 2, y: DOWN, width: cellWidth, height: cellHeight, rx: 5 }),
    svg("text", { class: "step", x: x(t), y: DOWN + cellHeight / 2 + 4 }, `${t}`),
    loop.cuts.includes(t) && svg("line", { class: "cut", "data-cut": `${loop.name} ${t}`,
      x1: x(t - 0.5), x2: x(t - 0.5), y1: DOWN - 3, y2: DOWN + cellHeight + 3 }),
  ];
  const network = svg("svg", { width: 2 * END + steps * spacing, height: 2 * DOWN + cellHeight, role: "application",
    "aria-label": `${loop.name}, unrolled. The arrow keys move from cell to cell.` },
  range(steps + 1).map((t) => states.map((_, state) => alongTime(t - 1, state))), range(steps).map(step));

  const named = (t) => [["dy", norms.dy[t]], ["dh", norms.dh[t]],
    ...states.map((state, k) => [`d${state}_next`, norms.dnext[k][t]]), ["dx", norms.dx[t]]];
  explorable(network, {
    rows: 1, columns: steps,
    locate: ({ clientX }) => [0, clamp(Math.floor((clientX - network.getBoundingClientRect().left - END) / spacing), 0, steps - 1)],
    find: (_, t) => network.querySelectorAll(".cell")[t],
    describe: (_, t) => `${loop.name}, ${stepName(loop, t)}. ${normsText(named(t))}`,
  });
  const labels = html("div", { class: "across inputs", style: `padding-left: ${END}px` },
    tokens.map((token) => html("div", { style: `width: ${spacing}px` }, tokenLabel(token, spacing))));
  return html("div", { class: "scroll", tabindex: -1 }, network, tokens.some(Boolean) && labels);
}

function drawLoops() {
  const width = Math.min(900, part("loops").clientWidth);
  put("loops", data.loops.map((loop) => {
    const { norms, states } = loop;
    const chart = chartOverSteps("The same norms on a logarithmic scale", loop, width, [
      ...states.map((state, k) => ({ name: `d${state}_next`, ink: stateInk(k), values: norms.dnext[k] })),
      { name: "dy, from above", ink: "green", dashes: "2 3", values: norms.dy },
      { name: "dx, to the input", ink: "green", values: norms.dx },
    ]);
    return html("div", { class: "loop" }, html("h3", {}, loop.name), unrolledLoop(loop),
      html("div", { class: "legend" }, pathKeys(states, loop.cuts.length > 0)), chart);
  }));
}

function chartOverSteps(title, loop, width, lines) {
  return lineChart({
    title, xName: "step", width, place: (t) => stepName(loop, t),
    lines: lines.map((line) => ({ ...line, points: line.values.map((norm, t) => [t, norm || null]) })),
    xAxis: linearAxis(loop.tokens.length - 1, width / FEWEST_PIXELS_PER_TICK, true),
    yAxis: logAxis(lines.flatMap((line) => line.values)),
  });
}
