"""The limits of exact inference, and the errors that are raised at them."""

from contextvars import ContextVar

from logicrec.common.errors import InputError, LimitError

MAX_ROWS = 20_000_000
"""The maximum number of rows in the groundings of one body."""
row_limit_override: ContextVar[int | None] = ContextVar("row_limit_override", default=None)
"""Replaces `MAX_ROWS` in the current context, such as one HTTP request."""
MAX_ANSWERS = 1_000_000
"""The maximum number of answers of one query."""
MAX_DIGITS = 4000
"""The maximum number of digits of an integer. Python's own limit for conversion to text is 4,300."""
DEFAULT_TIMEOUT = 60.0
"""The time limit in seconds for the model counting of one call, or for one run of ProbLog."""


class UnsupportedProgramError(InputError):
    """The engine cannot evaluate a rule or goal. ProbLog may still be able to."""


class RowLimitError(LimitError):
    """A grounding has more rows than the limit that protects memory."""


class DigitLimitError(LimitError):
    """Arithmetic produced an integer of more than `MAX_DIGITS` digits."""

    def __init__(self) -> None:
        super().__init__(f"arithmetic produced an integer of more than {MAX_DIGITS:,} digits")


class InferenceTimeoutError(LimitError):
    """Exact inference exceeded its time limit, or its limit on open subproblems."""

    def __init__(self, cause: str = "exact inference exceeded its limit of time or subproblems") -> None:
        super().__init__(cause)


def check_row_limit(row_count: float, subject: object) -> None:
    """Raise `RowLimitError`, with `subject` in its message, if `row_count` exceeds the row limit in force."""
    if row_count > (limit := row_limit_override.get() or MAX_ROWS):
        raise RowLimitError(f"{subject} has {row_count:,.0f} groundings, and the limit is {limit:,}")
