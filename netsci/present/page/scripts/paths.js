// The heaviest paths through the layers, by the same exact search as netsci.routes. Nodes count within the steps.

import { levelAt, weightAt } from "codes";
import { range } from "dom";

/** For each layer's input, the heaviest path from each node down to the key; and at the top, the sum of all. */
function fromKey(steps, size, key, name) {
  let sums = range(size).map((node) => Number(node === key));
  const heaviest = [sums];
  for (const step of steps) {
    const [below, most, total] = [heaviest.at(-1), Array(size).fill(0), Array(size).fill(0)];
    for (let query = 0; query < size; query++) {
      for (let other = 0; other < size; other++) {
        if (!sums[other]) continue;
        const weight = weightAt(step[name], query * size + other);
        most[query] = Math.max(most[query], weight * below[other]);
        total[query] += weight * sums[other];
      }
    }
    heaviest.push(most);
    sums = total;
  }
  return { heaviest, sums };
}

/** A scramble of the numbers, or ties would always go to the first nodes. */
const lot = (place) => Math.imul(place + 1, 2654435761);

/** Each has `hops` from the query down, its `share` of all paths' weight, and that under the `prior`. */
export function heaviestPaths(steps, size, query, key, count) {
  const [own, prior] = ["weights", "prior"].map((name) => fromKey(steps, size, key, name));
  let paths = [{ end: query, weight: 1, prior: 1, hops: [] }];
  for (const depth of range(steps.length).reverse()) {
    const step = steps[depth];
    const longer = paths.flatMap((path) =>
      range(size).map((node) => {
        const place = path.end * size + node;
        const weight = path.weight * weightAt(step.weights, place);
        return { path, node, place, weight, ending: weight * own.heaviest[depth][node] };
      }),
    );
    const best = longer.filter(({ ending }) => ending > 0)
      .sort((one, other) => other.ending - one.ending || lot(one.place) - lot(other.place)).slice(0, count);
    paths = best.map(({ path, node, place, weight }) => {
      const carrier = levelAt(step.carriers, place);
      const head = carrier === 0 ? "residual" : carrier > step.heads ? "other" : carrier - 1;
      return { end: node, weight, prior: path.prior * weightAt(step.prior, place), hops: [...path.hops, { node, head, layer: step.layer }] };
    });
  }
  return paths.map((path) => ({ hops: path.hops, share: path.weight / own.sums[query], prior: path.prior / prior.sums[query] }));
}
