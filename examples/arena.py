"""An arena: a style-controlled leaderboard, and an audit of the judges.

Usage: python examples/arena.py VOTES.csv [JUDGE LEFT RIGHT WINNER]

The four names are the file's columns, by default worker, left, right and winner. Those suit
crowd-comparisons.csv of LLMFAO, by Dmitry Ustalov and the crowd workers who voted, published under
CC BY 4.0 at https://github.com/dustalov/llmfao.

Further columns in pairs, such as left_length and right_length, are styles to hold equal.
"""

import csv
import re
import sys
from pathlib import Path

import pandas as pd

from sklearn_compfact import PairwiseMatrixFactorization, convert, inspection, metrics, plot
from sklearn_compfact.model_selection import UserStratifiedKFold


def style_of(column, side):
    """What "left_length", "Left Length" or "lengthLeft" says besides its side, if it names one."""
    name, side = (
        " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))
        for text in (column, side)
    )
    rest = name.removeprefix(f"{side} ").removesuffix(f" {side}")
    return rest if rest != name else None


if len(sys.argv) not in (2, 6):
    sys.exit(__doc__)
sys.stdout.reconfigure(errors="backslashreplace")
# Read as text, so that a judge called "007" or a model called "NA" keeps that name.
as_text = {
    "dtype": str,
    "keep_default_na": False,
    "skipinitialspace": True,
    "encoding": "utf-8-sig",
}
judge, left, right, winner = sys.argv[2:] or ("worker", "left", "right", "winner")
try:
    votes = pd.read_csv(sys.argv[1], sep=None, engine="python", **as_text)
    styles = {
        style: (name, other)
        for name in votes
        for other in votes
        if (style := style_of(name, left)) and style == style_of(other, right)
    }
    X, y, _, groups = convert.from_outcomes(
        votes, judge, left, right, winner, covariates=styles, blanks="skip"
    )
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"{sys.argv[1]}: {error}")

model = PairwiseMatrixFactorization(fit_position_bias=True, random_state=0)
shared = PairwiseMatrixFactorization(0, fit_position_bias=True, random_state=0)
train, test = next(UserStratifiedKFold(random_state=0).split(X, y, groups))
for name, estimator in (("personal tastes", model), ("one global ranking", shared)):
    chances = estimator.fit(X[train], y[train]).predict_proba(X[test])
    print(f"Held-out log-loss, {name}: {metrics.pairwise_log_loss(y[test], chances):.3f}")

board = inspection.leaderboard(model, X, y, scale="elo")
print(f"\nThe best ten, with 90% intervals and equal {', '.join([*styles, 'position'])}:")
print(pd.DataFrame(board).head(10).to_string(index=False, float_format="{:.0f}".format))
print(f"\nThe left side's advantage, in log-odds: {model.fit(X, y).position_bias_:+.2f}")
print("\nThe most suspicious judges:")
print(pd.DataFrame(inspection.audit_users(model, X, y)).head().round(2).to_string(index=False))

Path("output").mkdir(exist_ok=True)
plot.LeaderboardDisplay.from_leaderboard(board).figure_.savefig("output/leaderboard.png")
wins = inspection.win_probabilities(model, X, y)
plot.WinMatrixDisplay.from_probabilities(wins).figure_.savefig("output/wins.png")
print("\nWrote output/leaderboard.png and output/wins.png")
