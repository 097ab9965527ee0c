"""Reading the model of a format 2 file. See "Format 2" in docs/files.md."""

import numpy as np

from .._data.weights import WeightSums
from .._model.model import Model
from .._model.users import People
from .._parameters import check_flag, check_size
from . import format3
from .entries import Entries


def read_model(entries: Entries) -> Model:
    """Give the users the levels that the file's one rule for weights implies, and read on."""
    scalars, arrays = entries.header["population"], entries.arrays
    scalars["repeat_dispersion"] = scalars["copies"]
    unit = 1 / check_size("weight_unit", scalars["weight_unit"], positive=True)
    unknown = check_flag("weighs_people", scalars["weighs_people"])  # Their weights were not kept.
    separate = float(unknown or unit != 1)
    scalars["weight_sums"] = WeightSums(separate, separate, lighter=1, lighter_squares=unit)

    mean = entries.stored("user_mean")
    weight = entries.array("user_weight", len(mean), dtype=np.float64)
    people = People.unweighed(mean, mean, mean, weight)
    level = people.level * unit * (not unknown)
    arrays["user_level"], arrays["user_n_people"] = level, people.n_people
    arrays["user_tallies"] = people.tallies * level[:, None] ** (1, 1, 2)
    return format3.read_model(entries)
