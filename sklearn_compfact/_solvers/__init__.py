"""From observations to a model: the three solvers, and `fold_in`."""
