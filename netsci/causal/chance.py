"""Whether some chosen nodes have more effect than as many random ones."""

import numpy as np

_DRAWS, _FEWEST_DRAWS, _ENOUGH_SAMPLE_DRAWS = 19, 2, 100
_REGROUPINGS = 999


def random_draws(samples: int) -> int:
    """Each sample draws for itself, so many samples need few draws."""
    return int(np.clip(-(-_ENOUGH_SAMPLE_DRAWS // samples), _FEWEST_DRAWS, _DRAWS))


def p_value(effects: np.ndarray, rng: np.random.Generator) -> float:
    """The chance of so large an effect, if the chosen nodes were like any others.

    `effects` is (1 + draws, samples), the chosen nodes' first. Under that hypothesis the effects within a
    sample are exchangeable, so picking one for each sample at random gives the distribution of their total.
    That holds only if the draws may take the chosen nodes too. Draws from the other nodes alone are
    more like each other than like the chosen ones, which would then stand out too often.
    """
    totals, chosen = effects[1:, 0], effects[0].sum()
    if np.isnan(effects).any():  # as where a model gives NaN once a query has no key left
        return np.nan
    if effects.shape[1] > 1:
        picks = rng.integers(len(effects), size=(_REGROUPINGS, effects.shape[1]))
        totals = np.take_along_axis(effects, picks, axis=0).sum(axis=1)
    as_large = totals >= chosen - 1e-9 * abs(chosen)
    return (1 + np.count_nonzero(as_large)) / (1 + len(totals))
