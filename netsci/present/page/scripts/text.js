// Tokens as running text, once for each panel, and beside that the lines from queries to keys.

import { CHOSEN, OUTGOING } from "colours";
import { clipped, html, note, svg } from "dom";
import { chip, framed, panelsOf } from "panels";
import { selection, walkable } from "selection";

const MOST_WITH_LINES = 64;
const ROW = 18;
const LEAST_LINE = 0.02;

export function text(room) {
  const { scene, view } = selection;
  const starts = new Set(scene.spaces.text.starts);
  const isToken = (node) => !(scene.spaces.image?.places[node][0] >= 0);
  const strips = panelsOf({ scale: "Oranges", power: 0.75, isDrawn: isToken }).map((panel, place) => {
    const nodes = panel.nodes.filter(isToken);
    const tokens = nodes.map((node, at) => [at > 0 && starts.has(node) && html("hr"), chip(panel, node, scene.names[node])]);
    return nodes.length > 0 && framed(panel, 0, html("div", { class: "tokens", ...walkable(`text ${place}`, panel.title, nodes) }, tokens));
  });
  const hasLines = view.weights.isWhole && view.nodes.length <= MOST_WITH_LINES;
  const marks = view.references.length ? " Reference nodes are underlined." : "";
  return [
    html("div", { class: "panels" }, html("div", { class: "strips" }, strips), hasLines && lines(room < 620 ? room : 290)),
    note(`Click a token, or use the arrow keys. Small shares are shaded a little darker than in proportion.${marks}`),
  ];
}

function lines(width) {
  const { scene, view, node } = selection;
  const { weights } = view;
  const side = (name) => view.nodes.filter((each) => !view.isCross || view.prior.partners(name, each).length);
  const [queries, keys] = [side("keys"), side("queries")];
  const [left, right, rows] = [88, width - 88, Math.max(queries.length, keys.length)];
  const y = (column, each) => ROW * (column.indexOf(each) + 0.5 + (rows - column.length) / 2);
  const drawn = queries.flatMap((query) =>
    weights.partners("keys", query).filter(({ share }) => share >= LEAST_LINE).map(({ node: key, share }) => {
      const colour = query === node || node === null ? OUTGOING : key === node ? CHOSEN : null;
      const [from, to, middle] = [y(queries, query), y(keys, key), width / 2];
      const d = `M${left},${from} C${middle},${from} ${middle},${to} ${right},${to}`;
      const opacity = colour && node !== null ? Math.sqrt(share) : share * (colour ? 1 : 0.4);
      return { colour, path: svg("path", { d, fill: "none", stroke: colour ?? "#666", opacity, "stroke-width": 1 + 2.5 * share }) };
    }),
  );
  const labels = (column, x, anchor) =>
    column.map((each) =>
      svg("g", { "data-node": each, "data-tip": scene.label(each) },
        svg("rect", { x: anchor === "end" ? 0 : right, y: y(column, each) - ROW / 2, width: left, height: ROW, fill: "transparent" }),
        svg("text", { x, y: y(column, each) + 4, "text-anchor": anchor, class: each === node && "chosen" }, clipped(scene.names[each], 12)),
      ),
    );
  const paths = [...drawn.filter((each) => !each.colour), ...drawn.filter((each) => each.colour)].map((each) => each.path);
  return html("div", { class: "panel lines", style: `width: ${width}px` },
    html("h3", {}, "From each query (left) to its keys"),
    svg("svg", { width, height: ROW * rows, ...walkable("lines", "Queries and keys", view.nodes) }, paths, labels(queries, left - 5, "end"), labels(keys, right + 5, "start")),
    note("Shares from 2% are drawn."),
  );
}
