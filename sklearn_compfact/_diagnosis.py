"""What a data set can support, before any fit."""

from dataclasses import dataclass
from math import ceil, log10
from typing import Any

import numpy as np

from ._limits import MAX_RANK
from ._observations.connection import group_sizes, item_groups
from ._observations.reading import read_rows
from ._observations.rows import require_evidence
from ._typing import TableLike
from ._validation import check_count, check_size

# Noiseless experiments recover the truth from about this many rows for each free parameter.
_ROWS_PER_PARAMETER = 2


def practical_sample_size(
    n_users: int, n_items: int, rank: int, *, mu: float = 1.01, kappa: float = 1.1, c0: float = 0.25
) -> int:
    """The rows that the paper's experiments use: ``c0 (mu r kappa)^2 n log10(n / 0.05)``.

    Parameters
    ----------
    n_users, n_items, rank : int
    mu, kappa : float, default=1.01 and 1.1
        The truth's `incoherence` and `condition_number`.
    c0 : float, default=0.25

    Examples
    --------
    >>> practical_sample_size(200, 300, 3)
    5555
    """
    n = check_count("n_users", n_users, 1) + check_count("n_items", n_items, 2)
    difficulty = check_size("mu", mu) * check_count("rank", rank, 0) * check_size("kappa", kappa)
    return ceil(check_size("c0", c0) * difficulty**2 * n * log10(n / 0.05))


def _some(values: list[Any]) -> str:
    return ", ".join(map(repr, values[:5])) + (", ..." if len(values) > 5 else "")


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """The result of `diagnose`. Print it for a report.

    Attributes
    ----------
    rank, n_rows, n_users, n_items : int
    group_sizes : list of int
        The sizes of the groups of items that comparisons connect, largest first.
    thin_users, thin_items : ndarray
        The ids with fewer comparisons than `rank`, too few to determine their own factors.
    rows_per_parameter : float
        Rows over ``r (n_users + n_items - 1 - r)``, or over ``n_items - 1`` at rank 0.
    threshold : int
        `practical_sample_size` at this rank.
    max_rank : int
        The largest rank that has two rows for each free parameter.
    """

    rank: int
    n_rows: int
    n_users: int
    n_items: int
    group_sizes: list[int]
    thin_users: np.ndarray
    thin_items: np.ndarray
    rows_per_parameter: float
    threshold: int
    max_rank: int

    def __repr__(self) -> str:
        groups = "all connected"
        if len(self.group_sizes) > 1:
            groups = f"{len(self.group_sizes):,} groups never compared with each other, of sizes "
            groups += _some(self.group_sizes)
        thin = (
            f"{name} with fewer than {self.rank} comparisons: "
            + (f"{len(ids):,} ({_some(ids[:6].tolist())})" if len(ids) else "none")
            for name, ids in (("Users", self.thin_users), ("Items", self.thin_items))
        )
        verdict = "met" if self.n_rows >= self.threshold else "not met"
        return "\n".join(
            [
                f"{self.n_rows:,} comparisons by {self.n_users:,} users of {self.n_items:,} items",
                f"Items: {groups}",
                *thin,
                f"Rows per free parameter at rank {self.rank}: {self.rows_per_parameter:.1f}",
                f"The paper's practical threshold (c0 = 1/4): {self.threshold:,} rows, {verdict}",
                f"Largest rank that the rows support: {self.max_rank} (less for noisy votes)",
            ]
        )


def diagnose(X: TableLike, rank: int) -> Diagnosis:
    """Report whether comparisons can support a model of this rank.

    Parameters
    ----------
    X : rows
        As in ``fit``. Rows that compare an item with itself are not counted.
    rank : int

    Returns
    -------
    Diagnosis
    """
    rank, rows = check_count("rank", rank, 0, MAX_RANK), read_rows(X).evidence()
    require_evidence(len(rows))
    n_users, n_items = len(rows.users), len(rows.items)
    ranks = np.arange(min(n_users, n_items - 1) + 1)
    n_parameters = np.where(ranks > 0, ranks * (n_users + n_items - 1 - ranks), n_items - 1)
    supported = ranks[_ROWS_PER_PARAMETER * n_parameters <= len(rows)]
    item_rows = np.bincount(np.concatenate([rows.first, rows.second]))
    return Diagnosis(
        rank=rank,
        n_rows=len(rows),
        n_users=n_users,
        n_items=n_items,
        group_sizes=group_sizes(item_groups(n_items, rows.first, rows.second)),
        thin_users=rows.users.ids[np.bincount(rows.user) < rank],
        thin_items=rows.items.ids[item_rows < rank],
        rows_per_parameter=float(len(rows) / n_parameters[min(rank, ranks[-1])]),
        threshold=practical_sample_size(n_users, n_items, rank),
        max_rank=int(supported.max(initial=0)),
    )
