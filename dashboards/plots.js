// Draws the charts of orchestrator/report/pages/charts.py with Plotly, in the page's own colours.
"use strict";

// A series differs from the others in dash and symbol as well as in colour.
const DASHES = ["solid", "6px,3px", "2px,2px", "8px,2px,2px,2px"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon", "cross"];
const SMALLEST_EXPONENT = -9;
const LONGEST_LABEL = 36;

const css = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
// Plotly reads tags in any text, links included.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const position = (x) => (typeof x === "string" ? asText(x) : x);
const short = (value) => (value < 1e-3 ? value.toExponential(1) : value.toPrecision(2));
const finite = (values) => values.map((value) => (typeof value === "number" ? value : null));

function lineTraces(line, index) {
  const style = (line.style ?? index) % SYMBOLS.length;
  const color = css(`series-${style}`);
  const common = { x: line.x.map(position), name: asText(line.name), legendgroup: line.name, showlegend: false };
  const edge = (y, width) => ({ ...common, y: finite(y), mode: "lines", hoverinfo: "skip", line: { width, color } });
  const traces = [];
  if (line.band) {
    const showlegend = line.in_legend && !line.y.length;
    traces.push(edge(line.band[0], 0), { ...edge(line.band[1], 0), fill: "tonexty", fillcolor: `${color}30`, showlegend });
  }
  if (line.extremes) traces.push(...line.extremes.map((y) => ({ ...edge(y, 0.7), opacity: 0.55 })));
  if (!line.y.length) return traces;
  const joined = line.draw === "line" || line.draw === "both";
  const marker = line.draw === "crosses" ? { symbol: "x", size: 11 } : { symbol: SYMBOLS[style], size: joined ? 7 : 9 };
  const main = {
    ...common,
    y: finite(line.y),
    showlegend: line.in_legend,
    mode: joined ? "lines+markers" : "markers",
    opacity: line.draw === "points" ? 0.75 : 1,
    line: { color, width: 1.8, dash: DASHES[style % DASHES.length] },
    marker: { ...marker, color, line: { color: css("page"), width: 1 }, maxdisplayed: line.draw === "line" ? 7 : 0 },
    text: line.notes.length ? line.notes.map(asText) : line.y.map(() => asText(line.name)),
    hovertemplate: line.draw === "crosses" ? "%{text}<extra></extra>" : "%{y:.5~g}  %{text}<extra></extra>",
  };
  return [...traces, main];
}

function axis(settings) {
  const rule = css("rule");
  return { gridcolor: rule, linecolor: rule, zeroline: false, automargin: true, exponentformat: "e", ...settings };
}

function lineFigure(chart) {
  const categories = new Set(chart.lines.flatMap((line) => line.x).filter((x) => typeof x === "string"));
  const upright = { yref: "paper", y0: 0, y1: 1, line: { color: css("muted"), width: 1, dash: "dot" } };
  const label = { yref: "paper", y: 0, yanchor: "bottom", xanchor: "right", textangle: -90, showarrow: false };
  // Plotly takes a category that looks like a number for a place, so marks are placed by number.
  const place = (x) => (categories.size ? [...categories].indexOf(x) : x);
  const layout = {
    height: 290 + 16 * Math.max(0, chart.lines.filter((line) => line.in_legend).length - 2),
    hovermode: chart.lines.some((line) => line.draw === "line") ? "x unified" : "closest",
    showlegend: chart.lines.some((line) => line.in_legend),
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: axis({
      title: { text: asText(chart.x_title), standoff: 6 },
      type: categories.size ? "category" : "linear",
      exponentformat: "SI",
      showticklabels: chart.x_labels,
      showgrid: false,
      ...(categories.size ? { categoryarray: [...categories].map(asText), range: [-0.5, categories.size - 0.5] } : {}),
    }),
    yaxis: axis({ type: chart.log ? "log" : "linear", minorloglabels: "complete" }),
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
  return [chart.lines.flatMap(lineTraces), layout];
}

function heatFigure(chart, width) {
  const exponent = (value) => (value === "nan" ? 0 : Math.max(Math.log10(value), SMALLEST_EXPONENT));
  const words = (value) => (value === "nan" ? "not finite" : value === 0 ? "identical" : value && short(value));
  const describe = (value, row, column) =>
    [chart.rows[row], `${chart.x_title} ${chart.columns[column]}: ${words(value)}`, chart.notes[row]?.[column] ?? ""]
      .map(asText)
      .join("<br>");
  const trace = {
    type: "heatmap",
    x: chart.columns.map(String),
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
    xaxis: axis({ title: { text: asText(chart.x_title), standoff: 6 }, type: "category", showgrid: false, nticks: Math.floor(width / 60) }),
    yaxis: axis({
      autorange: "reversed",
      showgrid: false,
      tickvals: chart.rows.map((_, row) => row),
      ticktext: chart.rows.map((name) => `${asText(shortened(name, Math.min(LONGEST_LABEL, Math.floor(width / 20))))} `),
    }),
  };
  return [[trace], layout];
}

// A finger scrolls the page, and moves a plot only once it is zoomed.
const dragMode = (plot) => (matchMedia("(pointer: coarse)").matches ? Boolean(plot.zoomed) && "pan" : "zoom");

// What the reader zoomed into or hid survives a new scale, width or theme.
function keepView(plot, traces, layout) {
  const { xaxis, yaxis } = plot.layout;
  traces.forEach((trace, index) => (trace.visible = plot.data[index].visible));
  if (xaxis.autorange === false) Object.assign(layout.xaxis, { range: [...xaxis.range], autorange: false });
  if (yaxis.autorange !== false) return;
  const values = yaxis.range.map((end) => (yaxis.type === "log" ? 10 ** end : end));
  const range = plot.chart.log ? values.map(Math.log10) : values;
  if (range.every(Number.isFinite)) Object.assign(layout.yaxis, { range, autorange: false });
}

function zoom(plot, factor) {
  const [low, high] = plot.layout.xaxis.range;
  const [middle, reach] = [(low + high) / 2, ((high - low) / 2) * factor];
  plot.zoomed = true;
  Plotly.relayout(plot, { "xaxis.range": [middle - reach, middle + reach], dragmode: dragMode(plot) });
}

function resetZoom(plot) {
  plot.zoomed = false;
  Plotly.relayout(plot, { "xaxis.autorange": true, "yaxis.autorange": true, dragmode: dragMode(plot) });
}

function draw(plot) {
  const [traces, layout] = (plot.chart.kind === "heat" ? heatFigure : lineFigure)(plot.chart, plot.clientWidth);
  const frame = {
    width: plot.clientWidth,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: css("ink") },
    hoverlabel: { bgcolor: css("panel"), bordercolor: css("rule"), font: { color: css("ink") } },
    dragmode: dragMode(plot),
  };
  if (plot.chart.kind === "lines" && plot.layout) keepView(plot, traces, layout);
  Plotly.react(plot, traces, { ...frame, ...layout }, { displayModeBar: false, showTips: false });
}

function addControls(plot) {
  const controls = Object.assign(document.createElement("span"), { className: "controls" });
  const add = (textContent, ariaLabel, onclick) =>
    controls.appendChild(Object.assign(document.createElement("button"), { type: "button", textContent, ariaLabel, onclick }));
  if (plot.chart.x_labels) {
    add("+", "Zoom in", () => zoom(plot, 0.5));
    add("−", "Zoom out", () => zoom(plot, 2));
  }
  add("reset", "Reset zoom", () => resetZoom(plot));
  const scale = add("log scale", null, () => {
    scale.ariaPressed = plot.chart.log = !plot.chart.log;
    draw(plot);
  });
  scale.ariaPressed = plot.chart.log;
  plot.closest("figure").querySelector("figcaption").append(controls);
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
  if (plot.chart.kind === "lines") addControls(plot);
  drawShown(plot);
  resized.observe(plot);
}
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of plots) plot.clientWidth ? draw(plot) : Plotly.purge(plot);
});
