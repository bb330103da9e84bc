// Line charts that fit the page's width.

const power = (exponent) =>
  "10" + [...String(exponent)].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("");

// An axis has its ticks as [value, label], and says how far along it a value lies, from 0 to 1.
function linearAxis(highest, mostTicks, whole = false) {
  const top = highest > 0 ? highest : 1;
  const decade = 10 ** Math.floor(Math.log10(top / mostTicks));
  const fitting = [1, 2, 5, 10].map((k) => k * decade).find((step) => top / step <= mostTicks);
  const stride = whole ? Math.max(1, fitting) : fitting;
  const count = whole ? Math.floor(top / stride) : Math.ceil(top / stride);
  const values = range(count + 1).map((k) => +(k * stride).toPrecision(6));
  const label = (value) => (value > 0 && (value < 1e-4 || value >= 1e6) ? value.toExponential() : value);
  const end = whole ? top : values.at(-1);
  return { ticks: values.map((value) => [value, minus(label(value))]), share: (value) => value / end };
}

function logAxis(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const top = logs.length ? Math.ceil(largest(logs)) : 0;
  const bottom = Math.min(top - 1, Math.floor(smallest(logs)));
  const stride = Math.ceil((top - bottom) / 5);
  const exponents = range(Math.floor((top - bottom) / stride) + 1).map((k) => top - k * stride);
  return {
    ticks: exponents.map((exponent) => [10 ** exponent, power(exponent)]),
    share: (value) => Math.max(0, (Math.log10(value) - bottom) / (top - bottom)),
  };
}

const lineStyle = ({ ink, dashes = "none", thin }) =>
  `fill: none; stroke: var(--${ink}); stroke-width: ${thin ? 1.2 : 2}; stroke-dasharray: ${dashes}`;

// Each line has a name, an ink, and points [x, y]. A y of null leaves a gap.
function lineChart({ title, xName, width, xAxis, yAxis, lines }) {
  const HEIGHT = 200, LEFT = 56, RIGHT = 22, TOP = 10, BOTTOM = 40, MOST_DOTS = 40;
  const x = (value) => LEFT + (width - LEFT - RIGHT) * xAxis.share(value);
  const y = (value) => HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * yAxis.share(value);
  const drawn = lines.filter((line) => line.points.some(([, value]) => value !== null));

  function draw(line) {
    const { points, name, ink } = line;
    const moves = points.map(([at, value], k) => {
      if (value === null) return "";
      return `${k > 0 && points[k - 1][1] !== null ? "L" : "M"}${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
    });
    const dots = line.limit || points.length > MOST_DOTS ? [] : points.filter(([, value]) => value !== null);
    return svg("g", { "data-line": name },
      svg("path", { d: moves.join(""), style: lineStyle(line) }),
      dots.map(([at, value]) => svg("circle", { cx: x(at), cy: y(value), r: 3, style: `fill: var(--${ink})` },
        svg("title", {}, `${name}: ${number(value)}`))));
  }

  const keyOf = (line) => (line.points.filter(([, value]) => value !== null).length === 1
    ? svg("circle", { cx: 13, cy: 5, r: 3, style: `fill: var(--${line.ink})` })
    : svg("path", { d: "M0 5H26", style: lineStyle(line) }));

  return html("figure", {}, html("h3", {}, title),
    svg("svg", { width, height: HEIGHT, role: "img", "aria-label": title },
      yAxis.ticks.map(([value, label]) => [
        svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
        svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, label)]),
      xAxis.ticks.map(([value, label]) =>
        svg("text", { x: x(value), y: HEIGHT - BOTTOM + 17, "text-anchor": "middle" }, label)),
      svg("text", { x: (LEFT + width - RIGHT) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, xName),
      drawn.map(draw)),
    html("div", { class: "legend" }, drawn.map((line) => html("span", {},
      svg("svg", { width: 26, height: 10 }, keyOf(line)), line.name))));
}
