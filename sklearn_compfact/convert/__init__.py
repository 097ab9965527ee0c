"""Users' tables to ``(X, y, sample_weight, groups)``.

A table is a pandas or polars frame, or a dict of columns. These are functions because a pipeline
step cannot change the number of rows. No row is dropped without a warning.
"""

from ._interactions import from_interactions
from ._lists import from_choices, from_rankings, from_ratings
from ._outcomes import from_outcomes
from ._result import Pairs

__all__ = [
    "Pairs",
    "from_choices",
    "from_interactions",
    "from_outcomes",
    "from_rankings",
    "from_ratings",
]
