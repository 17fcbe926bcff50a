// A graph of any size on a canvas. A click goes to the nearest node, whatever is drawn over it.

import { percent } from "codes";
import { CHOSEN, OUTGOING, css, groupColour, groupLegend } from "colours";
import { html, largest, note, pointIn } from "dom";
import { communitiesOf } from "panels";
import { choose, selection, walkable } from "selection";

const MARGIN = 18;
const REACH = 14; // pixels from a node's middle
const FAINT_PARTNERS = 2;
const [MOST_ALL_NAMED, MOST_NAMED] = [40, 8];

export function network(room) {
  const { scene, view, node } = selection;
  const { places, isGiven } = scene.spaces.network;
  const [across, down] = [0, 1].map((axis) => largest(places.map((place) => place[axis])) || 1);
  const [width, height] = [room, Math.round(Math.min(560, Math.max(340, room * 0.75)))];
  const fits = [(width - 2 * MARGIN) / across, (height - 2 * MARGIN) / down];
  const [wide, high] = isGiven ? [Math.min(...fits), Math.min(...fits)] : fits;
  const points = places.map(([x, y]) => [width / 2 + wide * (x - across / 2), height / 2 - high * (y - down / 2)]);
  const canvas = html("canvas", {
    width: Math.round(width * devicePixelRatio),
    height: Math.round(height * devicePixelRatio),
    style: `width: ${width}px; height: ${height}px; cursor: pointer`,
    "data-tip": "",
    ...walkable("network", "The network", view.nodes),
  });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  paint(pen, points, width);

  function nodeAt(event) {
    const [x, y] = pointIn(canvas, event);
    const distance = (each) => Math.hypot(points[each][0] - x * width, points[each][1] - y * height);
    const nearest = view.nodes.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    return distance(nearest) <= REACH ? nearest : null;
  }
  canvas.onclick = (event) => nodeAt(event) === null || choose({ node: nodeAt(event) });
  canvas.tipAt = (event) => nodeAt(event) !== null && tip(scene, view, nodeAt(event));
  const words = [
    `Faint lines join each node to the ${FAINT_PARTNERS} others that it clearly attends to most. Area shows the attention received, and diamonds are reference nodes. `,
    node === null ? "" : "Solid lines lead to the chosen node's keys, and dashed ones come from its queries. ",
    isGiven ? "" : "The layout pulls communities together, so go by their modularity and not their look. It stays as the page opened. ",
    "Click a node, or use the arrow keys.",
  ];
  const legend = view.communities && html("div", { class: "legend" }, `${communitiesOf(view)}:`, groupLegend(view.communities.groups));
  return [canvas, legend, note(words)];
}

function tip(scene, view, node) {
  const group = view.communities?.groups[view.weights.places.get(node)];
  return `${scene.label(node)}\nreceives ${percent(view.weights.received(node))}${group === undefined ? "" : `\ncommunity ${group}`}`;
}

function paint(pen, points, width) {
  const { scene, view, node } = selection;
  const { weights, nodes } = view;
  const most = Math.max(largest(nodes.map((each) => weights.received(each))), 10 / nodes.length);
  const least = Math.min(60, Math.max(6, 6000 / nodes.length));
  const radius = (each) => Math.sqrt((least + ((500 - least) * weights.received(each)) / most) / 4) * Math.min(1, 0.4 + width / 1000);
  function stroke(pairs, style) {
    pen.save();
    Object.assign(pen, style).beginPath();
    pen.setLineDash(style.dashes ?? []);
    for (const [one, other] of pairs) {
      pen.moveTo(...points[one]);
      pen.lineTo(...points[other]);
    }
    pen.stroke();
    pen.restore();
  }
  view.faint ??= nodes.flatMap((each) => weights.preferred(each, FAINT_PARTNERS).map((partner) => [each, partner.node]));
  stroke(view.faint, { strokeStyle: "#777", globalAlpha: Math.min(0.4, Math.max(0.12, 40 / nodes.length)) });
  const references = new Set(view.references);
  for (const each of [...nodes].sort((one, other) => weights.received(one) - weights.received(other))) {
    const [[x, y], size] = [points[each], radius(each)];
    pen.fillStyle = view.communities ? css(groupColour(view.communities.groups[weights.places.get(each)])) : "#999";
    pen.beginPath();
    if (references.has(each)) {
      for (const [right, down] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) pen.lineTo(x + 1.3 * size * right, y + 1.3 * size * down);
      pen.closePath();
      pen.stroke();
    } else pen.arc(x, y, size, 0, 2 * Math.PI);
    pen.fill();
  }
  let named = nodes.length <= MOST_ALL_NAMED ? nodes : view.references.slice(0, MOST_NAMED);
  if (weights.has(node)) {
    for (const [side, style] of [["keys", { strokeStyle: OUTGOING }], ["queries", { strokeStyle: CHOSEN, dashes: [5, 3] }]]) {
      const partners = weights.strongest(side, node).partners.filter(({ share }) => share >= 0.1 / nodes.length);
      for (const { node: other, share } of partners) stroke([[node, other]], { ...style, lineWidth: 1.2 + 2 * share });
      named = [...partners.map((partner) => partner.node), ...named];
    }
    Object.assign(pen, { lineWidth: 2, strokeStyle: "black" }).beginPath();
    pen.arc(...points[node], radius(node) + 5, 0, 2 * Math.PI);
    pen.stroke();
    named = [node, ...named];
  }
  writeNames(pen, [...new Set(named)].map((each) => [scene.label(each), points[each], radius(each) + 7]), width);
}

/** A name that would cover an earlier one is left to the tooltip. */
function writeNames(pen, names, width) {
  const taken = [];
  Object.assign(pen, { font: "bold 12px system-ui, sans-serif", strokeStyle: "white", fillStyle: "black", lineWidth: 3, lineJoin: "round" });
  for (const [name, [x, y], offset] of names) {
    const length = pen.measureText(name).width;
    const left = x + offset + length > width ? x - offset - length : x + offset;
    if (taken.some((box) => Math.abs(box.y - y) < 12 && left < box.right && box.left < left + length)) continue;
    taken.push({ y, left, right: left + length });
    pen.strokeText(name, left, y + 4);
    pen.fillText(name, left, y + 4);
  }
}
