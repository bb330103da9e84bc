// The first view: the output tokens, the network beneath them, and the gradient at each input token.

const JOBS = { encoder: " reads the source →", decoder: " predicts the target →" };
const STATES = data.loops[0].states;  // the built-in model has one cell
const byEmbedding = (side) => data.flow[chosen.token][side].dx[0];

function drawFlow() {
  const GUTTER = 24, NARROWEST = 22, WIDEST = 64, WHEN_SCROLLING = 28, TALLEST_BAR = 120;
  const columns = SIDES.flatMap((side) => data[side].tokens.map((token, t) => ({ side, token, t })));
  const box = part("unrolled"), room = box.clientWidth - GUTTER - networkLayout(0).width - 6;
  const fitting = Math.floor(room / columns.length), scrolls = fitting < NARROWEST;
  const layout = networkLayout(scrolls ? WHEN_SCROLLING : Math.min(fitting, WIDEST));
  const { column, margin } = layout;

  const sized = (width, attributes, ...children) =>
    html("div", { ...attributes, style: `width: ${width}px` }, children);
  const sideWidth = (side) => column * data[side].tokens.length;
  const fitsIn = (side, width) => Math.min(sideWidth(side), room / 2) > width;
  const across = (name, ofSide) => html("div", { class: `across ${name}` },
    sized(margin), ofSide("encoder"), sized(CONTEXT_WIDTH), ofSide("decoder"));
  const eachToken = (side, draw) => data[side].tokens.map((token, t) => sized(column, {}, draw(token, t)));
  const rowName = (name) => html("div", { class: "gutter" }, html("span", {}, name));

  const outputs = data.targets.map((token, t) => sized(column, {},
    t === worstStep && html("span", { class: "worst" }, "▼"),
    tokenButton("flow", t, tokenLabel(token, column - 4))));
  const network = svg("svg", {
    class: "network", width: layout.width, height: layout.height, role: "application",
    "aria-label": "The unrolled network. The arrow keys move from cell to cell.",
  });
  const layerNames = html("div", { class: "gutter" }, range(data.model.layers).map((layer) =>
    html("span", { style: `position: absolute; top: ${layout.layerTop(layer) - 10}px; height: ${layout.band + 20}px` },
      `layer ${layer}`)));
  const caption = sized(sideWidth("encoder"), { class: "caption" },
    fitsIn("encoder", 350) && "← the gradient flows back through time");
  const bars = html("div");

  put("unrolled", html("div", { class: "unrolled" },
    rowName(""), across("sides", (side) => sized(sideWidth(side), { class: "side" },
      html("span", {}, side, fitsIn(side, 260) && html("span", { class: "hint" }, JOBS[side])))),
    rowName("output"), across("outputs", (side) => (side === "decoder" ? outputs : caption)),
    layerNames, network,
    rowName("input"), across("inputs", (side) => eachToken(side, (token) => tokenLabel(token, column))),
    rowName("gradient's norm"), bars));
  put("token", data.targets.map((token, t) => html("option", {},
    `step ${t}: ${visible(token)}${t === worstStep ? " (largest loss)" : ""}`)), html("option", {}, "all together"));

  function showBars() {
    const highest = largest(SIDES.flatMap(byEmbedding));
    const texts = SIDES.flatMap(byEmbedding).map((norm) => number(norm, 2));
    const turned = texts.some((text) => textWidth(text, 10) > column);
    bars.replaceChildren(across("bars", (side) => eachToken(side, (_, t) => {
      const norm = byEmbedding(side)[t], share = norm ? norm / highest : 0;
      return [
        html("div", { class: "bar", style: `height: ${TALLEST_BAR * share}px` }),
        html("span", { class: turned ? "turned" : "", "data-input": `${side} ${t}` }, number(norm, 2)),
      ];
    })));
  }

  // The cells by row from the top, and by column. The decoder has no reverse rows.
  const rows = [...data.encoder.layers].sort((a, b) => layout.rowTop(a) - layout.rowTop(b));
  function locate(event) {
    const { left, top } = network.getBoundingClientRect();
    return [
      nearest(rows.map((name) => Math.abs(top + layout.rowTop(name) + layout.cellHeight / 2 - event.clientY))),
      nearest(columns.map(({ side, t }) => Math.abs(left + layout.x(side, t) - event.clientX))),
    ];
  }
  function cellAt(row, k) {
    const { side, t } = columns[k];
    return [side, side === "decoder" ? `${parseInt(rows[row])}` : rows[row], t];
  }
  explorable(network, {
    rows: rows.length, columns: columns.length, locate,
    find: (row, k) => network.querySelector(`[data-cell="${cellAt(row, k).join(" ")}"]`),
    describe: (row, k) => describeCell(...cellAt(row, k)),
  });
  outputs.forEach((output) => output.addEventListener("focusin", () => reveal(output)));
  drawFlowLegend();

  return function show() {
    part("token").selectedIndex = chosen.token;
    network.replaceChildren();
    fill(network, {}, drawNetwork(layout, data.flow[chosen.token], chosen.token));
    showBars();
    put("flow-summary", flowSummary());
    put("shaded", shadedSource());
    put("flow-chart", flowChart());
    // The gradient lies to the left of the token, so show all of that side, unless the reader is in the picture.
    if (!box.contains(document.activeElement)) box.scrollLeft = 0;
    reveal(outputs[Math.min(chosen.token, ALL_TOKENS - 1)]);
  };
}

// The report opens on the largest loss. With truncation, it opens on a token whose gradient goes
// as far as any through time, and then meets a cut.
function firstToken() {
  const chunk = data.truncate, steps = range(ALL_TOKENS);
  const stepsBack = (t) => t % chunk;
  if (!chunk) return worstStep;
  let candidates = steps.filter((t) => t > chunk && stepsBack(t) > 0);
  // The gradient of the decoder's first chunk passes the context, and meets a cut in the encoder.
  if (!candidates.length && chunk < data.encoder.tokens.length) candidates = steps.slice(0, chunk);
  candidates.sort((a, b) => stepsBack(b) - stepsBack(a) || data.losses[b] - data.losses[a]);
  return candidates[0] ?? worstStep;
}

function describeCell(side, layer, t) {
  const flow = data.flow[chosen.token][side], row = data[side].layers.indexOf(layer);
  const norms = [
    ["dh", flow.dh[row][t]],
    ...STATES.map((state, k) => [`d${state}_next`, flow.dnext[row][k][t]]),
    ["passed down", flow.dx[parseInt(layer)][t]],
  ];
  return `${side}, layer ${layer}, step ${t}, fed ${quoted(data[side].tokens[t])}. ${normsText(norms)}`;
}

const key = (picture, text) => html("span", {}, svg("svg", { width: 26, height: 16 }, picture), text);
const cutKey = () => key(svg("line", { class: "cut", x1: 13, x2: 13, y2: 16 }), "a cut");
const pathKeys = (states, hasCuts) => [
  states.map((state, k) => key(arrow(26, 8, 0, 8, 5, stateInk(k)), `back through ${state} (d${state}_next)`)),
  key(arrow(13, 0, 13, 16, 5, "green"), "down the layers (dy, dx)"),
  key(svg("line", { class: "idle", x2: 26, y1: 8, y2: 8 }), "no gradient"),
  hasCuts && cutKey(),
];

function drawFlowLegend() {
  put("flow-legend", pathKeys(STATES, data.truncate > 0),
    key(svg("rect", { x: 7, width: 12, height: 16, style: "fill: var(--green)" }), "norm at an input"),
    html("span", {}, html("b", { class: "worst" }, "▼"), "largest loss"));
}

function flowSummary() {
  const norms = byEmbedding("encoder"), t = chosen.token;
  const at = (norm) => `${quoted(data.encoder.tokens[norms.indexOf(norm)])} (step ${norms.indexOf(norm)}), ` +
    `with ${number(norm, 2)}`;
  const loss = t === ALL_TOKENS
    ? `The sum of all tokens' losses is ${number(data.losses.reduce((a, b) => a + b), 3)}.`
    : `The loss of ${quoted(data.targets[t])} at step ${t} is ${number(data.losses[t], 3)}.`;
  if (largest(norms) === 0) return `${loss} None of its gradient reaches the source.`;
  return `${loss} In the source, its gradient is largest at ${at(largest(norms))}, ` +
    `and smallest at ${at(smallest(norms))}.`;
}

// The source's bars may be off screen, or too short to compare. So its tokens are repeated, shaded.
function shadedSource() {
  const shades = darkTheme.matches ? [[30, 34, 40], [84, 214, 168]] : [[244, 246, 248], [0, 122, 90]];
  const norms = byEmbedding("encoder"), highest = largest(norms) || 1;
  return data.encoder.tokens.map((token, t) => html("bdi", {
    style: paint(blend(shades, norms[t] / highest)), title: number(norms[t], 2),
  }, visible(token)));
}

function flowChart() {
  const DASHES = ["none", "6 3", "2 3", "10 3 2 3"];
  const flow = data.flow[chosen.token], sources = data.encoder.tokens.length;
  const points = (norms) => SIDES.flatMap((side) =>
    (norms(side) ?? []).map((norm, t) => [side === "encoder" ? t : sources + t, norm || null]));
  const lines = [
    ...data.encoder.layers.flatMap((layer, row) => STATES.map((state, k) => ({
      name: `layer ${layer}, d${state}_next`, ink: stateInk(k), dashes: DASHES[row % DASHES.length],
      points: points((side) => flow[side].dnext[data[side].layers.indexOf(layer)]?.[k]),
    }))),
    { name: "by the input's embedding", ink: "green", points: points(byEmbedding) },
  ];
  const width = Math.min(900, part("unrolled").clientWidth), steps = sources + ALL_TOKENS;
  const stride = Math.ceil(32 * steps / (width - 80));
  const ticks = SIDES.flatMap((side) => range(Math.max(1, Math.floor(data[side].tokens.length / stride)))
    .map((k) => [(side === "encoder" ? 0 : sources) + k * stride, `${k * stride}`]));
  return lineChart({
    title: "The gradient's norm at each step", xName: "encoder step, and then decoder step", width, lines,
    place: (at) => (at < sources ? `encoder step ${at}` : `decoder step ${at - sources}`),
    xAxis: { ticks, share: (at) => at / (steps - 1) },
    yAxis: logAxis(lines.flatMap((line) => line.points.map(([, norm]) => norm))),
  });
}

// The unrolled network, with an arrow for each path of the gradient. Steps are columns, layers rows.

const STATE_INKS = ["blue", "orange", "pink"];  // for h, for c, and for any further state
const stateInk = (state) => STATE_INKS[Math.min(state, STATE_INKS.length - 1)];
const CONTEXT_WIDTH = 52;
const isReverse = (layer) => layer.endsWith("reverse");

// Where everything lies, for columns of this width.
function networkLayout(column) {
  const { layers, bidirectional, attention } = data.model;
  const DOWN = 40, BETWEEN_DIRECTIONS = 6;
  const cellWidth = Math.round(0.42 * column), cellHeight = 14 + 25 * STATES.length;
  const band = bidirectional ? 2 * cellHeight + BETWEEN_DIRECTIONS : cellHeight;
  const margin = bidirectional ? 14 : 0, top = attention === "none" ? DOWN : DOWN + 30;
  const contextLeft = margin + column * data.encoder.tokens.length;
  const layerTop = (layer) => top + (layers - 1 - layer) * (band + DOWN);
  return {
    column, cellWidth, cellHeight, band, margin, layerTop,
    context: contextLeft + CONTEXT_WIDTH / 2,
    width: contextLeft + CONTEXT_WIDTH + column * data.decoder.tokens.length,
    height: layerTop(0) + band + DOWN,
    x: (side, t) => (side === "encoder" ? margin : contextLeft + CONTEXT_WIDTH) + (t + 0.5) * column,
    rowTop: (name) => layerTop(parseInt(name)) + (isReverse(name) ? band - cellHeight : 0),
  };
}

function arrow(x1, y1, x2, y2, thickness, ink) {
  const length = Math.hypot(x2 - x1, y2 - y1), angle = Math.atan2(y2 - y1, x2 - x1) * 180 / Math.PI;
  const half = thickness / 2, wing = half + 2.6, neck = length - Math.min(4 + half, 0.55 * length);
  return svg("path", {
    d: `M0 ${-half}H${neck}V${-wing}L${length} 0L${neck} ${wing}V${half}H0Z`,
    transform: `translate(${x1} ${y1}) rotate(${angle})`,
    style: `fill: var(--${ink})`,
  });
}

// A path without gradient stays a thin line.
function gradientPath(name, norm, strongest, thickest, ink, x1, y1, x2, y2) {
  const facts = { "data-path": name, "data-norm": norm };
  if (!norm) return svg("line", { ...facts, class: "idle", x1, y1, x2, y2 });
  const thickness = Math.max(0.8, thickest * Math.sqrt(norm / strongest));
  return svg("g", { ...facts, class: "path" }, arrow(x1, y1, x2, y2, thickness, ink));
}

// With truncation, a chunk ends at every K-th step that a layer reads, and nothing comes back to it.
function endsAChunk(side, layer, t) {
  const steps = data[side].tokens.length, read = isReverse(layer) ? steps - t : t + 1;
  return data.truncate > 0 && read % data.truncate === 0 && read < steps;
}

function drawNetwork(layout, flow, token) {
  const { x, rowTop, layerTop, column, cellWidth, cellHeight, band, context } = layout;
  const PILL = 9, RAIL = 34;
  const [sources, targets] = SIDES.map((side) => data[side].tokens.length);
  const attends = data.model.attention !== "none";
  const start = Math.min(token, targets - 1);
  const strongest = largest(SIDES.flatMap((side) => {
    const { dnext, dinitial, dx, dy } = flow[side];
    return [dnext, side === "decoder" ? dinitial : [], dx, dy].flat(3);
  }));
  const thickest = Math.min(15, 0.34 * column);

  // The paths appear in the order of the backward pass.
  function path(name, norm, ink, x1, ...ends) {
    const lateness = 1 - x1 / x("decoder", start);
    return fill(gradientPath(name, norm, strongest, thickest, ink, x1, ...ends), { style: `animation-delay: ${1.2 * lateness}s` }, []);
  }

  function alongTime(side, layer, row, state) {
    const y = rowTop(layer) + cellHeight * (state + 0.5) / STATES.length;
    const way = isReverse(layer) ? -1 : 1, last = data[side].tokens.length - 1;
    const name = `${side} ${layer} ${STATES[state]}`, ink = stateInk(state);
    const paths = flow[side].dnext[row][state].map((norm, t) => {
      const to = x(side, t) + way * cellWidth / 2;
      let from = x(side, t + way) - way * cellWidth / 2;
      if (t + way > last && side === "decoder") return null;  // no step follows
      if (t + way > last) from = context - PILL;
      if (t + way < 0) from = 0;
      return path(`${name} ${t}`, norm, ink, from, y, to, y);
    });
    if (side === "encoder") return paths;
    const norm = flow.decoder.dinitial[row][state];
    return [paths, path(`${name} context`, norm, ink, x(side, 0) - cellWidth / 2, y, context + PILL, y)];
  }

  function downwards(side, t) {
    const at = x(side, t), height = side === "encoder" ? band : cellHeight;
    const paths = flow[side].dx.map((norms, layer) => path(`${side} ${layer} x ${t}`, norms[t], "green",
      at, layerTop(layer) + height, at, layer ? layerTop(layer - 1) : layout.height));
    if (side === "encoder" && !attends) return paths;
    return [paths, path(`${side} y ${t}`, flow[side].dy[t], "green",
      at, side === "encoder" ? RAIL : 0, at, layerTop(data.model.layers - 1))];
  }

  function cell(side, layer, row, t) {
    const top = rowTop(layer), reached = flow[side].dh[row][t] > 0 || flow[side].dx[parseInt(layer)][t] > 0;
    const cut = x(side, t + (isReverse(layer) ? -0.5 : 0.5));
    return [
      svg("rect", {
        class: reached ? "cell reached" : "cell", "data-cell": `${side} ${layer} ${t}`,
        x: x(side, t) - cellWidth / 2, y: top, width: cellWidth, height: cellHeight, rx: 5,
      }),
      cellWidth >= 16 && svg("text", { class: "step", x: x(side, t), y: top + cellHeight / 2 + 4 }, `${t}`),
      endsAChunk(side, layer, t) && svg("line", {
        class: "cut", "data-cut": `${side} ${layer} ${t}`, x1: cut, x2: cut, y1: top - 3, y2: top + cellHeight + 3,
      }),
    ];
  }

  function contextBox(layer) {
    const middle = layerTop(layer) + band / 2;
    return [
      svg("rect", { class: "context", x: context - PILL, y: middle - Math.max(band, 54) / 2,
        width: 2 * PILL, height: Math.max(band, 54), rx: PILL }),
      svg("text", { class: "step", transform: `translate(${context + 3.5} ${middle}) rotate(-90)` }, "context"),
    ];
  }

  function lossLabel() {
    const text = `loss ${number(data.losses[token], 3)}`, at = x("decoder", token);
    const fitsLeft = at - (attends ? context : 0) > textWidth(text, 12) + 24;
    return svg("text", { class: "loss-name", x: at + (fitsLeft ? -13 : 13), y: 19, "text-anchor": fitsLeft ? "end" : "start" }, text);
  }

  return [
    attends && [
      svg("line", { class: "rail", x1: x("encoder", 0), x2: x("decoder", start), y1: RAIL, y2: RAIL }),
      svg("text", { class: "rail-name", x: x("encoder", sources - 1), y: RAIL - 8 }, "← through attention"),
    ],
    SIDES.map((side) => [
      range(data[side].tokens.length).map((t) => downwards(side, t)),
      data[side].layers.map((layer, row) => [
        STATES.map((_, state) => alongTime(side, layer, row, state)),
        range(data[side].tokens.length).map((t) => cell(side, layer, row, t)),
      ]),
    ]),
    range(data.model.layers).map(contextBox),
    token < targets && lossLabel(),
  ];
}
