"""Numbers as text for people. Each is rounded once, from its exact value."""

from typing import Any

from .. import lazy_pandas as pd


def number(value: Any) -> str:
    """Three decimals, or two significant digits for what is smaller than that shows.

    >>> [number(value) for value in (12, 0.38368, 0.00399, 2.6e-7, 130.78, -1e-17, None)]
    ['12', '0.384', '0.0040', '2.6e-07', '130.8', '0', '-']
    """
    if value is None or (value != value if isinstance(value, int | float | str) else pd.isna(value)):
        return "-"
    if not isinstance(value, float):
        return str(value)
    size = abs(value)
    if size < 1e-12:
        return "0"
    if size < 0.001:
        return f"{value:.1e}"
    if size < 0.01:
        return f"{value:.4f}"
    return f"{value:.3f}" if size < 10 else f"{value:.1f}"


def signed(value: float) -> str:
    """
    >>> [signed(value) for value in (0.38368, -0.004, 0.0)]
    ['+0.384', '-0.0040', '0']
    """
    return f"+{number(value)}" if value >= 1e-12 else number(value)


def percent(share: float) -> str:
    """A half is rounded up, as the page's scripts do.

    >>> [percent(share) for share in (0.5, 0.0123, 0.00037, 1e-9, 0, 0.9991, 1.072, 1 / 16)]
    ['50%', '1.2%', '0.037%', 'under 0.001%', '0%', '99.9%', '107%', '6.3%']
    """
    if 0 < share < 1e-5:
        return "under 0.001%"
    if share >= 0.9995:
        return f"{share:.0%}"
    past_tie = 100 * float(share) * (1 + 1e-15)
    return f"{share:.1%}" if share >= 0.995 else f"{float(f'{past_tie:z.2g}'):g}%"
