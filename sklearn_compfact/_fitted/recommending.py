"""Picking from the catalogue: the best items, similar ones, and pairs to ask about."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.ids import Column, Place
from .._data.vocabulary import Vocabulary
from .._limits import MAX_QUESTIONS, MAX_ROWS, check_limit
from .._model.board_questions import board_questions
from .._model.model import Model
from .._model.questions import user_questions
from .._parameters import check_count, check_flag
from .._snapshot import flatten
from .base import Columns, ModelHolder


def _ranked(
    key: str, queries: Column, model: Model, items: np.ndarray, scores: np.ndarray
) -> Columns:
    columns = {
        key: queries.spread(queries.ids).repeat(items.shape[1]),
        "item": model.items.ids.take(items.ravel()),
        "score": scores.ravel(),
    }
    if -1 in items[:, -1:].ravel().tolist():
        return {name: column[items.ravel() >= 0] for name, column in columns.items()}
    return columns


class Recommending(ModelHolder):
    """Methods that return columns of items."""

    def recommend(
        self,
        users: Any,
        n: int = 10,
        *,
        exclude_seen: bool = True,
        exclude: Any = None,
        candidates: Any = None,
    ) -> Columns:
        """Each user's best items.

        Parameters
        ----------
        users : an id, or a sequence of ids
        n : int, default=10
            The most items for each user.
        exclude_seen : bool, default=True
            Leave out the items in the user's training rows, whether they won or lost. Sampled
            losers do not count as seen.
        exclude : ids, or a dict from user to ids, default=None
            Items to leave out, for everyone or for each user.
        candidates : ids, default=None
            Choose among these items only. Items not seen in training are never recommended.

        Returns
        -------
        columns : dict of ndarray
            ``user``, ``item`` and ``score`` (the utility), best first within each user.
        """
        now = self._snapshot()
        model, n = now.model, check_count("n", n, 1)
        if check_flag("exclude_seen", exclude_seen) and not model.catalogue.keep_seen:
            raise ValueError(
                "This model was fitted with keep_seen=False. Pass exclude_seen=False, and give "
                "the items to leave out in exclude."
            )
        personal = exclude if isinstance(exclude, Mapping) else None
        with self._threads():
            column, codes = now.users(flatten(users)[0], Place("users"))
            allowed = now.allowed(candidates, exclude if personal is None else None)
            n = min(n, len(allowed) if candidates is None else int(allowed.sum()))
            check_limit(n * len(codes), MAX_ROWS, "recommendations")
            banned = None if personal is None else now.banned(column, personal)
            return _ranked(
                "user", column, model, *model.best(codes, n, allowed, exclude_seen, banned)
            )

    def similar_items(self, items: Any, n: int = 10) -> Columns:
        """The items that the same users like: those whose factors have the highest cosine.

        A model of rank 0 knows no tastes, and gives the items with the closest shared scores.

        Parameters
        ----------
        items : an id, or a sequence of ids, seen in training
        n : int, default=10

        Returns
        -------
        columns : dict of ndarray
            ``query``, ``item`` and ``score`` (the cosine), best first within each query.
        """
        now = self._snapshot()
        model = now.model
        n = min(check_count("n", n, 1), len(model.items) - 1)
        with self._threads():
            column, codes = now.items(flatten(items)[0], Place("items"), known=True)
            check_limit(n * len(codes), MAX_ROWS, "similar items")
            return _ranked("query", column, model, *model.similar(codes, n))

    def suggest_pairs(self, user: Any, n: int = 1, *, candidates: Any = None) -> Columns:
        """The comparisons whose answers would teach most about one user, or about the leaderboard.

        Parameters
        ----------
        user : id or None
            A known user, or a newcomer. None asks for the pairs that would most narrow the widest
            intervals of the leaderboard, to be shown to anyone.
        n : int, default=1
            The number of pairs. They are distinct, and chosen to complement each other.
        candidates : ids, default=None
            Choose among these items only. One that was not seen in training is a new item.

        Returns
        -------
        columns : dict of ndarray
            ``user`` (if one was given), ``first``, ``second``, and the expected ``information``
            in nats.
        """
        now = self._snapshot()
        model, n = now.model, check_count("n", n, 1, MAX_QUESTIONS)
        if user is not None:
            column, code = now.users(flatten(user)[0], Place("user"))
            if len(code) != 1:
                raise ValueError(f"suggest_pairs takes one user, or None. Got {len(code)}.")
        ids, codes = model.items.ids, np.arange(len(model.items))
        if candidates is not None:
            ids = Vocabulary.of(now.items(flatten(candidates)[0], Place("candidates"))[0]).ids
            codes = model.items.find(ids)
        with self._threads():
            if len(ids) < 2:
                pairs, information = np.zeros((0, 2), np.intp), np.zeros(0)
            elif user is None:
                pairs, information = board_questions(model, n, codes)
            else:
                pairs, information = user_questions(model, code, n, codes)
        first, second = ids[pairs.T]
        users = {} if user is None else {"user": column.ids.repeat(len(pairs))}
        return {**users, "first": first, "second": second, "information": information}
