// One sample, as scene.py packed it.

import { range } from "dom";
import { data, unpack } from "parcels";
import { Weights } from "weights";

const parcels = document.querySelectorAll("script.sample");
const loaded = new Map();

export const hasScenes = parcels.length > 0;

/** By its place in the page. */
export async function sceneAt(place) {
  if (!loaded.has(place)) loaded.set(place, new Scene(await unpack(parcels[place])));
  return loaded.get(place);
}

class Scene {
  #views = new Map();
  #counts;

  constructor(packed) {
    Object.assign(this, packed);
    this.nodes = range(this.names.length);
    this.#counts = this.names.reduce((counts, name) => counts.set(name, 1 + (counts.get(name) ?? 0)), new Map());
    this.truth = this.influence && new Weights(this.influence.weights);
  }

  /** A name that tells the node from all others. */
  label(node) {
    const [row, column] = this.spaces.image?.places[node] ?? [-1];
    if (row >= 0) return `patch ${node} (row ${row}, column ${column})`;
    return this.#counts.get(this.names[node]) > 1 ? `${this.names[node]} (${node})` : this.names[node];
  }

  shortLabel(node) {
    return this.spaces.image?.places[node][0] >= 0 ? `patch ${node}` : this.label(node);
  }

  /** As the subject of a sentence, in which a bare token such as "." or "it" would be misread. */
  subject(node) {
    if (!this.spaces.text || this.spaces.image?.places[node][0] >= 0) return this.shortLabel(node);
    return `“${this.names[node]}”${this.label(node).slice(this.names[node].length)}`;
  }

  /** Undefined if the page does not hold it. */
  view(key) {
    if (!Object.hasOwn(this.views, key)) return undefined;
    if (!this.#views.has(key)) {
      const whole = ([name, part]) => [name, part?.shared === undefined ? part : this.shared[part.shared]];
      const view = Object.fromEntries(Object.entries(this.views[key]).map(whole));
      const nodes = view.nodes?.numbers ?? this.nodes;
      const [weights, prior] = [view.weights, view.prior].map((packed) => new Weights(packed, nodes));
      this.#views.set(key, { ...data.views.find((each) => each.key === key), ...view, nodes, weights, prior });
    }
    return this.#views.get(key);
  }

  /**
   * The whole model's influence on one node, or with null on all, as a `title`, `weights` and their `query`.
   * Where verify did not measure it, the fitted aggregate stands in. Undefined where neither is known.
   */
  influenceOn(node, view) {
    if (!this.influence) return undefined;
    const { rows, isOfPrediction, hasOutput } = this.influence;
    if (isOfPrediction) {
      return rows.length ? { title: "True influence on the prediction", weights: this.truth, query: rows[0] } : undefined;
    }
    const wanted = (node === null ? view.nodes : [node]).filter((each) => hasOutput[each]);
    const [measured, fitted] = [new Set(rows), data.fitted && this.view(data.fitted.key)];
    if (!wanted.length || view.aggregate === "influence") return undefined;
    if (wanted.every((each) => measured.has(each))) return { title: "True influence", weights: this.truth, query: node };
    if (!fitted || fitted === view) return undefined;
    return { title: `Fitted influence (error ${data.fitted.error})`, weights: fitted.weights, query: node };
  }
}
