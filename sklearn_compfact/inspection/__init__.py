"""What a population prefers, how sure that is, and who disagrees."""

from ._audit import audit_users
from ._coefficients import coefficients
from ._importance import feature_importance
from ._leaderboard import leaderboard, win_probabilities
from ._shares import choice_shares
from ._tastes import taste_deviation

__all__ = [
    "audit_users",
    "choice_shares",
    "coefficients",
    "feature_importance",
    "leaderboard",
    "taste_deviation",
    "win_probabilities",
]
