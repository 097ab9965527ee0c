"""Users' tables to ``(X, y, sample_weight, groups)``.

A table is a pandas, polars or pyarrow table, a dict of columns, an array or a list of rows. One
without column names holds the columns that the call names, in the order of its parameters.

These are functions because a pipeline step cannot change the number of rows. No row is dropped
without a warning.
"""

from ._choices import from_best_worst, from_choices
from ._interactions import from_interactions
from ._lists import from_rankings, from_ratings
from ._matrix import from_matrix
from ._outcomes import from_outcomes
from ._result import Pairs

__all__ = [
    "Pairs",
    "from_best_worst",
    "from_choices",
    "from_interactions",
    "from_matrix",
    "from_outcomes",
    "from_rankings",
    "from_ratings",
]
