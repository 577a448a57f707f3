"use strict";
const charts = JSON.parse(document.getElementById("charts").textContent);
const COLOURS = { predicted: "#3b74d4", measured: "#1f9d55", imported: "#d9910d" };
const INK = "#1c2330";

// Plotly reads a few HTML tags in its labels, and users' names must stay text.
const plain = (value) => String(value).replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const axis = (text, more) => ({ title: { text, standoff: 8 }, automargin: true, zeroline: false, ...more });

function draw(id, chart) {
  const figure = document.getElementById(id);
  figure.hidden = !chart;
  if (!chart) return null;
  figure.firstElementChild.textContent = chart.caption;
  const layout = {
    height: 300,
    margin: { l: 10, r: 10, t: 28, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    ...chart.layout,
  };
  Plotly.react(figure.lastElementChild, chart.traces, layout, { displayModeBar: false, responsive: true });
  return figure.lastElementChild;
}

function heatMap(map) {
  const [y, x] = map.names.length === 2 ? [0, 1] : [null, 0];
  const labels = (at) => (at === null ? [""] : map.axes[at].map(plain));
  // A default may be larger than the problem, where it runs as the largest tile does.
  const onAxis = (at, value) =>
    at === null ? "" : plain(map.axes[at].includes(value) ? value : map.axes[at].at(-1));
  const mark = (name, symbol, size, colour) => ({
    name, x: [onAxis(x, map[name][x])], y: [onAxis(y, map[name][y])], mode: "markers",
    marker: { symbol, size, color: colour, line: { color: symbol.endsWith("open") ? colour : "#fff", width: 2 } },
    hovertemplate: `${name}: ${map.names.map((n, at) => plain(`${n}=${map[name][at]}`)).join(" ")}<extra></extra>`,
  });
  const side = (at) =>
    axis(at === null ? "" : plain(map.names[at]), {
      type: "category", categoryarray: labels(at), nticks: 10, showgrid: false,
      range: [-0.5, labels(at).length - 0.5],
    });
  return {
    caption: `Time by ${map.names.join(" and ")}, ${map.evidence}`,
    traces: [
      {
        type: "heatmap", x: labels(x), y: labels(y), hoverongaps: false,
        z: map.rows.map((row) => labels(x).map((_, at) => row[at] ?? null)),
        zmin: 0, zmax: 100, colorscale: "Viridis", reversescale: true,
        colorbar: { thickness: 12, tickvals: [0, 50, 100], ticktext: ["best", "+50%", "+100%<br>or more"] },
        hovertemplate: "%{y} by %{x}: %{z}% slower<extra></extra>",
      },
      mark("default", "circle-open", 17, INK),
      mark("best", "star", 14, "#d6283b"),
    ],
    layout: { height: 400, xaxis: side(x), yaxis: side(y) },
  };
}

function pipeBars(pipes) {
  const times = Object.values(pipes);
  const colours = times.map((time) => (time === Math.max(...times) ? COLOURS.predicted : "#aebdd6"));
  return {
    caption: "Busy time of each pipe on the busiest core, predicted",
    traces: [{ type: "bar", orientation: "h", y: Object.keys(pipes), x: times, text: times, marker: { color: colours } }],
    layout: { height: 220, xaxis: axis("µs"), yaxis: axis("", { autorange: "reversed" }) },
  };
}

function progress(times) {
  const x = times.map((_, at) => at + 1);
  let least = Infinity;
  const best = times.map((time) => (least = Math.min(least, time ?? Infinity)));
  const failed = x.filter((trial) => times[trial - 1] === null);
  const slowest = Math.max(...times);
  return {
    caption: "Progress by trial, measured",
    traces: [
      { name: "trial", x, y: times, mode: "markers", marker: { color: COLOURS.measured } },
      { name: "best so far", x, y: best, mode: "lines", line: { shape: "hv", color: INK } },
      { name: "failed", x: failed, y: failed.map(() => slowest), mode: "markers", hoverinfo: "x+name",
        marker: { symbol: "x", color: "#d6283b" } },
    ],
    layout: { height: 240, xaxis: axis("trial"), yaxis: axis("µs", { type: "log" }) },
  };
}

function agreement({ predicted, measured }) {
  const span = [Math.min(...predicted), Math.max(...predicted)];
  return {
    caption: "Predicted against measured",
    traces: [
      { name: "config", x: predicted, y: measured, mode: "markers", marker: { color: COLOURS.measured } },
      { name: "equal", x: span, y: span, mode: "lines", line: { color: INK, dash: "dot", width: 1 } },
    ],
    layout: { height: 240, xaxis: axis("predicted, µs", { type: "log" }), yaxis: axis("measured, µs", { type: "log" }) },
  };
}

function roofline(device, rows, selected) {
  const point = (row) => charts[row.dataset.index].roofline;
  const shown = rows.filter(point);
  if (!shown.length) return null;
  const intensities = shown.map((row) => point(row).intensity);
  const roofs = [...new Map(shown.map(point).map((one) => [one.peak, one])).values()].map(({ peak, bandwidth }) => {
    const ridge = peak / bandwidth;
    const x = [Math.min(ridge, ...intensities) / 2, ridge, Math.max(ridge, ...intensities) * 2];
    return { name: `peak ${peak} TOP/s`, x, y: x.map((at) => Math.min(peak, at * bandwidth)), mode: "lines",
      line: { color: "#8a93a3", width: 1.5 }, showlegend: false, hoverinfo: "name", hoverlabel: { namelength: -1 } };
  });
  const dots = (name, chosen, marker) => ({
    name, mode: "markers", marker,
    x: chosen.map((row) => point(row).intensity),
    y: chosen.map((row) => point(row).rate),
    customdata: chosen.map((row) => row.dataset.index),
    text: chosen.map((row) => plain(title(row).slice(0, 100))),
    hovertemplate: "%{text}<br>%{y} TOP/s<extra></extra>",
  });
  const timed = (measured) => shown.filter((row) => (row.dataset.evidence === "measured") === measured);
  return {
    caption: `Roofline of ${device}`,
    traces: [
      ...roofs,
      dots("predicted", timed(false), { color: COLOURS.predicted, opacity: 0.7 }),
      dots("measured", timed(true), { color: COLOURS.measured, opacity: 0.8 }),
      dots("selected", shown.filter((row) => row === selected), { symbol: "circle-open", size: 16, color: "#d6283b", line: { width: 2 } }),
    ],
    layout: { xaxis: axis("operations per byte", { type: "log", dtick: 1 }), yaxis: axis("TOP/s", { type: "log", dtick: 1 }) },
  };
}

