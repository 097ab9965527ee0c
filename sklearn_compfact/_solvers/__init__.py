"""The three solvers. Each takes encoded comparisons and returns factors."""
