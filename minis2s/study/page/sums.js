// What BPTT multiplies, the Jacobians, and what it adds up, the steps' shares of dW_hh.

const FEWEST_PIXELS_PER_TICK = 60;
const chartWidth = () => Math.min(640, part("jacobians").clientWidth);

// The norm of each share of one token's loss, for the encoder's steps and then the decoder's.
function sharesOf(token) {
  const { encoder, decoder } = data.flow[token], layer = data.encoder.layers[chosen.summedLayer];
  return [...encoder.shares[chosen.summedLayer], ...decoder.shares[parseInt(layer)]];
}

// Entry K − 1 is the part of these tokens' norms that lies in the K steps that end at each one's loss.
function keptByWindows(tokens) {
  const sources = data.encoder.tokens.length, reverse = isReverse(data.encoder.layers[chosen.summedLayer]);
  const byDistance = Array(sources + ALL_TOKENS).fill(0);
  for (const t of tokens) {
    sharesOf(t).slice(0, sources + t + 1).forEach((norm, k) => {
      const position = reverse && k < sources ? sources - 1 - k : k;  // in the order that the layer reads
      byDistance[sources + t - position] += norm;
    });
  }
  let sum = 0;
  return byDistance.map((norm) => (sum += norm)).map((kept) => (sum > 0 ? kept / sum : null));
}

function drawJacobians() {
  const { distances, h, state } = data.radii[chosen.summedLayer], width = chartWidth();
  const hasOthers = data.states.length > 1, whole = `the whole state (${data.states.join(", ")})`;
  const line = (name, ink, radii) => ({ name, ink, points: [[0, 1], ...radii.map((radius, k) => [distances[k], radius || null])] });
  put("jacobians", lineChart({
    title: "The Jacobian's spectral radius", xName: "steps back from the encoder's last step", width,
    lines: hasOthers ? [line("h to h alone", "blue", h), line(whole, "orange", state)] : [line("h to h", "blue", h)],
    xAxis: linearAxis(distances.at(-1), width / FEWEST_PIXELS_PER_TICK, true), yAxis: logAxis([1, ...h, ...state]),
  }));
  put("jacobians-summary", `Over ${stepsText(distances.at(-1))}, it is ${number(h.at(-1), 2)} from h to h`,
    hasOthers ? ` alone, and ${number(state.at(-1), 2)} for the whole state.` : ".");
}

function drawShares() {
  const DECADES = 4, sources = data.encoder.tokens.length;
  const columns = SIDES.flatMap((side) => data[side].tokens.map((token, step) => ({ side, token, step })));
  const shares = range(ALL_TOKENS).map(sharesOf), highest = largest(shares.flat()) || 1;
  const shade = (norm) => blend(blues(), 1 + Math.log10(norm / highest) / DECADES);
  const HEADINGS = 140, NARROWEST = 22, WIDEST = 40;
  tokenTable("shares", {
    tokens: columns.map(({ token }) => token),
    width: clamp(Math.floor((part("shares").clientWidth - HEADINGS) / columns.length), NARROWEST, WIDEST),
    groups: html("tr", {}, html("td"), SIDES.map((side) =>
      html("th", { class: "group", scope: "colgroup", colspan: data[side].tokens.length }, side))),
    cell: (t, k) => html("td", k > sources + t ? {} : { style: paint(shade(shares[t][k])) }),
    describe(t, k) {
      const { side, token, step } = columns[k];
      return `At the ${side}'s step ${step}, fed ${quoted(token)}, the loss of ${quoted(data.targets[t])} ` +
        `(step ${t}) adds to dW_hh a matrix of norm ${number(shares[t][k], 3)}`;
    },
  });
  const levels = range(DECADES + 1).map((k) => highest / 10 ** (DECADES - k));
  put("shares-legend", "The share's norm:",
    levels.map((norm, k) => swatch(shade(norm), number(norm, 2) + (k ? "" : " or less"))));
}

function drawWindows() {
  const width = chartWidth();
  const MOST = 0.9, all = keptByWindows(range(ALL_TOKENS));
  const line = (name, ink, kept) => ({ name, ink, points: kept.map((share, k) => [k + 1, share && 100 * share]) });
  const lines = [line("all tokens' losses", "pink", all)];
  if (chosen.token < ALL_TOKENS) {
    lines.push(line(`the loss of ${quoted(data.targets[chosen.token])}`, "green", keptByWindows([chosen.token])));
  }
  put("windows", lineChart({
    title: "What a window keeps, in per cent", xName: "steps in the window, K", width, lines,
    xAxis: linearAxis(all.length, width / FEWEST_PIXELS_PER_TICK, true), yAxis: linearAxis(100, 5),
  }));
  put("windows-summary", all[0] === null ? "No gradient reaches this layer's W_hh."
    : `For all tokens, a window of 1 step keeps ${percentText(all[0])}. To keep ${percentText(MOST)}, ` +
      `it needs ${stepsText(1 + all.findIndex((share) => share >= MOST))}.`);
}

function drawSums() {
  part("summed-layer").selectedIndex = chosen.summedLayer;
  drawJacobians();
  drawShares();
}

function setUpSums() {
  put("summed-layer", data.encoder.layers.map((layer) => html("option", {}, layer)));
  part("summed-layer").addEventListener("change", (event) => {
    chosen.summedLayer = event.target.selectedIndex;
    drawAll();
  });
}
