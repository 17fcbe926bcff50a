// Axes for small charts, drawn at the width that they have so that their text keeps its size.

import { range, svg } from "dom";

/** Round values between the two, about `count` of them. */
export function ticks(low, high, count) {
  const rough = (high - low) / Math.max(1, count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough * 0.999);
  const first = Math.ceil(low / step - 1e-9);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((place) => Number(((first + place) * step).toPrecision(12)));
}

/** A little more than the values' span, which is never empty. */
export function spanOf(values) {
  const known = values.filter((value) => value !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const isFlat = high - low <= 1e-5 * Math.abs(high);
  const margin = isFlat ? Math.abs(high) / 10 || 1 : (high - low) / 20;
  return [low - margin, high + margin];
}

export const linear = ([low, high], from, to) => (value) => from + ((to - from) * (value - low)) / (high - low);

export const tickText = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential() : String(value));

/** A chart with a vertical scale. `marks(y, left, right, bottom)` draws in it. */
export function chart({ width, height = 200, span, format = tickText, label, title }, marks) {
  const [left, right, bottom] = [52, width - 10, height - 36];
  const y = linear(span, bottom, 8);
  const line = (value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value), stroke: "#eee" }),
    svg("text", { x: left - 5, y: y(value) + 4, "text-anchor": "end", class: "faint" }, format(value)),
  ];
  return svg("svg", { width, height, role: "img", "aria-label": title },
    ticks(...span, 5).map(line),
    marks(y, left, right, bottom),
    svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle", class: "faint" }, label));
}

export const below = (x, bottom, text) => svg("text", { x, y: bottom + 15, "text-anchor": "middle", class: "tick" }, text);

export const polyline = (points, stroke, isDashed) =>
  svg("path", { d: `M${points.join(" L")}`, fill: "none", stroke, "stroke-width": 1.5, "stroke-dasharray": isDashed && "4 3" });
