"""Each example runs as a user would run it."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from sklearn_compfact.datasets import make_comparisons

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(python):
    def run(name, *args, env=None):
        return python((EXAMPLES / f"{name}.py").read_text(encoding="utf-8"), *args, env=env)

    return run


def assert_personal_beats_global(printed):
    personal, shared = map(float, re.findall(r"log-loss\D*(\d\.\d+)", printed))
    assert personal < shared - 0.02


def test_quickstart(example):
    printed = example("quickstart")
    assert_personal_beats_global(printed)
    assert re.findall(r"rank (\d+)", printed) == ["3", "3"]


def test_arena_keeps_names_as_typed(example, tmp_path):
    X, y = make_comparisons(30, 4, 1, 2000, bias_scale=1.0, random_state=0)
    names = np.array(["007", "NA", "$a$ & $b$", "café"])
    winner = np.where(np.arange(len(y)) % 5, np.where(y, "Left", "right"), "tie")
    votes = {"judge": X[:, 0], "a": names[X[:, 1]], "b": names[X[:, 2]], "won": winner}
    pd.DataFrame(votes).to_csv(tmp_path / "votes.csv", sep=";", index=False, encoding="utf-8-sig")
    printed = example("arena", "votes.csv", *votes)
    assert_personal_beats_global(printed)
    assert all(f" {name} " in printed for name in names)
    assert (tmp_path / "output/leaderboard.png").stat().st_size


def test_arena_finds_styles_however_spelt_and_prints_on_any_terminal(example, tmp_path):
    X, y = make_comparisons(30, 3, 1, 600, bias_scale=1.0, random_state=0)
    names, styles = np.array(["通义", "café", "plain"]), np.random.default_rng(0).random((4, 600))
    votes = {"Worker": X[:, 0], "Left": names[X[:, 1]], "Right": names[X[:, 2]], "Winner": y}
    votes |= zip(("Left Length", "right_length", "boldLeft", "Bold (right)"), styles, strict=True)
    pd.DataFrame(votes).to_csv(tmp_path / "votes.csv", index=False)
    printed = example("arena", "votes.csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "equal length, bold, position" in printed
    assert r"caf\xe9" in printed


@pytest.mark.parametrize(
    ("name", "file"), [("survey", "tastes.png"), ("recommender", "recommender.npz")]
)
def test_real_data(example, tmp_path, name, file):
    assert_personal_beats_global(example(name))
    assert (tmp_path / "output" / file).stat().st_size


def test_brands_finds_personal_taste(example):
    assert re.search(r"Picked [123]\.", example("brands"))


def test_cluster_finds_the_planted_rank(example):
    printed = example("cluster")
    assert "Rank 3." in printed
    assert "{'n_components': 3}" in printed
