"""Room for atoms that a layout put on each other, as it does with hydrogens in crowded rings."""

import numpy as np

LEAST_DISTANCE = 0.7  # bonds; an atom is drawn 0.6 wide
_TURNS, _MOST_PUSHES = np.linspace(0, 2 * np.pi, 36, endpoint=False), 200
_ENDS = np.vstack([length * np.column_stack([np.cos(_TURNS), np.sin(_TURNS)]) for length in (1, 0.8)])


def uncrowded(places: np.ndarray, bonds: np.ndarray) -> np.ndarray:
    """In units of a bond. Atoms that have room stay where they are."""
    lengths = np.hypot(*(places[bonds[:, 0]] - places[bonds[:, 1]]).T)
    places = places / (np.median(lengths[lengths > 0]) if lengths.any() else 1)
    _turn_ends(places, bonds)
    _push_apart(places)
    return places


def _turn_ends(places: np.ndarray, bonds: np.ndarray) -> None:
    """A crowded atom that has one bond swings about it, to where there is most room."""
    from scipy.spatial import KDTree

    degrees = np.bincount(bonds.ravel(), minlength=len(places))
    crowded = np.unique(KDTree(places).query_pairs(LEAST_DISTANCE, output_type="ndarray"))
    for end, anchor in np.vstack([bonds, bonds[:, ::-1]]):
        if degrees[end] == 1 and end in crowded:
            candidates = np.vstack([places[end], places[anchor] + _ENDS])
            room, _ = KDTree(np.delete(places, end, axis=0)).query(candidates)
            if room[0] < LEAST_DISTANCE:
                places[end] = candidates[room.argmax()]


def _push_apart(places: np.ndarray) -> None:
    from scipy.spatial import KDTree

    for _ in range(_MOST_PUSHES):
        pairs = KDTree(places).query_pairs(LEAST_DISTANCE - 0.01, output_type="ndarray")
        if not len(pairs):
            return
        for one, other in pairs:
            apart = places[one] - places[other]
            distance = np.hypot(*apart)
            direction = apart / distance if distance else _ENDS[one % len(_TURNS)]
            push = direction * max(0, LEAST_DISTANCE - distance) / 2
            places[one] += push
            places[other] -= push
