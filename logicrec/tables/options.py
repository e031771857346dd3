"""The options for reading and importing tables. Each field is also a flag of `logicrec import`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, NamedTuple

from logicrec.common.errors import InputError, format_suggestion

ColumnNames = str | Sequence[str]
"""Columns, each by its name or by its number from 1. With several, each table uses the one it has."""
_ROLE_FIELDS = tuple(
    f"{role}_column" for role in ("user", "item", "rating", "time", "title", "event", "order", "session", "quantity")
)
_COLUMN_FIELDS = (*_ROLE_FIELDS, "context", "ignore", "no_bins")
_COMMA_LIST_FIELDS = ("positive_events", "negative_events", "unrated")
READER_FIELDS = frozenset(
    {*_ROLE_FIELDS, *_COMMA_LIST_FIELDS, "ignore", "exclude_items", "keep_rows"}
    | {"header", "separator", "value_separator", "sheet", "date_format", "skip_bad_rows", "encoding", "quoting"}
)
"""The options that also apply to the tables for an existing domain, such as those of an update."""


class RowCondition(NamedTuple):
    """One argument of `--keep-rows`, such as `Country=France`."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        return "".join(self)

    @classmethod
    def parse(cls, text: str) -> "RowCondition":
        """Split `text` at its first comparison operator, or raise `InputError`."""
        if not (match := re.fullmatch(r"\s*([^<>=]+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", text)):
            raise InputError(f"--keep-rows must be COLUMN=VALUE, or use one of != < <= > >=; got {text!r}")
        return cls(match[1], match[2].replace("==", "="), match[3])


@dataclass(frozen=True)
class ImportOptions:
    """How tables are parsed, which column has which role, and which rows are imported."""

    user_column: ColumnNames = ()
    item_column: ColumnNames = ()
    rating_column: ColumnNames = ()
    time_column: ColumnNames = ()
    title_column: ColumnNames = ()
    event_column: ColumnNames = ()
    order_column: ColumnNames = ()
    session_column: ColumnNames = ()
    quantity_column: ColumnNames = ()
    positive_events: str | Sequence[str] = ()
    """The event types that count as likes, as a list or separated by commas. By default, the strongest kind."""
    negative_events: str | Sequence[str] = ()
    """Event types that are negative, besides those with a conventional name such as `dislike` or `return`."""
    unrated: Any = ()
    """The rating values that mean no rating, or `none`. By default, 0 and -1 beside a scale that starts at 1."""
    exclude_items: str | Sequence[str] = ()
    """Item ids separated by commas, in which `*` matches any text, or the paths of id lists."""
    keep_rows: str | Sequence[str] = ()
    """Conditions such as `Country=France` or `Price>0` that a row of ratings or events must all satisfy."""
    context: ColumnNames = ()
    """Columns of the ratings that hold their circumstances, such as mood."""
    ignore: ColumnNames = ()
    header: bool | None = None
    """Whether the first row names the columns; `None` detects it."""
    separator: str | None = None
    encoding: str | None = None
    """The encoding of the text files that are not Unicode; `None` accepts only Windows-1252."""
    quoting: str = "auto"
    """`double` follows RFC 4180, `none` takes quotes as text, and `auto` also detects escapes and stray quotes."""
    value_separator: str = "|"
    sheet: str | None = None
    scale: Any = None
    """The top rating, a range such as `-10..10`, `thumbs`, `counts`, `weights` or `likes`; or these by domain."""
    threshold: float = 0.8
    date_format: str | None = None
    skip_bad_rows: bool = False
    repeats: bool = False
    top_users: int | None = None
    top_users_of: str | None = None
    min_user_ratings: int = 1
    min_item_ratings: int = 1
    shared_users_only: bool = False
    rated_items_only: bool = False
    bins: int = 6
    no_bins: ColumnNames = ()
    """Numeric columns that keep their exact values."""

    def __post_init__(self) -> None:
        for field in (*_COLUMN_FIELDS, *_COMMA_LIST_FIELDS, "exclude_items", "keep_rows"):
            value = getattr(self, field)
            texts = list(map(str, (value,) if isinstance(value, str | int | float | PathLike) else value or ()))
            if field in _COMMA_LIST_FIELDS:
                texts = [part for text in texts for part in map(str.strip, text.split(",")) if part]
            object.__setattr__(self, field, tuple(texts))
        if self.quoting not in ("auto", "double", "none"):
            raise InputError(f"--quoting must be auto, double or none; got {self.quoting!r}")
        if self.separator == "":
            raise InputError("--separator must not be empty")
        if not 0 < self.threshold <= 1:
            raise InputError(f"--threshold must be in (0, 1], such as 0.8 for 4 stars of 5; got {self.threshold:g}")
        if self.top_users is not None and self.top_users < 1:
            raise InputError(f"--top-users must be at least 1; got {self.top_users}")
        if self.top_users_of and self.top_users is None:
            raise InputError(f"--top-users-of {self.top_users_of} requires --top-users N")

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> "ImportOptions":
        """Build the options from `keywords`, raising `InputError` for a name that is not a field."""
        field_names = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in field_names:
                raise InputError(f"unknown import option {name}{format_suggestion(name, field_names)}")
        return cls(**keywords)

    @property
    def named_columns(self) -> list[str]:
        """The names and numbers of all columns that these options refer to."""
        names = [name for field in _COLUMN_FIELDS for name in getattr(self, field)]
        return names + [condition.column for condition in self.row_conditions]

    @property
    def row_conditions(self) -> list[RowCondition]:
        """The parsed conditions of `keep_rows`."""
        return list(map(RowCondition.parse, self.keep_rows))


DEFAULT_OPTIONS = ImportOptions()
