"""A table as the pooled model reads it: pairs, choices, and what each vote counts for."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.answers import Choices, split_answers
from .._data.table import Table, read_table
from .._data.vocabulary import Vocabulary
from .._data.weights import Weighed
from .._engine.lazy import cached_property
from .._engine.threads import ThreadLimit
from .._fitted import FittedFactorization
from .._limits import check_limit
from .._parameters import LINKS, check_choice, check_flag, check_threads
from ._design import Design, Runs, runs_of

# The covariance of the scores is dense: 200 MB at this size, and cubic in time.
MAX_ITEMS = 5_000


class Options(NamedTuple):
    """What the pooled model reads of an estimator."""

    probit: bool
    position: bool
    personal: bool
    n_threads: int | None


def options_of(estimator: Any) -> Options:
    if not isinstance(estimator, FittedFactorization):
        raise ValueError(
            f"Expected one of this package's estimators. Got {type(estimator).__name__}. Of a "
            "search, pass best_estimator_; of a pipeline, its last step."
        )
    params = estimator.get_params(deep=False)
    return Options(
        probit=check_choice("link", params["link"], LINKS) == "probit",
        position=check_flag("fit_position_bias", params["fit_position_bias"]),
        personal=bool(np.any(np.asarray(params["n_components"], dtype=object) != 0)),
        n_threads=check_threads(params["n_threads"]),
    )


@dataclass(frozen=True)
class Votes:
    """The rows of the model: plain pairs, and then the rows of choices, winner first.

    A vote is a row of the table, or all the rows of an answer. A row's weight in the likelihood is
    ``count * factor``: a count stands for separate votes, and a factor only weighs them.
    """

    table: Table
    kept: np.ndarray | slice  # the rows of X that `table` holds
    n_given: int  # the number of rows of X
    covariates: tuple[str, ...]
    design: Design
    outcome: np.ndarray
    count: np.ndarray
    factor: np.ndarray | None
    choice_start: np.ndarray  # (n_choices + 1,): where each choice's rows begin
    share: np.ndarray  # for each row of a choice
    vote: np.ndarray | slice  # for each row, its vote
    vote_row: np.ndarray | slice  # for each vote, a row of `table`
    vote_count: np.ndarray
    n_people: np.ndarray  # for each user, how many people the user stands for
    person_weight: np.ndarray  # for each user, the weight of all those people
    shown: Design  # rows that show each item of each vote once
    shown_vote: np.ndarray | slice  # and the vote of each
    given: np.ndarray  # for each row, its weight as it was given, times `n_people`
    n_votes: np.ndarray  # for each item, that weight of the votes that show it

    @property
    def n_pairs(self) -> int:
        return int(self.choice_start[0])

    @cached_property
    def user(self) -> np.ndarray:
        return self.table.user[self.vote_row][self.vote]

    @cached_property
    def weight(self) -> np.ndarray:
        return self.count if self.factor is None else self.count * self.factor

    @cached_property
    def by_user(self) -> Runs:
        return runs_of(self.user, len(self.n_people))

    def counted(self) -> "Votes":
        """Independent votes with equal rows merged, where that leaves far fewer of them."""
        table, design, n = self.table, self.design, self.design.n_items
        plain = table.answer is None and not table.covariates and self.factor is None
        if not (plain and 6 * n * n < len(table) and _whole(halves := 2 * self.outcome)):
            return self
        key = 3 * (design.first * n + design.second) + halves.astype(np.uint32)
        count, row = np.bincount(key, self.count), np.empty(3 * n * n, np.intp)
        row[key] = np.arange(len(key))
        rows, count = row[np.flatnonzero(count)], count[count > 0]
        return replace(
            self,
            table=replace(table.take(rows), weight=count),
            design=design.take(rows),
            outcome=self.outcome[rows],
            count=count,
            vote_count=count,
            choice_start=np.array([len(rows)]),
        )

    def require_both_sides(self) -> None:
        if (side := self.only_side()) is not None:
            raise ValueError(
                f"fit_position_bias=True, but the {side} item won every decided row. Pass the "
                "items in the order shown, with the outcome in y."
            )

    def only_side(self) -> str | None:
        """The side that won every decided row, as in a table that lists winners first."""
        outcome = np.ones(1) if self.table.outcome is None else self.table.outcome
        first, second = outcome.max() > 0.5, outcome.min() < 0.5
        return None if first == second else "first" if first else "second"


def _design(first: np.ndarray, second: np.ndarray, delta: np.ndarray | None, n: int) -> Design:
    codes = (np.require(side, np.int32, ["C", "W"]).view(np.uint32) for side in (first, second))
    delta = np.empty((len(first), 0)) if delta is None else delta
    return Design(next(codes), next(codes), np.require(delta, np.float64, ["C", "W"]), n)


def _numbers(values: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.ones(n_rows) if values is None else np.require(values, np.float64, ["C", "W"])


class _Rows(NamedTuple):
    design: Design
    outcome: np.ndarray
    weight: np.ndarray
    side: np.ndarray | float  # 1 if the row's first item was shown first, and otherwise -1
    owner: np.ndarray  # the `user` of the table that it came from


def _rows(pairs: Table, choices: Choices | None) -> _Rows:
    design = _design(pairs.first, pairs.second, pairs.delta, len(pairs.items))
    outcome, weight = (_numbers(part, len(pairs)) for part in (pairs.outcome, pairs.weight))
    if choices is None:
        return _Rows(design, outcome, weight, 1.0, pairs.user)
    size = np.diff(choices.start)
    chosen = _design(choices.winner, choices.loser, choices.delta, design.n_items)
    first, second, delta = map(np.concatenate, zip(design[:3], chosen[:3], strict=True))
    return _Rows(
        Design(first, second, delta, design.n_items),
        np.append(outcome, np.ones(len(choices.share))),
        np.append(weight, choices.weight.repeat(size)),
        np.append(np.ones(len(pairs)), choices.sign),
        np.append(pairs.user, choices.user.repeat(size)),
    )


def _number_answers(user: np.ndarray, answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each answer, and each row's answer."""
    key = user.astype(np.int64) * len(user) + np.unique(answer, return_inverse=True)[1]
    _, first_row, number = np.unique(key, return_index=True, return_inverse=True)
    return first_row, number.astype(np.int32)


def _shown(design: Design, vote: np.ndarray | slice) -> tuple[Design, np.ndarray | slice]:
    """Rows that show each item of each vote once, and the votes of these rows."""
    if isinstance(vote, slice):
        return design, vote
    cells = np.unique(vote.astype(np.int64) * design.n_items + np.stack(design[:2]))
    vote, item = np.divmod(cells, design.n_items)
    return _design(item, item, None, design.n_items), vote


def heaviest(values: np.ndarray, vote: np.ndarray | slice) -> np.ndarray:
    """For each vote, the greatest value among its rows."""
    if isinstance(vote, slice):
        return values
    most = np.zeros(vote.max() + 1)
    np.maximum.at(most, vote, values)
    return most


def _whole(values: np.ndarray) -> bool:
    return bool((np.rint(values) == values).all())


def as_counts(values: np.ndarray) -> np.ndarray:
    """Integers, unless some are fractions or too large."""
    return values.astype(np.int64) if _whole(values) and values.max() < 2**62 else values


def read_votes(X: Any, y: Any, sample_weight: Any, options: Options) -> Votes:
    with ThreadLimit(options.n_threads):
        given = read_table(X, y, sample_weight)
    useful = given.has_evidence()
    if not useful.any():
        raise ValueError(
            "X holds no evidence: every row has a weight of zero or compares an item with itself."
        )
    kept: np.ndarray | slice = slice(None) if useful.all() else np.flatnonzero(useful)
    table = given if isinstance(kept, slice) else given.evidence()
    check_limit(len(table.items), MAX_ITEMS, "items on one board")
    weighed = Weighed.of(table)

    vote: np.ndarray | slice = slice(None)
    vote_row, choices = vote, None
    if table.answer is None:
        rows = _rows(table, None)
    else:
        # With a user for each answer, the pairs and choices say which answer they came from.
        vote_row, number = _number_answers(table.user, table.answer)
        answers = replace(table, user=number, users=Vocabulary(np.arange(len(vote_row))))
        pairs, choices = split_answers(replace(answers, number=np.flatnonzero(useful)))
        rows = _rows(pairs, choices)
        met, vote = np.unique(rows.owner, return_inverse=True)
        vote_row = vote_row[met]
    if choices is not None and options.probit:
        raise ValueError(
            'X holds choices among three or more offers, which need link="logistic". Got "probit".'
        )

    design, covariates, user = rows.design, table.covariates, table.user[vote_row]
    if options.position:
        side = np.broadcast_to(rows.side, len(rows.outcome))
        design = design._replace(delta=np.column_stack([design.delta, side]))
        covariates = (*covariates, "position")

    count, factor = np.ones(len(rows.weight)), None
    person_weight = weighed.people(totals := weighed.totals())
    if table.weight is not None and (table.weight != 1).any():
        count = np.maximum(rows.weight, 1) ** weighed.sums.counted
        factor = rows.weight / count * (totals[0] / totals[1])
        factor = None if (factor == 1).all() else factor
    given_weight = rows.weight
    if table.user_count is not None:
        count, given_weight = (
            part * weighed.n_people[user][vote] for part in (count, given_weight)
        )
    shown, shown_vote = _shown(design, vote)

    return Votes(
        table=table,
        kept=kept,
        n_given=len(given),
        covariates=covariates,
        design=design,
        outcome=rows.outcome,
        count=count,
        factor=factor,
        choice_start=(
            np.array([len(count)])
            if choices is None
            else choices.start + len(count) - choices.start[-1]
        ),
        share=np.empty(0) if choices is None else choices.share,
        vote=vote,
        vote_row=vote_row,
        vote_count=heaviest(count, vote),
        given=given_weight,
        n_people=weighed.n_people,
        person_weight=person_weight,
        shown=shown,
        shown_vote=shown_vote,
        n_votes=shown.item_totals(heaviest(given_weight, vote)[shown_vote]),
    )
