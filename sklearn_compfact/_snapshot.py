"""The model as it stood when a call began, and the reading of that call's ids into its codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ._data.ids import Column, Place
from ._data.schema import Schema
from ._data.table import read_delta, read_flags, require_rows, split_columns
from ._limits import MAX_ROWS, check_limit
from ._model.model import Model


def flatten(ids: Any) -> tuple[Any, tuple[int, ...]]:
    """One id or an array of them, as a column and a shape."""
    if isinstance(ids, str | int | np.generic):
        return [ids.item() if isinstance(ids, np.integer) else ids], ()
    if hasattr(ids, "to_numpy") and len(getattr(ids, "shape", ())) == 1:
        return ids, ids.shape
    if isinstance(ids, set | frozenset | range | Mapping) or hasattr(ids, "isdisjoint"):
        ids = list(ids)
    if isinstance(ids, list | tuple) and not (
        ids and isinstance(ids[0], list | tuple | np.ndarray)
    ):
        return list(ids), (len(ids),)
    array = np.asanyarray(ids, dtype=None if hasattr(ids, "__array__") else object)
    return array.reshape(-1), array.shape


def _broadcast(*given: tuple[np.ndarray, tuple[int, ...]]) -> tuple[list[np.ndarray], Any]:
    codes, shapes = zip(*given, strict=True)
    if len(set(shapes)) == 1:
        return list(codes), shapes[0]
    shape = np.broadcast_shapes(*shapes)
    check_limit(int(np.prod(shape, dtype=object)), MAX_ROWS, "predictions")
    return [np.broadcast_to(flat.reshape(own), shape).flatten() for flat, own in given], shape


class Rows(NamedTuple):
    """The rows of an ``X`` to predict, in a model's codes."""

    user: np.ndarray
    first: np.ndarray
    second: np.ndarray
    delta: np.ndarray | None
    sampled: np.ndarray | None


class Snapshot(NamedTuple):
    """Codes hold for one model only, and another thread may replace the estimator's at any time."""

    model: Model
    schema: Schema
    refuses_unknown: bool

    def refuse_unknown(self, column: Column, codes: np.ndarray, always: bool = False) -> None:
        if (always or self.refuses_unknown) and (codes < 0).any():
            row = (codes < 0).argmax()
            value = column.spread(column.ids).item(row)
            why = "" if always else ', and handle_unknown is "error"'
            raise ValueError(f"{column.place.at(row)}: {value!r} was not seen in training{why}.")

    def users(self, values: Any, place: Place) -> tuple[Column, np.ndarray]:
        column = self.model.first_users.read(values, place)
        codes = self.model.user_codes(column)
        self.refuse_unknown(column, codes)
        return column, codes

    def items(self, values: Any, place: Place, known: bool = False) -> tuple[Column, np.ndarray]:
        column = self.model.items.read(values, place)
        codes = self.model.items.encode(column)
        self.refuse_unknown(column, codes, known)
        return column, codes

    def rows(self, X: Any) -> Rows:
        user, first, second, *further = split_columns(X, further=True)
        require_rows(len(user[0]))
        self.schema.require(schema := Schema.of(X))
        delta = read_delta(schema, further)
        named = dict(zip(schema.names[3:], further, strict=True))
        sampled = read_flags(*named["sampled"]) if "sampled" in named else None
        codes = self.users(*user)[1], self.items(*first)[1], self.items(*second)[1]
        return Rows(*codes, delta, sampled)

    def together(self, **named: Any) -> tuple[list[np.ndarray], Any]:
        """Encode users and then items, and broadcast them against each other."""
        given: list[Any] = []
        for name, ids in named.items():
            values, shape = flatten(ids)
            given.append(((self.items if given else self.users)(values, Place(name))[1], shape))
        return _broadcast(*given)

    def allowed(self, candidates: Any, exclude: Any = None) -> np.ndarray:
        """A mask over the items."""
        items = self.model.items
        if candidates is None and exclude is None:
            return self.model.catalogue.everything
        allowed = np.full(len(items) + 1, candidates is None)  # The last entry takes the code -1.
        if candidates is not None:
            allowed[self.items(flatten(candidates)[0], Place("candidates"))[1]] = True
        if exclude is not None:
            allowed[items.encode(items.read(flatten(exclude)[0], Place("exclude")))] = False
        return allowed[:-1]

    def banned(self, users: Column, exclude: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The (position of the user, item code) pairs of a dict of exclusions."""
        self.model.first_users.read(list(exclude), Place("the keys of exclude"))
        lists = [
            list(flatten(exclude.get(user, ()))[0]) for user in users.spread(users.ids).tolist()
        ]
        items = self.model.items
        codes = items.encode(
            items.read([item for part in lists for item in part], Place("exclude"))
        )
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        return rows[codes >= 0], codes[codes >= 0]
