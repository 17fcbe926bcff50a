"""A change applied to one attention call of any model that `record` can read."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from attngraph_store.records.reruns import Change

from .rewriting import Site


def numbered(sample: Tensor, node: Tensor, sizes: Sequence[int]) -> Tensor:
    """From a sample and a node within it to the node's number in its pass. Padding stays -1."""
    starts = torch.as_tensor(np.cumsum([0, *sizes]), device=node.device)
    return torch.where((node < 0) | (sample < 0), -1, starts[sample] + node)


def changed_weights(
    site: Site,
    change: Change,
    sizes: Sequence[int],
    gates: Sequence[Tensor] | None = None,
    layers: Collection[int] | None = None,
) -> Tensor | None:
    """None where nothing changes, so that the model's own result stands, to the last bit.

    `sizes` are those of the pass's samples. `layers` confines the masks and the prior.
    """
    weights, is_chosen = site.weights, layers is None or site.layer in layers
    if change.prior and is_chosen:
        weights = site.prior
    if is_chosen and (kept := _kept(site, change, sizes)) is not None and not kept.all():
        weights = replace(site, weights=weights).only(kept)
    if heads := [head for layer, head in change.silenced if layer == site.layer]:
        weights = weights * ~torch.isin(site.head, torch.tensor(heads, device=weights.device))
    if gates is not None:
        queries = numbered(site.sample, site.query, sizes)
        weights = weights * torch.where(queries < 0, 1, gates[site.layer].to(weights)[queries, site.head])
    return None if weights is site.weights else weights


def _kept(site: Site, change: Change, sizes: Sequence[int]) -> Tensor | None:
    """Pairs with padding are left as they are."""
    hidden = [nodes for nodes in (change.masked, change.removed) if nodes is not None]
    if not hidden and change.kept_pairs is None:
        return None
    keys = numbered(site.sample, site.key, sizes).numpy(force=True)
    kept = ~np.any(hidden, axis=0)[keys] if hidden else np.True_
    if change.kept_pairs is not None:
        rows, columns = np.broadcast_arrays(numbered(site.sample, site.query, sizes).numpy(force=True), keys)
        is_pair = change.kept_pairs[rows.ravel(), columns.ravel()].reshape(rows.shape) != 0
        kept = kept & (is_pair | (rows < 0))
    return torch.as_tensor(kept | (keys < 0), device=site.weights.device)
