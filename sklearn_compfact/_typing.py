"""Names for the kinds of value that cross the package's edges, and for those inside kernels.

Frames, series and Numba's types share no base class that a checker knows, so most are `Any`.
"""

from typing import Any, TypeAlias

import numpy as np

# What users pass.
TableLike: TypeAlias = Any  # anything that `Table` reads
ColumnLike: TypeAlias = Any  # a list, a one-dimensional array or a series
Ids: TypeAlias = Any  # one id, or a list, set or array of them
Name: TypeAlias = Any  # of a column: text, or whatever else a frame allows
Names: TypeAlias = Any  # one name, or a list of them
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
Estimator: TypeAlias = Any  # one of this package's, or a `FrozenEstimator` around it

# What users get: a table as a dict of columns.
Columns: TypeAlias = dict[str, np.ndarray]

Matrix: TypeAlias = Any  # a NumPy array, or a SciPy sparse one
Precision: TypeAlias = Any  # float32 or float64, as a type or a dtype

# Inside kernels.
Float: TypeAlias = Any  # a number in the model's precision
Vector: TypeAlias = Any  # several of them in registers: see `simd`
NumbaType: TypeAlias = Any
IR: TypeAlias = Any  # what an intrinsic is generated with, and the values that it generates
