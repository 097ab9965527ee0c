"""Names for the kinds of value that cross the package's edges, and for those inside kernels.

Frames, series and Numba's types share no base class that a checker knows, so most are `Any`.
"""

from typing import Any

import numpy as np

# What users pass.
type TableLike = Any  # anything that `Table` reads
type ColumnLike = Any  # a list, a one-dimensional array or a series
type Ids = Any  # one id, or a list, set or array of them
type Name = Any  # of a column: text, or whatever else a frame allows
type Names = Any  # one name, or a list of them
type Seed = int | np.random.RandomState | np.random.Generator | None
type Estimator = Any  # one of this package's, or a `FrozenEstimator` around it

# What users get: a table as a dict of columns.
type Columns = dict[str, np.ndarray]

type Matrix = Any  # a NumPy array, or a SciPy sparse one
type Precision = Any  # float32 or float64, as a type or a dtype

# Inside kernels.
type Float = Any  # a number in the model's precision
type Vector = Any  # several of them in registers: see `simd`
type NumbaType = Any
type IR = Any  # what an intrinsic is generated with, and the values that it generates
