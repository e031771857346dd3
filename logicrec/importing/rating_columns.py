"""Deciding which column of a table of ratings or events holds the user, the item, the time and the other roles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from logicrec.common.errors import InputError, emit_warning
from logicrec.common.placeholders import is_placeholder
from logicrec.importing.event_types import classify_event
from logicrec.importing.rating_scales import parse_rating_values
from logicrec.tables import dataset_formats
from logicrec.tables.headers import ITEM_NOUNS, ROLE_NAMES, ColumnAssigner, get_role, normalize_name
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import Table, quote_cell

COUNT_NAME = re.compile(r"count|plays|listens|views|clicks|quantity|qty|purchases|visits|weight|confidence|strength")
"""Matches the normalized name of a column that holds an amount of use, and not a rating on a scale."""
MISSING_ID_MARKERS = frozenset(
    {"", "NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "none", "\\N", "-", "(not set)", "undefined"}
)
"""The texts that exports write in a log for a missing user, order, session or event type."""
LOG_COLUMN_NAMES = {
    "event": re.compile(r"(event|action|behaviou?r|interaction|activity|feedback)(type|name|kind)|btag"),
    "order": re.compile(
        r"(sales)?(order|invoice|transaction|basket|receipt|bill|purchase|txn)(id|no|nr|num|number|code|ref|reference)"
        r"|order|invoice|receipt|basket|idorder|\w+orderid|incrementid"
    ),
    "session": re.compile(r"\w*session(id|no|number|key)?|visitid"),
    "quantity": re.compile(r"(line|item|lineitem|order|product)?(quantity|qty)(ordered|purchased|sold)?|units(sold)?"),
}
_BARE_EVENT_NAME = re.compile(r"event|action|behaviou?r|interaction|activity|verb")
_STATUS_NAME = re.compile(r"\w*(status|state)")
_REVERSAL_NAME = re.compile(r"(is|was)?(order)?(cancell?ed|refunded|returned|voided)(at|on|date)?|isreturn")
_REVERSAL_DATE_NAME = re.compile(r"(return|refund|cancel|cancellation)(ed|led)?(at|on|date|time|timestamp)")
_REVERSAL_FLAG_NAME = re.compile(r"(is|has)?(return|refund)(flag|shipment)?")
_LOAN_NAME = re.compile(r"(date)?(rent|loan|borrow|lend)\w*")
_AMOUNT_NAME = re.compile(r"(line|net|gross|total|sales?)?(amount|total|sales|revenue)(value|amount)?")
_REVERSED_QUANTITY_NAME = re.compile(
    r"(qty|quantity|units)(refunded|cancell?ed|returned)|(refund|cancell?|return)(ed)?(qty|quantity|units)"
)
_LATER_TIME_NAME = re.compile(r"ship|deliver|dispatch|fulfil|due|estimat|limit|approv|updat|modif|receiv|load|ingest")
_SEQUENCE_NAME = re.compile(r"order(number|no|seq|sequence|index|rank)|seq|sequence|step|day(number|index)?")
# The strongest outcome is first.
_OUTCOME_NAMES = (
    "purchased?|bought|converted|conversion",
    "liked?|loved|recommend(s|ed)?|votedup",
    "watched|played|listened",
    "click(ed)?",
)
_VALUE_NAMES = frozenset({"value", "eventvalue", "rate", "label"})
_VAGUE_NAMES = frozenset({"value", "weight", "label", "score", "rate", "grade", "count", "position", "created"})
# A column such as `release_date` or `average_rating` describes the item or the user, not this row.
_UNRELATED_NAME = re.compile(
    r"average|avg|mean|count|number|release|birth|dob|publi|signup|regist|joined|since|expir|cancel|refund|return"
)
_USER_ID_NAME = r"\w+(user|customer|visitor|member)id|\w*email(address)?"
_ID_SUFFIX = "(id|idx|no|number|code|key)"
_NOUN = f"({'|'.join(ITEM_NOUNS)})"
_CONTAINER_ID = re.compile(f"(album|artist|show|business){_ID_SUFFIX}")
_QUALIFIER_NAME = re.compile(r"\w*(artist|author|brand|director|manufacturer|vendor)(name)?|(release)?year")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w+[-/. ](\d{4}|\d\d\b)|\w+ \d\d?, \d{4}")
_INSTANT = re.compile(rf"({_DATE.pattern}).*\d:\d|1\d{{9}}(\d{{3}})*\b")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d)")
_FRACTION = re.compile(r"-?\d+\.\d{2,}$")
_CLOCK = re.compile(r"\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?")
_BOOLEAN = re.compile(r"(?i)([01](\.0)?|true|false|yes|no|y|n)$")
_SAMPLE_SIZE = 1000
_MAX_EVENT_TYPES = 50


class RatingColumns:
    """The roles of the columns of one table of ratings or events.

    Attributes:
        indices: The column index of `item`, and of those of `user`, `rating`, `time`, `clock`, `event`, `order`,
            `session`, `quantity`, `value`, `title` and `domain` that the table has.
        status_indices: The columns of an order's status, such as `refunded`.
        reversal_indices: The columns that are set for an order or a line that was cancelled, refunded or returned.
        reversed_quantity_indices: The columns of the quantity of a line that was cancelled, refunded or returned.
        amount_indices: The columns of an order line's amount of money, which is negative for a return.
        is_return_table: Whether each row is a return, as the only date in the table is that of a return.
        notes: The assumptions that were made, for the summary.
    """

    def __init__(self, assigner: ColumnAssigner, with_users: bool, with_domains: bool, domain: str = "") -> None:
        """Assign the columns that `assigner` has left. An id column that is named after `domain` is preferred.

        Raises:
            InputError: If the user or the item column is missing or ambiguous.
        """
        self._assigner, self._table, self._domain = assigner, assigner.table, normalize_name(domain)
        self._names = list(map(normalize_name, self._table.names))
        self.indices: dict[str, int] = {}
        self.notes: list[str] = []
        id_roles = ["user", "item"] if with_users else ["item"]
        for role in (*id_roles, "rating", "time", *LOG_COLUMN_NAMES):
            self._assign_role(role, [assigner.assign_requested(role)])
        if self._table.has_header:
            self._assign_by_name(with_users, with_domains)
        else:
            self._assign_by_position(id_roles)
        for role in id_roles:
            if role not in self.indices:
                raise assigner.make_missing_error(role)
        has_orders = "rating" not in self.indices or "event" in self.indices or "quantity" in self.indices
        # Everything that is lent is returned, which says nothing against it.
        has_orders = has_orders and not any(map(_LOAN_NAME.fullmatch, self._names))
        has_lines = has_orders and ("order" in self.indices or "quantity" in self.indices)
        dates = self._match_names(_REVERSAL_DATE_NAME) if has_lines else []
        self.is_return_table = self.indices.keys().isdisjoint(("time", "event")) and any(
            len(self._table) and not self._count_empty_cells(index) for index in dates[:1]
        )
        if self.is_return_table:
            self._assign_role("time", dates)
        self.amount_indices = self._match_names(_AMOUNT_NAME)[:1] if has_lines else []
        self.status_indices = [i for i in self._match_names(_STATUS_NAME) if has_orders and self._is_order_status(i)]
        self.reversal_indices = self._match_names(_REVERSAL_NAME) if has_orders else []
        if has_orders:
            flags = [index for index in self._match_names(_REVERSAL_FLAG_NAME) if self._has_only(index, _BOOLEAN)]
            self.reversal_indices = sorted({*self.reversal_indices, *flags, *dates} - {self.indices.get("time")})
        has_quantities = "quantity" in self.indices
        self.reversed_quantity_indices = self._match_names(_REVERSED_QUANTITY_NAME) if has_quantities else []
        assigner.assigned.update(self.status_indices, self.reversal_indices, self.reversed_quantity_indices)

    def find_other_user_columns(self) -> list[int]:
        """Return the unassigned columns that are named like a user's id or address, other than those of sessions."""
        names = [name for name in ROLE_NAMES["user"] if not re.search("session|name", name)]
        return self._match_names("|".join([*names, _USER_ID_NAME]))

    def find_guest_ids(self) -> list[str]:
        """Return those of the user ids 0 and -1 that stand for all guests, as they occur with several addresses."""
        email_indices = [index for index in self.find_other_user_columns() if "email" in self._names[index]]
        if not email_indices:
            return []
        users, emails = (self._table.encode_column(index) for index in (self.indices["user"], email_indices[0]))
        return [
            text
            for text in ("0", "-1", "0.0", "-1.0")
            if text in users.values
            and len(set(emails.take(users.codes == users.values.index(text)).get_used_values()) - {""}) > 1
        ]

    def format_assignment(self) -> str:
        """Return a phrase such as `user 'CustomerID', item 'StockCode'`, in column order."""
        roles = sorted(self.indices, key=self.indices.__getitem__)
        if not self._table.has_header:
            return ", ".join(f"{role} (column {self.indices[role] + 1})" for role in roles)
        return ", ".join(f"{role} {self._quote_name(self.indices[role])}" for role in roles)

    def _assign_role(self, role: str, candidates: Iterable[int | None], is_guess: bool = False) -> None:
        """Give `role` to the first of `candidates`, unless it has a column. A guess is reported in the notes."""
        if role not in self.indices and (index := next(iter(candidates), None)) is not None:
            self.indices[role] = index
            self._assigner.assign_column(index)
            if is_guess or self._names[index] in _VAGUE_NAMES:
                self.notes.append(f"took the column {self._quote_name(index)} for the {role}")

    def _assign_conventional(self, role: str, names: Sequence[str] = ()) -> None:
        """Assign `role`, if it has no column yet, to the column that `assign_by_name` finds for it and `names`."""
        if role not in self.indices:
            self._assign_role(role, [self._assigner.assign_by_name(role, names)])

    def _match_names(self, pattern: re.Pattern[str] | str) -> list[int]:
        """Return the unassigned columns whose normalized name matches `pattern` in full."""
        return [index for index in self._assigner.get_unassigned() if re.fullmatch(pattern, self._names[index])]

    def _quote_name(self, index: int) -> str:
        """Return the name of the column at `index`, quoted for a message."""
        return quote_cell(self._table.names[index])

    def _sample_cells(self, index: int) -> list[str]:
        """Return the non-empty cells among the first rows of the column at `index`."""
        return [text for text in self._table.columns[index][:_SAMPLE_SIZE].to_pylist() if not is_placeholder(text)]

    def _has_only(self, index: int, pattern: re.Pattern[str] | str) -> bool:
        """Return whether the sample of the column at `index` is not empty and each cell starts with `pattern`."""
        cells = self._sample_cells(index)
        return bool(cells) and all(re.match(pattern, text) for text in cells)

    def _assign_by_name(self, with_users: bool, with_domains: bool) -> None:
        """Assign the remaining roles to columns by their header names, or for events and orders by their values."""
        if with_users:
            blank_names = {self._names[index] for index in self.find_other_user_columns() if self._is_blank(index)}
            user_names = [name for name in ROLE_NAMES["user"] if "session" not in name and name not in blank_names]
            self._assign_conventional("user", user_names)
            user_indices = [i for i in self._match_names(_USER_ID_NAME) if self._names[i] not in blank_names]
            self._assign_role("user", user_indices, is_guess=True)
            self._assign_conventional("user")
            self._assign_role("user", self._match_names(LOG_COLUMN_NAMES["session"]), is_guess=True)
        for role, pattern in LOG_COLUMN_NAMES.items():
            self._assign_role(role, sorted(self._match_names(pattern), key=self._rank_log_column))
        self._assign_role("event", self._find_event_columns())
        numbered = (index for index in self._match_names("name|number|no|id|ref") if self._has_only(index, r"#\w*\d"))
        self._assign_role("order", numbered, is_guess=True)
        if "item" not in self.indices:
            self._assign_item(with_users)
        if not self.indices.keys().isdisjoint(("event", "order", "quantity")):
            # In a log, such a column holds a price or a duration, whose unit may differ between event types.
            amount_names = [n for n in ROLE_NAMES["rating"] if n in _VALUE_NAMES or COUNT_NAME.search(n)]
            self._assign_conventional("rating", [name for name in ROLE_NAMES["rating"] if name not in amount_names])
            self._assign_conventional("value", ["eventvalue", *amount_names])
        else:
            self._assign_conventional("rating")
        similar = self._match_names(r"(rating|score|stars)\w*|\w*rating")
        similar = [index for index in similar if not _UNRELATED_NAME.search(self._names[index])]
        self._assign_role("rating", similar if len(similar) == 1 else [], is_guess=True)
        if self.indices.keys().isdisjoint(("event", "order", "quantity")):
            self._assign_role("rating", self._find_outcome_columns(), is_guess=True)
        self._assign_time()
        if "order" in self.indices or "session" in self.indices:
            has_months = any(name == "month" for name in self._names)
            positions = (i for i in self._match_names(_SEQUENCE_NAME) if not has_months and self._has_only(i, r"\d+$"))
            self._assign_role("time", positions, is_guess=True)
        if with_domains:
            self._assign_conventional("domain")
        if "order" in self.indices or "quantity" in self.indices:
            self._assign_role("title", [self._assigner.assign_requested("title")])
            self._assign_role("title", self._match_names(rf"\w*{_NOUN}(name|title)|{_NOUN}?description"))
            # A bare `name` may be the customer's, so its values are checked.
            self._assign_role("title", self._match_names("title"))
            self._assign_role("title", (index for index in self._match_names("name") if self._is_item_name(index)))

    def _is_item_name(self, index: int) -> bool:
        """Return whether the column at `index` has one value for each item, and several for some user."""
        return (
            self.indices.keys() >= {"user", "item"}
            and _find_conflicting_row(self._table, self.indices["item"], index) is None
            and _find_conflicting_row(self._table, self.indices["user"], index) is not None
        )

    def _rank_log_column(self, index: int) -> tuple[bool, bool, bool]:
        """Return the sort key of a column among those of its role in `LOG_COLUMN_NAMES`.

        A bare `order` or an `order_number` may be a position, and a `transaction_id` may identify one line.
        """
        name = self._names[index]
        return name in LOG_COLUMN_NAMES, not name.startswith("order"), not name.endswith("id")

    def _find_outcome_columns(self) -> list[int]:
        """Return the columns of true and false that say what came of a row, such as `clicked`, the strongest first."""
        indices = [index for name in _OUTCOME_NAMES for index in self._match_names(f"(is|has|was|did)?({name})")]
        return [index for index in indices if self._has_only(index, _BOOLEAN)]

    def _find_event_columns(self) -> Iterator[int]:
        return filter(self._holds_event_names, self._assigner.get_unassigned())

    def _holds_event_names(self, index: int) -> bool:
        """Return whether the column at `index` holds event types, judged by its name and its first cells."""
        name, texts = self._names[index], list(dict.fromkeys(self._sample_cells(index)))
        if len(texts) > _MAX_EVENT_TYPES or _STATUS_NAME.fullmatch(name):
            return False
        recognized_count = sum(classify_event(text) is not None for text in texts)
        if _BARE_EVENT_NAME.fullmatch(name):
            return bool(recognized_count) or not any(re.search(r"\d", text) for text in texts)
        if not np.isnan(parse_rating_values(texts)).any() and not name.endswith(("type", "kind")):
            return False  # `like` and `dislike` alone are ratings.
        if name.endswith(("type", "kind")) or get_role(name) == "rating" or not self._table.has_header:
            return 2 * recognized_count > len(texts)
        # Under any other name, the cells must all be identifiers, which a shelf such as `to-read` is not.
        return get_role(name) is None and 1 < recognized_count == len(texts) and all(map(str.isidentifier, texts))

    def _is_order_status(self, index: int) -> bool:
        """Return whether any value of the column at `index` satisfies `is_reversed_status`."""
        return any(map(is_reversed_status, self._table.encode_column(index).values))

    def _assign_item(self, with_users: bool) -> None:
        """Assign the item column: an id if there is one, or else a name that identifies the item."""
        if "order" in self.indices or "quantity" in self.indices:
            # Shops also number the lines of an order in `item_id`.
            self._check_item_candidates([*self._match_names("itemid"), *self._match_names("productid|sku")][:2])
        self._assign_conventional("item", [f"item{suffix}" for suffix in ("id", "idx", "key")] + ["parentasin"])
        nouns = self._match_names(f"{_NOUN}|{self._domain}" if self._domain else _NOUN)
        ids = [i for name in ROLE_NAMES["item"] if name not in ITEM_NOUNS for i in self._match_names(name)]
        ids += [index for index in self._match_names(f"{self._domain}id") if self._domain and index not in ids]
        ids = ids or self._match_names(rf"\w+(sku|isbn|asin|{_NOUN}(id|uri))|{_NOUN}uri|asinisbn")
        if not ids and not with_users:
            ids = self._match_names("id")
        if all(_CONTAINER_ID.fullmatch(self._names[index]) for index in ids):
            id_nouns = {re.sub(f"{_ID_SUFFIX}$", "", self._names[index]) for index in ids}
            ids = self._match_names("item") or [*ids, *(i for i in nouns if self._names[i] not in id_nouns)]
        if "item" in self.indices:
            return
        candidates = [index for index in ids if self._domain and self._names[index].startswith(self._domain)] or ids
        for pattern in (
            rf"\w*{_NOUN}(name|title)",
            "title",
            "name|displayname|fullname",
            f"{_NOUN}description",
            "artist(name)?",
        ):
            candidates = candidates or self._match_names(pattern)
        self._check_item_candidates(candidates)
        self._assign_role("item", candidates, is_guess=len(candidates) > 1)
        if candidates and re.fullmatch(rf"(?!item$){_NOUN}|\w*(name|title)", self._names[candidates[0]]):
            self._check_name_identifies_item(candidates[0])

    def _check_item_candidates(self, candidates: Sequence[int]) -> None:
        """Raise `InputError` unless each of the columns `candidates` corresponds one to one to the first."""
        for other in candidates[1:]:
            if not _is_one_to_one(self._table, candidates[0], other):
                first_name, other_name = self._quote_name(candidates[0]), self._quote_name(other)
                choices = (candidates[0] + 1, other + 1) if first_name == other_name else (first_name, other_name)
                raise InputError(
                    f"the columns {first_name} and {other_name} could both hold the item; choose one, as in"
                    f" --item-column {choices[0]} or --item-column {choices[1]}",
                    self._table.source,
                )

    def _check_name_identifies_item(self, index: int) -> None:
        """Raise `InputError` if one name in the column at `index` occurs with two artists, authors, brands or years."""
        if self._has_only(index, r"\w*\d$"):
            return
        for qualifier_index in self._match_names(_QUALIFIER_NAME):
            if (row := _find_conflicting_row(self._table, index, qualifier_index)) is not None:
                name, qualifier = self._table.names[index], self._table.names[qualifier_index]
                raise self._table.make_cell_error(
                    row,
                    index,
                    f"which occurs with several values of {quote_cell(qualifier)}, so it does not identify an item;"
                    f" give --item-column {quote_cell(f'{qualifier}+{name}')} to tell them apart, or --item-column"
                    f" {quote_cell(name)} to merge them",
                )

    def _assign_time(self) -> None:
        """Assign a conventionally named time column, or else the most complete column of dates, and a clock column."""
        clocks = [
            index for index in self._match_names(r"\w*time(ofday)?") if self._has_only(index, f"{_CLOCK.pattern}$")
        ]
        if "time" not in self.indices:
            unusable = [*clocks, *(i for i in self._match_names(r"\w*") if len(self._table) and self._is_blank_time(i))]
            names = [name for name in ROLE_NAMES["time"] if all(self._names[index] != name for index in unusable)]
            # A day, such as the partition column of a data set, loses to a column that also has the time of day.
            has_day = any(not self._has_only(index, _INSTANT) for index in self._match_names("date")) and not clocks
            precise = [self._names[i] for i in self._match_names(r"\w*") if has_day and self._has_only(i, _INSTANT)]
            self._assign_conventional(
                "time", [name for name in names if name in precise and name != "updatedat"] + names
            )
        if "time" not in self.indices:
            dated = [
                index
                for index in self._assigner.get_unassigned()
                if not _UNRELATED_NAME.search(self._names[index]) and index not in clocks
                if self._has_only(index, _DATE)
                or (re.search("timestamp|date$|^date", self._names[index]) and self._has_only(index, r".*\d"))
                or (re.search("(time|at|on|ts|ms)$", self._names[index]) and self._has_only(index, _INSTANT))
            ]
            dated.sort(key=self._rank_date_column)
            self._assign_role("time", dated, is_guess=True)
        self._assign_role("time", [index for index in clocks if self._names[index] == "time"])
        if "time" in self.indices and self._has_only(self.indices["time"], "[^:]*$"):
            self._assign_role("clock", clocks)

    def _rank_date_column(self, index: int) -> tuple[bool, int, bool]:
        """Return the sort key of a column of dates. A date of shipping or loading is later than the event."""
        is_later = _LATER_TIME_NAME.search(self._names[index]) is not None
        return is_later, self._count_empty_cells(index), not self._has_only(index, _INSTANT)

    def _is_blank(self, index: int) -> bool:
        """Return whether the column at `index` has rows, and only cells that mark a missing value."""
        is_sample_blank = len(self._table) > 0 and not self._sample_cells(index)
        return is_sample_blank and MISSING_ID_MARKERS.issuperset(self._table.encode_column(index).values)

    def _is_blank_time(self, index: int) -> bool:
        """Return whether the column at `index` has the name of a time column and only empty cells."""
        return get_role(self._names[index]) == "time" and self._count_empty_cells(index) == len(self._table)

    def _count_empty_cells(self, index: int) -> int:
        """Return the number of empty cells in the column at `index`."""
        lengths = pc.binary_length(self._table.columns[index])
        return 0 if pc.min(lengths).as_py() else len(self._table) - len(pc.indices_nonzero(lengths))

    def _assign_by_position(self, id_roles: list[str]) -> None:
        """Assign the columns of a table without a header: the ids, then a rating or an event type, then a time."""
        table, get_unassigned = self._table, self._assigner.get_unassigned
        time_pattern = r"\d{8}|\d+[-/.]\w+[-/.]\d+"
        self._names = [""] * len(self._names)
        # A date is no id. Where one precedes the ids, the order of the columns is not the conventional one.
        id_indices = get_unassigned()[: sum(role not in self.indices for role in id_roles)]
        early_dates = [index for index in id_indices if self._has_only(index, _ISO_DATE)]
        self._assign_role("time", early_dates)
        for role in id_roles[::-1] if dataset_formats.is_amazon_2018_ratings(table) else id_roles:
            candidates = (index for index in get_unassigned() if not (early_dates and self._has_only(index, _FRACTION)))
            self._assign_role(role, candidates)
        is_event_requested = "event" in self.indices
        self._assign_role("event", self._find_event_columns())
        if "event" in self.indices:
            self._assign_role("time", (index for index in get_unassigned() if self._has_only(index, time_pattern)))
            following = [index for index in get_unassigned() if index == self.indices["event"] + 1]
            self._assign_role("value", (index for index in following if self._has_only(index, r"[-\d.]+$")))
        elif not early_dates:
            self._assign_role("rating", (i for i in get_unassigned()[:1] if not self._has_only(i, time_pattern)))
            self._assign_role("time", get_unassigned())
        for role, index in self.indices.items():
            table.names[index] = role
        message = f"no header was found, so the columns were read as {self.format_assignment()}"
        may_be_header = len(table) and len(id_roles) > 1 and not re.search(r"\d", "".join(table.get_row(0)))
        if early_dates or ("event" in self.indices and not is_event_requested):
            flags = ", ".join(f"--{role}-column" for role in (*id_roles, "event", "rating", "time"))
            emit_warning(f"{table.source}: {message}; to change that, give a column's number to {flags}")
        elif self._assigner.options.header is None and may_be_header and "item" in self.indices:
            emit_warning(
                f"{table.source}: {message}; if line {table.lines[0]} names them, give --user-column and --item-column"
            )
        else:
            self.notes.append(message)


def strip_name_prefixes(table: Table, options: ImportOptions) -> Table:
    """Return `table` with the flattened names of nested fields shortened, as from `items.quantity` to `quantity`.

    A name stays if it has a role as it is, if `options` name it, or if its last part has no role or is taken.
    """

    def has_role(name: str) -> bool:
        is_log_name = any(pattern.fullmatch(normalize_name(name)) for pattern in LOG_COLUMN_NAMES.values())
        return is_log_name or get_role(name) in ("user", "item", "time")

    names, requested_names = list(table.names), set(map(normalize_name, options.named_columns))
    for index, name in enumerate(table.names):
        last_part = name.rpartition(".")[2]
        is_fixed = has_role(name) or normalize_name(name) in requested_names or _UNRELATED_NAME.search(name.lower())
        if not is_fixed and has_role(last_part) and normalize_name(last_part) not in map(normalize_name, names):
            names[index] = last_part
    return table if names == table.names else replace(table, names=names)


def is_reversed_status(text: str) -> bool:
    """Return whether the order status `text` says that the whole order was refunded, cancelled or never paid."""
    words = r"refunded|cancell?ed|void(ed)?|returned|failed|declined|rejected|chargeback|chargedback"
    words += "|abandoned|incomplete|(checkout)?draft|fraud"
    return re.fullmatch(rf"(wc|order|payment|fully|customer)?({words})(by\w+)?", normalize_name(text)) is not None


def _find_conflicting_row(table: Table, key_index: int, value_index: int) -> int | None:
    """Return a row whose key also occurs with another value, or `None`. Cells without a letter or digit are ignored."""
    keys, values = table.encode_column(key_index), table.encode_column(value_index).map_values(str.casefold)
    has_content = re.compile(r"\w").search
    rows = np.flatnonzero(keys.match_rows(has_content) & values.match_rows(has_content))
    last_values = np.zeros(len(keys.values), np.int32)
    last_values[keys.codes[rows]] = values.codes[rows]
    conflicts = rows[last_values[keys.codes[rows]] != values.codes[rows]]
    return int(conflicts[0]) if len(conflicts) else None


def _is_one_to_one(table: Table, first: int, second: int) -> bool:
    """Return whether the columns `first` and `second` are two ids of the same things, the first as complete."""
    has_content = re.compile(r"\w").search
    has_first, has_second = (table.encode_column(index).match_rows(has_content) for index in (first, second))
    is_complete = not (has_second & ~has_first).any()
    return is_complete and all(
        _find_conflicting_row(table, *pair) is None for pair in ((first, second), (second, first))
    )
