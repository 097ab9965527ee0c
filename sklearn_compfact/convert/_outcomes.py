"""Votes on two items."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.ids import is_blank, read_ids
from .._data.table import read_numbers
from .._limits import MAX_WEIGHT
from ._result import Pairs, finish, stack_ids
from ._source import Source, encode, listed, plain

_SIDES = {
    **dict.fromkeys(("left", "first", "a", "modela"), 1.0),
    **dict.fromkeys(("right", "second", "b", "modelb"), 0.0),
    **dict.fromkeys(("tie", "draw", "equal", "both", "neither", "bothgood", "bothbad"), 0.5),
    **dict.fromkeys(("tie(bothbad)", "tie(bothgood)"), 0.5),
}


def _text(value: Any) -> str:
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value).strip()


def _read_winners(source: Source, name: Any) -> tuple[list[str], np.ndarray]:
    """The distinct winners as text, and each row's position among them."""
    values, place = source.values(name), source.place(name)
    try:
        column = read_ids(values, place)
    except (TypeError, ValueError):  # Ids may be mixed with "tie", and labels need not be ids.
        values = listed(values)
        if (
            row := next((k for k, value in enumerate(values) if is_blank(value)), None)
        ) is not None:
            raise ValueError(
                f'{place.at(row)}: the winner is blank. Fill it, or pass blanks="skip".'
            ) from None
        column = read_ids(list(map(_text, values)), place)
    return list(map(_text, column.ids.tolist())), column.codes


def _outcomes(
    source: Source, name: Any, items: np.ndarray, sides: list[np.ndarray], labels: dict[str, float]
) -> np.ndarray:
    winners, codes = _read_winners(source, name)
    positions = {_text(item): code for code, item in enumerate(items.tolist())}
    winner = np.array([positions.get(text, -1) for text in winners])[codes]
    by_id = np.where(winner == sides[0], 1.0, np.where(winner == sides[1], 0.0, np.nan))
    by_side = np.array([labels.get(plain(text), np.nan) for text in winners])[codes]
    no_id, no_side = np.isnan(by_id), np.isnan(by_side)
    if (unknown := no_id & no_side).any():
        texts = sorted({winners[code] for code in np.unique(codes[unknown])})
        raise ValueError(
            f"{source.place(name).at(unknown.argmax())}: {winners[codes[unknown.argmax()]]!r} is "
            f"neither a side nor one of the row's two items. Unknown labels: {texts!r:.300}. "
            'Say what they mean with labels={"label": outcome}.'
        )
    # Items may be called "a" or "left" too. A reading that fits the whole column settles it.
    if (~no_id | (by_side == 0.5)).all():
        return np.where(no_id, 0.5, by_id)
    if no_side.any() and (clash := ~no_id & ~no_side & (by_id != by_side)).any():
        raise ValueError(
            f"{source.place(name).at(clash.argmax())}: {winners[codes[clash.argmax()]]!r} names "
            "both a side and the item on the other side. Use only sides or only ids."
        )
    return np.where(no_side, by_id, by_side)


def from_outcomes(
    data: Any,
    user: Any = "user",
    first: Any = "first",
    second: Any = "second",
    winner: Any = "winner",
    *,
    weight: Any = None,
    group: Any = None,
    labels: Mapping[Any, float] | None = None,
    blanks: str = "error",
    binary: bool = False,
    swap: bool = True,
    random_state: Any = None,
) -> Pairs:
    """Read votes, one a row. The two items keep their sides, so a position bias can be fitted.

    Parameters
    ----------
    data : frame or dict of columns
    user, first, second : column names
        `user` may be None if voters are not known.
    winner : column name
        The winning item's id, or a side, whose letter case and spaces do not matter. The first
        side is ``left``, ``first``, ``a``, ``model_a`` or the name of its column, and the second
        likewise. A tie is ``tie``, ``tie (bothbad)``, ``draw``, ``equal``, ``both``, ``neither``,
        ``both_good`` or ``both_bad``. Anything else is an error that lists it.
    weight : column name, default=None
        How many times each vote counts.
    group : column name, default=None
        Votes to hold out together, such as those on one prompt. By default each stands alone.
    labels : dict, default=None
        More side labels, each with its outcome in [0, 1].
    blanks : {"error", "skip"}, default="error"
        Whether a blank cell is an error, or its row is left out with a warning.
    binary : bool, default=False
        Give the form that scikit-learn's string scorers need: `y` is 0 or 1, a tie is two
        half-weight rows of one group, and sides are swapped at random.
    swap : bool, default=True
        False keeps the sides in the binary form, as fitting a position bias requires.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    Pairs

    Examples
    --------
    >>> votes = dict(user=[7, 7], first=["x", "y"], second=["y", "z"], winner=["Left", "tie"])
    >>> from_outcomes(votes).y
    array([1. , 0.5])
    """
    source = Source(data)
    source.skip_blanks(blanks, user, first, second, winner, weight, group)
    users, (user_codes,) = encode(source.ids(user))
    items, sides = encode(source.ids(first), source.ids(second))
    known = {**_SIDES, plain(first): 1.0, plain(second): 0.0}
    for label, outcome in (labels or {}).items():
        if not (isinstance(outcome, int | float) and 0 <= outcome <= 1):
            raise ValueError(
                f"labels: the outcome of {label!r} must be in [0, 1]. Got {outcome!r}."
            )
        known[plain(_text(label))] = float(outcome)
    y = _outcomes(source, winner, items, sides, known)
    weights = np.ones(len(y))
    if weight is not None:
        place, what = source.place(weight), f"a weight from 0 to {MAX_WEIGHT:g}"
        weights = read_numbers(source.numbers(weight), len(y), place, MAX_WEIGHT, what).copy()
    groups = (
        np.arange(len(y)) if group is None else encode(source.ids(group))[1][0].astype(np.int64)
    )
    X = stack_ids((users, user_codes), (items, sides[0]), (items, sides[1]))
    return finish(Pairs(X, y, weights, groups), binary, random_state, swap)
