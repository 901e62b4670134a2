// Draws the charts of orchestrator/report/pages/charts.py with Plotly, in the page's own colours.
"use strict";

// A series differs from the others in dash and symbol as well as in colour.
const DASHES = ["solid", "6px,3px", "2px,2px", "8px,2px,2px,2px"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon", "cross"];
const GLYPHS = "●■◆▲▼★⬢✚"; // the symbols, for the legend
const SMALLEST_EXPONENT = -9;
const LONGEST_LABEL = 36;

const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads tags in any text, links included.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const position = (x) => (typeof x === "string" ? asText(x) : x);
const short = (value) => (value < 1e-3 ? value.toExponential(1) : value.toPrecision(2));
const finite = (values) => values.map((value) => (typeof value === "number" ? value : null));
const styleOf = (line, index) => (line.style ?? index) % SYMBOLS.length;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function lineTraces(line, style, unit, visible) {
  const color = css(`series-${style}`);
  const common = { x: line.x.map(position), name: asText(line.name), visible };
  const edge = (y, width) => ({ ...common, y: finite(y), mode: "lines", hoverinfo: "skip", line: { width, color } });
  const traces = [];
  if (line.band) traces.push(edge(line.band[0], 0), { ...edge(line.band[1], 0), fill: "tonexty", fillcolor: `${color}30` });
  if (line.extremes) traces.push(...line.extremes.map((y) => ({ ...edge(y, 0.7), opacity: 0.55 })));
  if (!line.y.length) return traces;
  const joined = line.draw === "line" || line.draw === "both";
  const marker = line.draw === "crosses" ? { symbol: "x", size: 11 } : { symbol: SYMBOLS[style], size: joined ? 7 : 9 };
  const main = {
    ...common,
    y: finite(line.y),
    mode: joined ? "lines+markers" : "markers",
    opacity: line.draw === "points" ? 0.75 : 1,
    line: { color, width: 1.8, dash: DASHES[style % DASHES.length] },
    marker: { ...marker, color, line: { color: css("page"), width: 1 }, maxdisplayed: line.draw === "line" ? 7 : 0 },
    text: line.notes.length ? line.notes.map(asText) : line.y.map(() => asText(line.name)),
    hovertemplate: line.draw === "crosses" ? "%{text}<extra></extra>" : `%{y:.5~g}${unit}  %{text}<extra></extra>`,
  };
  return [...traces, main];
}

function axis(settings) {
  const rule = css("rule");
  return { gridcolor: rule, linecolor: rule, zeroline: false, automargin: true, exponentformat: "e", ...settings };
}

// The whole view of an axis, which no zoom or pan can leave.
function limits(minallowed, maxallowed) {
  return minallowed < maxallowed ? { minallowed, maxallowed, range: [minallowed, maxallowed] } : {};
}

const isPartOf = ({ minallowed, maxallowed }, span) => span < (maxallowed - minallowed) * 0.999;

// The values with a margin. A constant lies in the middle of a span of its own size.
function limitsAround(values, margin) {
  const known = values.filter(Number.isFinite);
  const low = known.reduce((one, other) => Math.min(one, other), Infinity);
  const high = known.reduce((one, other) => Math.max(one, other), -Infinity);
  const room = (high - low) * margin || Math.abs(low) / 2 || 1;
  return limits(low - room, high + room);
}

// There is no epoch or trial 1.5 to give a tick to.
const areFewCounts = (places) => places.every((x) => Number.isInteger(x) && Math.abs(x - places[0]) < 8);

function lineFigure({ chart, hiddenLines }) {
  const unit = chart.unit && ` ${asText(chart.unit)}`;
  const traces = chart.lines.flatMap((line, index) => lineTraces(line, styleOf(line, index), unit, !hiddenLines.has(line.name)));
  const places = traces.flatMap((trace) => trace.x);
  const heights = traces.flatMap((trace) => (trace.visible ? trace.y : [])).filter((y) => y !== null);
  const categories = new Set(chart.lines.flatMap((line) => line.x).filter((x) => typeof x === "string"));
  const upright = { yref: "paper", y0: 0, y1: 1, line: { color: css("muted"), width: 1, dash: "dot" } };
  const label = { yref: "paper", y: 0, yanchor: "bottom", xanchor: "right", textangle: -90, showarrow: false };
  // Plotly takes a category that looks like a number for a place, so marks are placed by number.
  const place = (x) => (categories.size ? [...categories].indexOf(x) : x);
  const layout = {
    height: 260,
    hovermode: chart.lines.some((line) => line.draw === "line") ? "x unified" : "closest",
    xaxis: axis({
      title: { text: asText(chart.x_title), standoff: 6 },
      type: categories.size ? "category" : "linear",
      exponentformat: "SI",
      showticklabels: chart.x_labels,
      showgrid: false,
      ...(categories.size
        ? { categoryarray: [...categories].map(asText), ...limits(-0.5, categories.size - 0.5) }
        : { ...limitsAround(places, 0.02), ...(areFewCounts(places) ? { dtick: 1 } : {}) }),
    }),
    yaxis: axis({
      type: chart.log ? "log" : "linear",
      minorloglabels: "complete",
      ticksuffix: unit,
      ...limitsAround(chart.log ? heights.map(Math.log10) : heights, 0.06),
    }),
    shapes: chart.marks.map(({ x }) => ({ ...upright, type: "line", x0: place(x), x1: place(x) })),
    annotations: chart.marks
      .filter(({ text }) => text)
      .map(({ x, text }) => ({
        ...label,
        x: place(x),
        text: asText(shortened(text, LONGEST_LABEL)),
        hovertext: asText(text),
        font: { size: 11, color: css("muted") },
      })),
  };
  return [traces, layout];
}

function heatFigure({ chart, clientWidth: width }) {
  const exponent = (value) => (value === "nan" ? 0 : Math.max(Math.log10(value), SMALLEST_EXPONENT));
  const words = (value) => (value === "nan" ? "not finite" : value === 0 ? "identical" : value && short(value));
  const describe = (value, row, column) =>
    [chart.rows[row], `${chart.x_title} ${chart.columns[column]}: ${words(value)}`, chart.notes[row]?.[column] ?? ""]
      .map(asText)
      .join("<br>");
  const heights = chart.rows.map((_, row) => -row); // the first layer is on top
  const trace = {
    type: "heatmap",
    x: chart.columns.map(String),
    y: heights,
    z: chart.values.map((row) => row.map((value) => (value === null ? null : exponent(value)))),
    customdata: chart.values.map((values, row) => values.map((value, column) => describe(value, row, column))),
    hovertemplate: "%{customdata}<extra></extra>",
    text: chart.values.map((row) => row.map((value) => words(value) ?? "")),
    texttemplate: chart.columns.length * 110 < width ? "%{text}" : "",
    textfont: { size: 11 },
    hoverongaps: false,
    zmin: SMALLEST_EXPONENT,
    zmax: 0,
    xgap: chart.columns.length * 20 > width ? 0 : 1,
    ygap: 1,
    // Lightness alone carries the value.
    colorscale: [[0, css("panel")], [0.45, css("heat-low")], [0.8, css("heat-middle")], [1, css("heat-high")]],
    colorbar: {
      orientation: "h",
      thickness: 8,
      outlinewidth: 0,
      lenmode: "pixels",
      len: 200,
      x: 1,
      xanchor: "right",
      y: 1,
      yanchor: "bottom",
      ypad: 8,
      tickangle: 0,
      tickfont: { size: 11 },
      tickvals: [SMALLEST_EXPONENT, -6, -3, 0],
      ticktext: ["≤ 1e-9", "1e-6", "0.001", "≥ 1"],
    },
  };
  const layout = {
    height: Math.max(150, 90 + 18 * chart.rows.length),
    xaxis: axis({
      title: { text: asText(chart.x_title), standoff: 6 },
      type: "category",
      showgrid: false,
      nticks: Math.floor(width / 60),
      ...limits(-0.5, chart.columns.length - 0.5),
    }),
    yaxis: axis({
      ...limits(0.5 - chart.rows.length, 0.5),
      showgrid: false,
      tickvals: heights,
      ticktext: chart.rows.map((name) => `${asText(shortened(name, Math.min(LONGEST_LABEL, Math.floor(width / 20))))} `),
    }),
  };
  return [[trace], layout];
}

// A finger scrolls the page, and moves a plot only once it is zoomed.
const dragMode = (plot) => (matchMedia("(pointer: coarse)").matches ? Boolean(plot.zoomed) && "pan" : "zoom");

// What the reader zoomed into survives a new scale, width or theme, as far as it still has data.
function keepZoom(before, layout) {
  for (const name of ["xaxis", "yaxis"]) {
    const [old, next] = [before[name], layout[name]];
    if (!isPartOf(old, old.range[1] - old.range[0])) continue;
    const [low, high] = old.range.map((end) => (old.type === "log" ? 10 ** end : end)).map((end) => (next.type === "log" ? Math.log10(end) : end));
    const range = [Math.max(low, next.minallowed), Math.min(high, next.maxallowed)];
    if (range[0] < range[1]) next.range = range;
  }
}

// About the same middle, as far as the limits allow.
function resizedRange({ range: [low, high], minallowed, maxallowed }, span) {
  const start = Math.min(Math.max((low + high - span) / 2, minallowed), maxallowed - span);
  return [start, start + span];
}

function zoom(plot, factor) {
  const { xaxis } = plot.layout;
  const span = (xaxis.range[1] - xaxis.range[0]) * factor;
  if (!isPartOf(xaxis, span)) return resetZoom(plot);
  plot.zoomed = true;
  Plotly.relayout(plot, { "xaxis.range": resizedRange(xaxis, span), dragmode: dragMode(plot) });
}

// Plotly cuts off the part of a pan that leaves the limits, which zooms in. This gives the view its size back.
function keepSizeWhilePanning({ currentTarget: plot, target, shiftKey }) {
  plot.removeAllListeners?.("plotly_relayout");
  const inside = target.matches(".nsewdrag") && (plot.layout.dragmode === "pan") !== shiftKey;
  if (!inside && !target.matches(".ewdrag, .nsdrag")) return;
  const spans = ["xaxis", "yaxis"].map((name) => [name, plot.layout[name].range[1] - plot.layout[name].range[0]]);
  plot.once("plotly_relayout", (changes) => {
    const panned = spans.filter(([name]) => `${name}.range[0]` in changes);
    Plotly.relayout(plot, Object.fromEntries(panned.map(([name, span]) => [`${name}.range`, resizedRange(plot.layout[name], span)])));
  });
}

function resetZoom(plot) {
  plot.zoomed = false;
  draw(plot, { whole: true });
}

function draw(plot, { whole = false } = {}) {
  const [traces, layout] = (plot.chart.kind === "heat" ? heatFigure : lineFigure)(plot);
  const frame = {
    width: plot.clientWidth,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: css("ink") },
    hoverlabel: { bgcolor: css("panel"), bordercolor: css("rule"), font: { color: css("ink") } },
    dragmode: dragMode(plot),
    showlegend: false,
  };
  const before = plot.layout;
  if (before && !whole) keepZoom(before, layout);
  Plotly.react(plot, traces, { ...frame, ...layout }, { displayModeBar: false, showTips: false, doubleClick: false });
  if (!before) plot.on("plotly_doubleclick", () => resetZoom(plot));
}

function addControls(plot) {
  const controls = element("span", { className: "controls" });
  const add = (textContent, ariaLabel, onclick) =>
    controls.appendChild(element("button", { type: "button", textContent, ariaLabel, onclick }));
  plot.closest("figure").querySelector("figcaption").append(controls);
  if (plot.chart.kind === "heat" || plot.chart.x_labels) {
    add("+", "Zoom in", () => zoom(plot, 0.5));
    add("−", "Zoom out", () => zoom(plot, 2));
  }
  add("reset", "Reset zoom", () => resetZoom(plot));
  if (plot.chart.kind === "heat") return;
  const scale = add("log scale", null, () => {
    scale.ariaPressed = plot.chart.log = !plot.chart.log;
    draw(plot);
  });
  scale.ariaPressed = plot.chart.log;
}

function swatch(line, style) {
  const dashes = DASHES[style % DASHES.length].replace("solid", "none");
  const stroke = line.draw === "points" ? "" : `<path d="M0 6h30" stroke="currentColor" stroke-width="2" stroke-dasharray="${dashes}"/>`;
  const symbol = `<text x="15" y="10" text-anchor="middle" font-size="11" fill="currentColor">${GLYPHS[style]}</text>`;
  return `<svg width="30" height="12" aria-hidden="true" style="color: var(--series-${style})">${stroke}${symbol}</svg>`;
}

// Plotly's own legend is out of reach of a keyboard and of a screen reader.
function addLegend(plot) {
  const legend = element("div", { className: "key", role: "group", ariaLabel: "Curves to show" });
  plot.chart.lines.forEach((line, index) => {
    if (!line.in_legend) return;
    const button = element("button", { type: "button", ariaPressed: true, innerHTML: swatch(line, styleOf(line, index)) });
    button.append(element("span", { textContent: line.name }));
    button.onclick = () => {
      if (!plot.hiddenLines.delete(line.name)) plot.hiddenLines.add(line.name);
      button.ariaPressed = !plot.hiddenLines.has(line.name);
      draw(plot);
    };
    legend.append(button);
  });
  if (!legend.children.length) return;
  legend.append(element("span", { className: "hint", textContent: "Press a name to hide or show it." }));
  keepVersionsWhole(legend);
  plot.before(legend);
}

// A plot in a closed tab has no width yet, and is drawn when it gets one.
const drawShown = (plot) => plot.clientWidth && draw(plot);
const resized = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.layout?.width !== target.clientWidth) requestAnimationFrame(() => drawShown(target));
  }
});
const plots = [...document.querySelectorAll(".plot")];
for (const plot of plots) {
  plot.chart = JSON.parse(plot.closest("figure").querySelector("script").textContent);
  plot.hiddenLines = new Set();
  plot.addEventListener("pointerdown", keepSizeWhilePanning);
  addControls(plot);
  if (plot.chart.kind === "lines") addLegend(plot);
  drawShown(plot);
  resized.observe(plot);
}
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of plots) plot.clientWidth ? draw(plot) : Plotly.purge(plot);
});
