"""Bringing the shards' users to the driver, which holds only one shard's beside the whole."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._data.comparisons import starts_of
from .._data.vocabulary import Vocabulary
from .._model.users import Cells, History, People, Ragged, Triangle, Users


class Outline(NamedTuple):
    """What the driver must know of a shard's users to make room for them."""

    ids: np.ndarray
    shapes: list[tuple[int, ...]]
    dtypes: list[np.dtype]


def _arrays(users: Users) -> Iterator[np.ndarray]:
    yield from users.people
    for ragged in (users.cells, users.history, users.covariance):
        yield np.diff(ragged.start)
        yield from ragged.columns


def outline(users: Users) -> Outline:
    arrays = list(_arrays(users))
    return Outline(users.vocabulary.ids, [a.shape for a in arrays], [a.dtype for a in arrays])


def contents(users: Users) -> list[np.ndarray | None]:
    """Arrays of zeros are not sent. Left unwritten, they take no memory on the driver either."""
    return [array if array.any() else None for array in _arrays(users)]


def assembled(outlines: list[Outline], parts: Iterable[list[np.ndarray | None]]) -> Users:
    """The users of all shards, which hold ascending ranges of ids."""
    shapes = list(zip(*(part.shapes for part in outlines), strict=True))
    starts = [starts_of(np.array([shape[0] for shape in each])) for each in shapes]
    wholes = [
        np.zeros((start[-1], *each[0][1:]), dtype)
        for start, each, dtype in zip(starts, shapes, outlines[0].dtypes, strict=True)
    ]
    for k, part in enumerate(parts):
        for whole, start, array in zip(wholes, starts, part, strict=True):
            if array is not None:
                whole[start[k] : start[k + 1]] = array
        part.clear()  # Frees it before the next one comes.
    arrays = iter(wholes)
    people = People(*(next(arrays) for _ in People._fields))
    ragged: list[Ragged] = [
        Ragged(starts_of(next(arrays)), kind(*(next(arrays) for _ in kind._fields)))
        for kind in (Cells, History, Triangle)
    ]
    return Users(Vocabulary.union(*(part.ids for part in outlines)), people, *ragged)
