"""The knock-outs, as functions on the sites of any model."""

import numpy as np
import torch

from attngraph_store.records.reruns import Change

from ..sites import Intervention, Site
from .batch import Taps


def to_prior(site: Site, change: Change) -> Site:
    return site.without_content() if change.prior else site


def mask_keys(site: Site, change: Change) -> Site:
    hidden = [nodes for nodes in (change.masked, change.removed) if nodes is not None]
    if not hidden and change.kept_pairs is None:
        return site
    return site.only(~np.any(hidden, axis=0) if hidden else None, change.kept_pairs)


def silence_heads(site: Site, change: Change) -> Site:
    is_on = [(site.layer, head) not in change.silenced for head in range(site.heads.stop)]
    return site if all(is_on) else site.scaled(torch.tensor(is_on, device="cpu"))


def knocked_out(change: Change, taps: Taps) -> Intervention:
    """All that `change` asks for, and then what the `taps` do to a site."""

    def intervention(site: Site) -> Site:
        site = silence_heads(mask_keys(to_prior(site, change), change), change)
        site = site if taps.gates is None else site.scaled(taps.gates[site.layer])
        return site if taps.sites is None else taps.sites(site)

    return intervention
