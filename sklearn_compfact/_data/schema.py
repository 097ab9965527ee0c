"""The names of the columns of ``X``, and what a later ``X`` must share with the fit's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw

DELTA = "delta_"
# These say how the rows came about, which a prediction does not need to know.
_OPTIONAL = ("answer", "sampled", "user_count")


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") or nw.dependencies.is_into_dataframe(X)


def names_of(X: Any) -> Sequence[Any]:
    """The column names of a frame or a structured array. Other tables have none."""
    if isinstance(X, list | tuple):
        return getattr(getattr(X[0], "dtype", None), "names", None) or () if X else ()
    if not is_frame(X):
        return getattr(getattr(X, "dtype", None), "names", None) or ()
    return list(getattr(X, "columns", ()) if hasattr(X, "iloc") else nw.from_native(X).columns)


def check_further(names: Sequence[Any]) -> None:
    """Refuse a column after the third that has no meaning, such as an outcome or a date."""
    further = list(names[3:])
    for name in further:
        if not (isinstance(name, str) and (name in _OPTIONAL or name.startswith(DELTA))) or (
            name == DELTA
        ):
            raise ValueError(
                f"X has the column {name!r}. After its 3 columns (user, first item, second item), "
                f"it may have only 'answer', 'sampled', 'user_count' and '{DELTA}<name>'. "
                "Outcomes go in y."
            )
        if further.count(name) > 1:
            raise ValueError(f"X has more than one column named {name!r}.")


class Schema(NamedTuple):
    """A table's column names, with None for a name that is not text."""

    names: tuple[str | None, ...] = ()
    # Whether these are a frame's names, which the user chose. A converter names its own fields.
    framed: bool = False

    @classmethod
    def of(cls, X: Any) -> "Schema":
        names = tuple(str(name) if isinstance(name, str) else None for name in names_of(X))
        return cls(names, bool(names) and None not in names and is_frame(X))

    @property
    def covariates(self) -> tuple[str, ...]:
        further = filter(None, self.names[3:])
        return tuple(name.removeprefix(DELTA) for name in further if name.startswith(DELTA))

    def require(self, later: "Schema") -> None:
        """Refuse a table whose columns are not those of this one."""
        if later == self:
            return
        old, new = self.names[:3], later.names[:3]
        moved = any(
            name is not None and name != was and name in old
            for was, name in zip(old, new, strict=False)
        )
        if moved or (self.framed and later.framed and old != new):
            raise ValueError(
                "The feature names should match those that were passed during fit, in the same "
                f"order. X began with the columns {list(old)} then, and with {list(new)} now."
            )
        if later.covariates != self.covariates:
            was, now = ([DELTA + name for name in side.covariates] for side in (self, later))
            raise ValueError(
                f"X must have the covariates that it had at fit, in the same order: {was}. "
                f"It has {now}."
            )
