// What BPTT multiplies, the Jacobians, and what it adds up, the steps' shares of dW_hh.

const chartWidth = () => Math.min(640, part("jacobians").clientWidth);
const SUMMED = data.loops.filter((loop) => loop.side !== "decoder");
const summed = () => SUMMED[chosen.summedLayer];

function drawJacobians() {
  const { radii, states } = summed(), width = chartWidth();
  part("refills").hidden = summed().kind !== "lstm";
  if (!radii) {
    put("jacobians");
    return put("jacobians-summary", "This loop has only one step, so there is no distance to measure.");
  }
  const { distances, blocks } = radii, INKS = ["blue", "orange", "green"];
  const names = blocks.length === 1 ? [`from ${states[0]} to ${states[0]}`]
    : [...states.slice(0, 2).map((state) => `from ${state} to ${state} alone`), `for the whole state (${states.join(", ")})`];
  put("jacobians", lineChart({
    title: "The Jacobian's spectral radius", xName: `steps back from the ${isPair ? "encoder" : "loop"}'s last step`, width,
    place: (distance) => `over ${stepsText(distance)}`,
    lines: blocks.map((block, k) => ({
      name: names[k], ink: INKS[k], dashes: k === 2 ? "6 3" : "none",
      points: [[0, 1], ...block.map((radius, at) => [distances[at], radius || null])],
    })),
    xAxis: linearAxis(distances.at(-1), width / FEWEST_PIXELS_PER_TICK, true), yAxis: logAxis([1, ...blocks.flat()]),
  }));
  const size = (radius) => (radius ? number(radius, 2) : "0, or too small to compute,");
  put("jacobians-summary", `Over ${stepsText(distances.at(-1))}, it is `,
    blocks.map((block, k) => `${size(block.at(-1))} ${names[k]}`).join(", "), ".");
}

// The norm of each share of one token's loss, at each of a side's steps.
function sharesOf(token, side, kind = "shares") {
  const flow = data.flow[token][side];  // without truncation, it has no uncutShares
  return (flow[kind] ?? flow.shares)[side === "encoder" ? chosen.summedLayer : summed().layer];
}

function drawShares() {
  const DECADES = 4, sources = data.encoder.tokens.length;
  const columns = SIDES.flatMap((side) => data[side].tokens.map((token, step) => ({ side, token, step })));
  const shares = range(ALL_TOKENS).map((t) => SIDES.flatMap((side) => sharesOf(t, side)));
  const highest = largest(shares.flat()) || 1;
  const shade = (norm) => blend(blues(), 0.15 + 0.85 * Math.max(0, 1 + Math.log10(norm / highest) / DECADES));
  function followsACut({ side, step }) {
    const layer = side === "encoder" ? data.encoder.layers[chosen.summedLayer] : "0";
    return step > 0 && endsAChunk(side, layer, isReverse(layer) ? step : step - 1);
  }
  const HEADINGS = 140, NARROWEST = 22, WIDEST = 40;
  tokenTable("shares", {
    tokens: columns.map(({ token }) => token),
    width: clamp(Math.floor((part("shares").clientWidth - HEADINGS) / columns.length), NARROWEST, WIDEST),
    groups: html("tr", {}, html("td"), SIDES.map((side) =>
      html("th", { class: "group", scope: "colgroup", colspan: data[side].tokens.length }, side))),
    cell: (t, k) => html("td", {
      class: followsACut(columns[k]) ? "after-cut" : "", style: shares[t][k] ? paint(shade(shares[t][k])) : "",
    }, !shares[t][k] && k <= sources + t && html("span", { class: "hint" }, "0")),
    describe(t, k) {
      const { side, token, step } = columns[k];
      return `At the ${side}'s step ${step}, fed ${quoted(token)}, the loss of ${quoted(data.targets[t])} ` +
        `(step ${t}) adds to dW_hh a matrix of norm ${number(shares[t][k], 3)}`;
    },
  });
  const levels = range(DECADES + 1).map((k) => highest / 10 ** (DECADES - k));
  put("shares-legend", "The share's norm:", html("span", {}, "0 is exactly zero"),
    levels.map((norm, k) => swatch(shade(norm), number(norm, 2) + (k ? "" : " or less"))), data.truncate > 0 && cutKey());
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const sumOfShares = (sides, kind) => sum(sides.flatMap((side) => range(ALL_TOKENS).flatMap((t) => sharesOf(t, side, kind))));

// Entry K − 1 is the part of these sides' uncut norms that lies in the K steps that end at each loss.
function keptByWindows(sides) {
  const sources = data.encoder.tokens.length, byDistance = Array(sources + ALL_TOKENS).fill(0);
  for (const side of sides) {
    for (const t of range(ALL_TOKENS)) {
      sharesOf(t, side, "uncutShares").forEach((norm, k) => {
        const position = side === "decoder" ? sources + k : summed().reverse ? sources - 1 - k : k;  // as the layer reads
        if (position <= sources + t) byDistance[sources + t - position] += norm;
      });
    }
  }
  const all = sum(byDistance);
  let kept = 0;
  return byDistance.map((norm) => (all > 0 ? (kept += norm) / all : null));
}

function drawWindows() {
  const USUAL_WINDOW = 5, width = chartWidth(), longest = data.encoder.tokens.length + ALL_TOKENS;
  const CURVES = [["the encoder's W_hh", ["encoder"], "blue"], ["the decoder's W_hh", ["decoder"], "orange"], ["both together", SIDES, "pink"]]
    .filter(([, sides]) => sumOfShares(sides, "uncutShares") > 0);
  const window = Math.min(data.truncate || USUAL_WINDOW, longest);
  put("windows", lineChart({
    title: "What a window keeps, in per cent", xName: "steps in the window, K", width,
    place: (steps) => `in a window of ${stepsText(steps)}`,
    lines: CURVES.map(([name, sides, ink]) => ({
      name, ink, dashes: sides.length > 1 ? "6 3" : "none", points: keptByWindows(sides).map((share, k) => [k + 1, 100 * share]),
    })),
    xAxis: linearAxis(longest, width / FEWEST_PIXELS_PER_TICK, true), yAxis: linearAxis(100, 5),
  }));
  const percent = (share) => (share > 0 && share < 0.1 ? `${number(100 * share, 2)}%` : percentText(share));
  const listed = (share) => CURVES.map(([name, sides]) => `${percent(share(sides))} for ${name}`).join(", ");
  put("windows-summary", !CURVES.length ? "No gradient reaches this layer's W_hh." : [
    `A window of ${stepsText(window)} keeps ${listed((sides) => keptByWindows(sides)[window - 1])}. `,
    data.truncate > 0 && `The cuts of this page stand at fixed steps, and do not move with each loss. They keep ` +
      `${listed((sides) => sumOfShares(sides, "shares") / sumOfShares(sides, "uncutShares"))}.`,
  ]);
}

function drawSums() {
  const loop = summed();
  part("summed-layer").selectedIndex = chosen.summedLayer;
  drawJacobians();
  part("with-w-hh").hidden = !loop.usesZh;
  part("without-w-hh").hidden = loop.usesZh;
  if (!loop.usesZh) return;
  if (isPair) {
    drawShares();
    drawWindows();
  } else {
    put("loop-shares", chartOverSteps("The norm of each share", loop, chartWidth(),
      [{ name: "dzᵀ h_prev", ink: "pink", values: loop.norms.shares }]));
  }
}

function setUpSums() {
  put("summed-layer", (isPair ? data.encoder.layers : SUMMED.map((loop) => loop.name)).map((name) => html("option", {}, name)));
  part("summed-layer").addEventListener("change", (event) => {
    chosen.summedLayer = event.target.selectedIndex;
    drawAll();
  });
}
