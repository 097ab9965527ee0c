"""Who won each vote, from labels, ids, numbers, scores or one-hot columns."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from .._tables.ids import read_ids
from .._tables.table import Table
from .._tables.values import as_text, is_blank, listed, plain, refuse_first
from .._typing import Name

_SIDES: dict[Any, float] = {
    **dict.fromkeys(("left", "first", "a", "modela"), 1.0),
    **dict.fromkeys(("right", "second", "b", "modelb"), 0.0),
    **dict.fromkeys(("tie", "draw", "equal", "both", "neither", "bothgood", "bothbad"), 0.5),
    **dict.fromkeys(("tie(bothbad)", "tie(bothgood)"), 0.5),
}
_BOOLEANS = {"true": Decimal(1), "false": Decimal(0)}


def _key(label: object) -> str | Decimal:
    """What a label is matched by: its value if it is a number, and otherwise its plain text."""
    text = as_text(label)
    with suppress(InvalidOperation):
        if (number := Decimal(text.replace("\N{MINUS SIGN}", "-"))).is_finite():
            return number
    return _BOOLEANS.get(text := plain(text), text)


def _given_labels(labels: Mapping[Any, Any]) -> dict[Any, float]:
    spelled: dict[Any, Any] = {}
    for label, outcome in labels.items():
        if not (isinstance(outcome, Real) and 0 <= float(outcome) <= 1):
            raise ValueError(
                f"labels: the outcome of {label!r} must be in [0, 1]. Got {outcome!r}."
            )
        if labels[other := spelled.setdefault(_key(label), label)] != outcome:
            raise ValueError(
                f"labels: {other!r} and {label!r} read as one label, but have different outcomes. "
                "Letter case, spaces and the spelling of a number do not count."
            )
    return {key: float(labels[label]) for key, label in spelled.items()}


def _distinct_winners(table: Table, name: Name) -> tuple[list[str], np.ndarray]:
    """The distinct winners as text, and each row's position among them."""
    values, place = table.values(name), table.place(name)
    try:
        ids, codes, _ = read_ids(values, place)
        return list(map(as_text, ids.tolist())), codes
    except TypeError, ValueError:  # Ids may be mixed with "tie", and labels need not be ids.
        known: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(known.__getitem__, listed(values)), np.intp, table.n_rows)
    except TypeError:
        raise TypeError(f"The cells of {place.name} must be ids, labels or numbers.") from None
    blank = np.array(list(map(is_blank, known)))[codes]
    refuse_first(blank, place, lambda _: 'the winner is blank. Fill it, or pass blanks="skip".')
    return list(map(as_text, known)), codes


def _share(key: str | Decimal) -> float:
    return float(key) if isinstance(key, Decimal) and 0 <= key <= 1 else np.nan


def _are_numbered(columns: tuple[Name, Name]) -> bool:
    """Whether the sides' names differ only in a 0 and a 1, as "response_0" and "response_1" do."""
    first, second = (re.split(r"(\d+)", plain(name)) for name in columns)
    differing = [pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]]
    return [(_key(one), _key(other)) for one, other in differing] == [(0, 1)]


def read_winners(
    table: Table,
    name: Name,
    columns: tuple[Name, Name],
    items: np.ndarray,
    sides: list[np.ndarray],
    labels: Mapping[Any, float],
) -> np.ndarray:
    """`y` from one column. `columns` names the two sides, whose codes in `items` are `sides`."""
    given, place = _given_labels(labels), table.place(name)
    winners, codes = _distinct_winners(table, name)
    keys, named = list(map(_key, winners)), dict(zip(map(_key, columns), (1.0, 0.0), strict=True))
    known = _SIDES | (named if len(named) == 2 else {}) | given
    by_side = np.array([known.get(key, np.nan) for key in keys])[codes]
    stated = np.array([key in given for key in keys])[codes]
    positions = {as_text(item): code for code, item in enumerate(items.tolist())}
    winner = np.array([positions.get(text, -1) for text in winners])[codes]
    by_id = np.where(winner == sides[0], 1.0, np.where(winner == sides[1], 0.0, np.nan))
    by_id[stated] = by_side[stated]
    no_id, no_side, tied = np.isnan(by_id), np.isnan(by_side), by_side == 0.5

    # Items may be called "a", "left" or 1 too. A reading that fits the whole column settles it.
    if (~no_id | tied).all():
        return np.where(no_id, 0.5, by_id)
    unclear = np.array([key in (0, 1) and key not in given for key in keys])
    if unclear.any() and _are_numbered(columns):
        row = unclear[codes].argmax()
        raise ValueError(
            f"{place.at(row)}: beside the columns {columns[0]!r} and {columns[1]!r}, "
            f"{winners[codes[row]]!r} can mean either side. If it is the winner's "
            "number, pass labels={0: 1, 1: 0}. If 1 means that the first side won, pass "
            "labels={1: 1, 0: 0}."
        )
    if not no_side.any():
        return by_side
    # Once a number has a stated meaning, the others are on that scale and not on that of y.
    if not any(isinstance(key, Decimal) for key in given):
        by_number = np.where(stated | tied, by_side, np.array(list(map(_share, keys)))[codes])
        if not np.isnan(by_number).any():
            return by_number
    if (unknown := no_id & no_side).any():
        texts = sorted({winners[code] for code in np.unique(codes[unknown])})
        raise ValueError(
            f"{place.at(unknown.argmax())}: {winners[codes[unknown.argmax()]]!r} is "
            f"neither a side nor one of the row's two items. Unknown labels: {texts!r:.300}. "
            'Say what they mean with labels={"label": outcome}.'
        )
    if (clash := ~no_id & ~no_side & (by_id != by_side)).any():
        raise ValueError(
            f"{place.at(clash.argmax())}: {winners[codes[clash.argmax()]]!r} names "
            "both a side and the item on the other side. Use only sides or only ids."
        )
    return np.where(no_side, by_id, by_side)


def read_scores(table: Table, first: Name, second: Name) -> np.ndarray:
    return (1 + np.sign(table.numbers(first) - table.numbers(second))) / 2


def read_one_hot(table: Table, names: Sequence[Name]) -> np.ndarray:
    """`y` from a column for the first side, one for the second, and any more for ties."""
    words = {word for name in names[:2] for word in re.findall("[a-z]+", str(name).lower())}
    if len(names) < 2 or words & {"tie", "draw"}:
        raise ValueError(
            "winner must list the first side's column, then the second's, then any for ties. "
            f"Got {names!r:.200}."
        )
    marks = [table.marks(name) for name in names]
    if (bad := (total := np.sum(marks, axis=0)) != 1).any():
        place = table.place(names[0])._replace(name=f"columns {list(names)}")
        raise ValueError(
            f"{place.at(bad.argmax())}: {total[bad][0]:g} of them hold a 1, where one must. "
            "Name the columns for ties too, or pass two columns that may be equal as scores."
        )
    return (1 + marks[0] - marks[1]) / 2
