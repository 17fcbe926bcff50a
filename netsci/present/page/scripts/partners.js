// The chosen node's strongest partners either way, and its influence, as bars on one scale.

import { percent } from "codes";
import { CHOSEN, INFLUENCE, OUTGOING } from "colours";
import { html, largest, note } from "dom";
import { selection } from "selection";
import { PARTNERS } from "weights";

export function partners() {
  const { scene, view, node } = selection;
  if (node !== null && !view.weights.has(node)) return note(`${scene.label(node)} is no node of ${view.name}.`);
  const lists = node === null ? [mostReceived(view)] : [side("keys", view, node), side("queries", view, node)];
  const influence = scene.influenceOn(node, view);
  if (influence && influence.query !== null) {
    const found = influence.weights.strongest("keys", influence.query);
    lists.push({ id: "influence", title: influence.title, colour: INFLUENCE, isOfNode: !scene.influence.isOfPrediction, ...found, partners: found.partners.map(({ node, share }) => ({ node, share })) });
  }
  const top = largest(lists.flatMap((list) => list.partners.flatMap(({ share, prior }) => [share, prior ?? 0])));
  const end = Math.max(top, Math.min(1, 3 / view.nodes.length));
  const influenceIs = influence ? " Influence is of the whole model, by its gradients." : "";
  return [lists.map((list) => bars(list, end)), note(`A bar is a share of the query's attention, and its tick the prior.${influenceIs}`)];
}

function side(name, view, node) {
  const { weights } = view;
  const isOutgoing = name === "keys";
  const { partners, more } = weights.strongest(name, node);
  const priorOf = (other) => (isOutgoing ? view.prior.at(node, other) : view.prior.at(other, node));
  const remarks = [];
  if (isOutgoing && partners.length && !view.isCross && !partners.some((partner) => partner.node === node)) {
    remarks.push(`To itself: ${percent(weights.at(node, node), weights.floor)}.`);
  }
  if (isOutgoing && weights.sum(node)) remarks.push(`Its weights sum to ${weights.sum(node).toPrecision(3)}, and these are shares of that.`);
  return {
    id: name,
    title: `${selection.scene.subject(node)} ${isOutgoing ? "attends to" : "is attended to by"}`,
    colour: isOutgoing ? OUTGOING : CHOSEN,
    partners: partners.map((partner) => ({ prior: priorOf(partner.node), ...partner })),
    floor: weights.floor,
    more,
    remarks,
  };
}

function mostReceived(view) {
  const all = view.nodes.map((node) => ({ node, share: view.weights.received(node), prior: view.prior.received(node) }));
  const sorted = all.filter(({ share }) => share).sort((one, other) => other.share - one.share);
  const more = sorted.slice(PARTNERS).filter(({ share }) => share === sorted[PARTNERS - 1].share).length;
  return { id: "received", title: "These receive most", colour: OUTGOING, partners: sorted.slice(0, PARTNERS), more };
}

function bars({ id, title, colour, partners, more, floor, remarks = [], isOfNode = true }, end) {
  const { scene, node: chosen } = selection;
  const length = (share) => `${(100 * share) / end}%`;
  const bar = ({ node, share, prior }, rank) => {
    const tip = `${scene.label(node)}: ${percent(share, floor)}${prior === undefined ? "" : `\nprior: ${percent(prior)}`}`;
    return html("li", {},
      html("button", { "data-node": node, "data-tip": tip, "aria-label": tip, "data-focus": `${id} ${rank}` },
        html("span", {}, node === chosen && isOfNode ? "itself" : scene.shortLabel(node)),
        html("span", { class: "track" },
          html("span", { class: "bar", style: `width: ${length(share)}; background: ${colour}` }),
          prior !== undefined && html("span", { class: "prior", style: `left: ${length(prior)}` })),
        html("span", {}, percent(share, floor).replace("under ", "<"))));
  };
  const tied = more ? [`And ${more.toLocaleString("en")} more at ${percent(partners.at(-1).share, floor)}.`] : [];
  return html("div", { class: "bars", id: `bars-${id}` },
    html("h3", {}, title),
    html("ol", {}, partners.length ? partners.map(bar) : html("li", { class: "note" }, "No node.")),
    note([...tied, ...remarks].join(" ") || "\u00a0"));
}
