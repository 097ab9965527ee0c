"""The sizes past which input is refused."""

MAX_ROWS = 1_000_000_000
MAX_IDS = 100_000_000
MAX_RANK = 512
MAX_QUESTIONS = 1_000
# A product of two weights must still fit single precision.
MAX_WEIGHT = 1e12
# A ranking has a row for each pair of its items: half a million rows at this size.
MAX_ANSWER_ITEMS = 1_000
# Each user's posterior is dense over the covariates, so its cost grows with their cube.
MAX_COVARIATES = 100
# Columns after encoding. Each has a coefficient for each component, and a variance to learn.
MAX_FEATURES = 100_000


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuse `count` things of the kind `what` if that is past `limit`."""
    if count > limit:
        raise ValueError(f"{count:,} {what} is past the limit of {limit:,}.")
