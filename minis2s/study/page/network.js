// The unrolled network, with an arrow for each path of the gradient. Steps are columns, layers rows.

const STATE_INKS = ["blue", "orange", "pink"];  // for h, for c, and for any further state
const stateInk = (state) => STATE_INKS[Math.min(state, STATE_INKS.length - 1)];
const CONTEXT_WIDTH = 52;
const isReverse = (layer) => layer.endsWith("reverse");

// Where everything lies, for columns of this width.
function networkLayout(column) {
  const { layers, bidirectional, attention } = data.model;
  const DOWN = 40, BETWEEN_DIRECTIONS = 6;
  const cellWidth = Math.round(0.42 * column), cellHeight = 14 + 25 * data.states.length;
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

  // A path without gradient stays a thin line. The others appear in the order of the backward pass.
  function path(name, norm, ink, x1, y1, x2, y2) {
    const facts = { "data-path": name, "data-norm": norm };
    if (!norm) return svg("line", { ...facts, class: "idle", x1, y1, x2, y2 });
    const thickness = Math.max(0.8, thickest * Math.sqrt(norm / strongest));
    const lateness = 1 - x1 / x("decoder", start);
    return svg("g", { ...facts, class: "path", style: `animation-delay: ${1.2 * lateness}s` },
      arrow(x1, y1, x2, y2, thickness, ink));
  }

  function alongTime(side, layer, row, state) {
    const y = rowTop(layer) + cellHeight * (state + 0.5) / data.states.length;
    const way = isReverse(layer) ? -1 : 1, last = data[side].tokens.length - 1;
    const name = `${side} ${layer} ${data.states[state]}`, ink = stateInk(state);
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
        data.states.map((_, state) => alongTime(side, layer, row, state)),
        range(data[side].tokens.length).map((t) => cell(side, layer, row, t)),
      ]),
    ]),
    range(data.model.layers).map(contextBox),
    token < targets && lossLabel(),
  ];
}
