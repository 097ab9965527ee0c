"""Reading the model of a format 2 file. See "Format 2" in docs/files.md."""

import numpy as np

from .._model.model import Model
from .._observations.weights import tallies_of_votes
from .._validation import check_flag, check_size
from . import format3
from .archive import Archive


def read_model(archive: Archive) -> Model:
    """Give the users the levels that the file's one rule for weights implies, and read on."""
    scalars, arrays = archive.header["population"], archive.arrays
    scalars["repeat_dispersion"] = scalars["copies"]
    unit = 1 / check_size("weight_unit", scalars["weight_unit"], positive=True)
    unknown = check_flag("weighs_people", scalars["weighs_people"])  # Their weights were not kept.
    separate = float(unknown or unit != 1)
    scalars["weight_sums"] = [separate, separate, 0, 0, 0, 0, 1, unit]

    weight = archive.array("user_weight", len(archive.stored("user_mean")), dtype=np.float64)
    level = np.full(len(weight), unit * (not unknown))
    arrays["user_level"], arrays["user_n_people"] = level, np.ones(len(weight))
    arrays["user_tallies"] = tallies_of_votes(weight) * level[:, None] ** (1, 1, 2)
    return format3.read_model(archive)
