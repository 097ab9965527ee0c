"""The two solvers that find a point estimate."""
