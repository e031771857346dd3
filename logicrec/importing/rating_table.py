"""Parsing the rows of one table of ratings or events into `Events`, with a count of the rows that are left out."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from logicrec.common.arrays import Array, Floats, Indices, Mask
from logicrec.common.errors import InputError, emit_warning
from logicrec.common.placeholders import is_placeholder
from logicrec.importing import event_types
from logicrec.importing.event_types import classify_event
from logicrec.importing.events import Events
from logicrec.importing.id_checks import check_ids
from logicrec.importing.item_lists import expand_item_lists
from logicrec.importing.rating_columns import (
    COUNT_NAME,
    MISSING_ID_MARKERS,
    RatingColumns,
    is_reversed_status,
    strip_name_prefixes,
)
from logicrec.importing.rating_scales import Scale, parse_rating_values
from logicrec.importing.row_filters import evaluate_condition
from logicrec.tables.headers import ColumnAssigner, is_id_name, normalize_name
from logicrec.tables.numbers import encode_number_column, parse_numbers
from logicrec.tables.options import ImportOptions
from logicrec.tables.table import EncodedColumn, Table, format_count, quote_cell
from logicrec.tables.timestamps import parse_clock_times, read_times

_MISSING_ITEM_MARKERS = frozenset({"NULL", "\\N", "#N/A", "(not set)", "undefined"})
_NEGATIVE_AMOUNT = re.compile(r"[^\d\s]{0,3} ?[-(][^\d\s]{0,3} ?[\d.,]*[1-9]")
_FALSE_TEXTS = frozenset({"false", "no", "n", "f", "0", "0.0", "0.00"})


class RatingTableParser:
    """Parses one table in two steps, because the tables of a domain share a scale that is inferred in between.

    The constructor assigns the columns and reads the ids, the event types and the rating cells. `parse_rows` then
    applies the scale.

    Attributes:
        is_usable: A mask of the rows that are not left out so far.
        skipped_counts: The number of rows that were left out, by a phrase that gives the reason.
        added_row_count: The number of refunds that `parse_rows` added for the lines of refunded orders.
        file_row_counts: The number of rows that `parse_rows` returned from each file of a log.
        rating_cells: The text of each row's rating, which is empty where it has none.
        rating_values: The number of each of `rating_cells.values`, or NaN; empty if the table has no ratings.
    """

    def __init__(
        self,
        table: Table,
        options: ImportOptions,
        is_excluded: Callable[[str], bool],
        *,
        domain: str,
        with_users: bool,
        with_domains: bool,
        is_import: bool,
    ) -> None:
        """`is_excluded` tests an item id. Unless `is_import`, messages name no flag that only `import` has."""
        self.table = table = expand_item_lists(strip_name_prefixes(table, options), options)
        self._options, self._with_users, self._is_import = options, with_users, is_import
        self._assigner = ColumnAssigner(table, options)
        self._context_indices = self._assigner.match_names(options.context)
        self._assigner.assigned.update(self._context_indices)
        self.columns = RatingColumns(self._assigner, with_users, with_domains, domain)
        self._indices, self.notes = self.columns.indices, [*table.notes, *self.columns.notes]
        self.is_usable, self.skipped_counts = np.ones(len(table), bool), Counter[str]()
        self.added_row_count, self.file_row_counts = 0, np.zeros(0, np.int64)
        self.texts: dict[str, EncodedColumn] = {
            role: _blank_placeholders(table.encode_column(self._indices[role]))
            for role in ("order", "session")
            if role in self._indices
        }
        self._apply_conditions()
        self.texts["user"] = self._read_ids("user") if with_users else EncodedColumn.from_constant("", len(table))
        if "event" in self._indices:
            self.texts["type"] = _blank_placeholders(table.encode_column(self._indices["event"]))
        self._refunded_orders = np.zeros(0, np.int32)
        self.texts["item"] = self._read_ids("item")
        if options.exclude_items:
            self.skip_rows(self.texts["item"].match_rows(is_excluded), "of excluded items")
        if "domain" in self._indices:
            self.texts["domain"] = table.encode_column(self._indices["domain"])
        self.rating_cells = self._read_rating_cells()
        has_ratings = any(self.rating_cells.values)
        self.rating_values = parse_rating_values(self.rating_cells.values) if has_ratings else np.zeros(0)

    @property
    def is_log(self) -> bool:
        """Whether the table has event types, orders, sessions, quantities or refunds, and not just ratings."""
        has_reversals = bool(self.columns.status_indices or self.columns.reversal_indices)
        return has_reversals or not self._indices.keys().isdisjoint(("event", "order", "session", "quantity"))

    @property
    def implied_type(self) -> str | None:
        """The event type of the rows if the table has no event column, and otherwise `None`."""
        if "event" in self._indices:
            return None
        if self.columns.is_return_table:
            return event_types.RETURN
        if len(self.rating_values) and "quantity" not in self._indices:
            return event_types.RATING
        has_orders = self.is_log and self._indices.keys() & {"order", "quantity", "session"} != {"session"}
        return event_types.PURCHASE if has_orders else event_types.INTERACTION

    @property
    def rating_column_name(self) -> str:
        """The name of the column of `rating_cells`."""
        return self.table.names[self._indices["rating"]]

    def skip_rows(self, rows: Mask, reason: str, warns: bool = False, advice: str = "") -> None:
        """Leave out the usable rows in the mask `rows`. `reason` continues the phrase `3 rows`."""
        rows = rows & self.is_usable
        if count := int(np.count_nonzero(rows)):
            if warns:
                location = self.table.format_location(int(rows.argmax()))
                rows_text = format_count(count, "row")
                emit_warning(f"{location}: left out {rows_text} {reason}, of which this is the first{advice}")
            self.skipped_counts[reason] += count
            self.is_usable &= ~rows

    def reject_rows(self, rows: Mask, role: str, cause: str) -> None:
        """Raise `InputError` for the first usable row in the mask `rows`, or with `skip_bad_rows` leave them out.

        If no row would remain, the column probably has another role, and the error lists the roles of the columns.
        """
        rows = rows & self.is_usable
        if not rows.any():
            return
        if np.array_equal(rows, self.is_usable):
            flags = ", ".join(f"--{name}-column" for name in dict.fromkeys((role, "event")) if name != "domain")
            advice = f". No row is usable with the columns {self.columns.format_assignment()}; see {flags} and --ignore"
        elif self._options.skip_bad_rows:
            return self.skip_rows(rows, f"with a {role} that cannot be used", warns=True)
        else:
            advice = ", or leave such rows out with --skip-bad-rows"
        raise self.table.make_cell_error(int(rows.argmax()), self._indices[role], cause + advice)

    def _find_order_header_rows(self, has_value: Mask) -> Indices | slice:
        """Return for each row the row that holds its value, in a column that is filled in the rows of `has_value`.

        Some exports fill the fields of an order only on its first line. For any other column, each row is its own.
        """
        orders = self.texts.get("order")
        if orders is None or has_value.all():
            return slice(None)
        rows = np.arange(len(orders))
        first_rows = np.full(len(orders.values), len(rows))
        np.minimum.at(first_rows, orders.codes, rows)
        header_rows = np.where(orders.get_nonempty_mask(), first_rows[orders.codes], rows)
        return slice(None) if (has_value & (header_rows != rows)).any() else header_rows

    def _read_order_field(self, index: int) -> EncodedColumn:
        """Return the column at `index`, with a value on the first line of an order copied to its other lines."""
        cells = self.table.encode_column(index)
        if "order" not in self.texts:
            return cells
        return EncodedColumn(cells.values, cells.codes[self._find_order_header_rows(cells.get_nonempty_mask())])

    def _apply_conditions(self) -> None:
        """Skip the rows that fail a `--keep-rows` condition, and warn of each condition whose column is missing."""
        for condition in self._options.row_conditions:
            for index in self._assigner.match_names([condition.column])[:1]:
                is_match = evaluate_condition(self.table, index, condition, self._options)
                header_rows = self._find_order_header_rows(self.table.encode_column(index).get_nonempty_mask())
                self.skip_rows(~is_match[header_rows], f"that fail --keep-rows {str(condition)!r}")
                break
            else:
                emit_warning(f"{self.table.source}: --keep-rows does not apply, as no column is {condition.column!r}")

    def _read_ids(self, role: str) -> EncodedColumn:
        """Return the validated id column of `role`, skipping rows without an id. Raise `InputError` if all are
        empty.
        """
        index = self._indices[role]
        cells = self._read_order_field(index) if role == "user" else self.table.encode_column(index)
        advice = ""
        if self.is_log and role == "user":
            cells = _blank_placeholders(cells, MISSING_ID_MARKERS.union(self.columns.find_guest_ids()))
            advice = self._suggest_user_column(self.is_usable & ~cells.get_nonempty_mask())
        elif self.is_log:
            cells = _blank_placeholders(cells, _MISSING_ITEM_MARKERS)
            self._take_order_refunds(~cells.get_nonempty_mask())
        check_ids(cells, self.table, index)
        if len(cells) and not any(cells.values):
            name = quote_cell(self.table.names[index])
            raise InputError(f"column {name} is empty; name another with --{role}-column", self.table.source)
        self.skip_rows(~cells.get_nonempty_mask(), f"with no {role}", warns=True, advice=advice)
        return cells

    def _suggest_user_column(self, has_no_user: Mask) -> str:
        """Return advice that names a column with a user for each row in the mask `has_no_user`, if there is one."""
        if not has_no_user.any():
            return ""
        indices = self.columns.find_other_user_columns()
        for index in [*indices, *([self._indices["session"]] if "session" in self._indices else [])]:
            if _blank_placeholders(self._read_order_field(index)).get_nonempty_mask()[self.is_usable].all():
                return f"; --user-column {quote_cell(self.table.names[index])} would keep them"
        return ""

    def _take_order_refunds(self, has_no_item: Mask) -> None:
        """Skip each return in the mask `has_no_item` whose order has lines, and record that order as refunded."""
        if "order" not in self.texts or "type" not in self.texts or not has_no_item.any():
            return
        orders, types = self.texts["order"], self.texts["type"]
        rows = has_no_item & self.is_usable & orders.get_nonempty_mask() & types.match_rows(_is_return)
        rows &= np.isin(orders.codes, orders.codes[~has_no_item & types.match_rows(_is_purchase)])
        self._refunded_orders = orders.codes[rows]
        self.skip_rows(rows, "replaced by a refund of each line of their order")

    def _read_rating_cells(self) -> EncodedColumn:
        """Return the rating column. Without one, the value of an event such as `rate` is its rating."""
        table, blank = self.table, EncodedColumn.from_constant("", len(self.table))
        if "rating" not in self._indices:
            if "value" not in self._indices or "type" not in self.texts:
                return blank
            is_rating = self.texts["type"].match_rows(lambda name: classify_event(name) == "rating")
            if not is_rating.any():
                return blank
            self._indices["rating"] = self._indices["value"]
            return table.encode_column(self._indices["value"]).replace_rows(~is_rating, "")
        cells = table.encode_column(self._indices["rating"])
        if len(table) and self._with_users and not any(cells.values) and "event" not in self._indices:
            emit_warning(
                f"{table.source}: column {quote_cell(self.rating_column_name)} is empty, so every row is a like"
            )
        return cells

    def parse_rows(self, scales: Sequence[tuple[Scale, Mask]], is_log: bool) -> Events:
        """Return the usable rows. `scales` pairs each scale with a mask of the rows on it.

        With `is_log`, every row gets an event type, and each refunded or cancelled line is followed by a refund.
        """
        numbers: dict[str, Floats] = {
            name: self._read_numbers(name) for name in ("quantity", "value") if name in self._indices
        }
        if is_log:
            self.texts["type"] = self._infer_types(numbers)
        if len(self.rating_values):
            numbers["rating"] = np.full(len(self.table), np.nan)
            for scale, rows in scales:
                if scale.kind != "likes":
                    np.copyto(numbers["rating"], self._compute_probabilities(scale, rows), where=rows)
        if (times := self._read_times()) is not None:
            numbers["time"] = times
        contexts = {self.table.names[index]: self.table.encode_column(index) for index in self._context_indices}
        self._report_columns()
        events = Events(dict(self.texts), numbers, contexts)
        if not is_log:
            return events.take(self.is_usable)
        is_reversed = self._match_reversed_lines()
        refunded_quantities = numbers.get("quantity")
        if refunded_quantities is not None and self.columns.reversed_quantity_indices:
            quantities = self._sum_reversed_quantities()
            refunded_quantities = np.where(is_reversed, refunded_quantities, quantities)
            is_reversed |= (quantities > 0) & self.is_usable & self.texts["type"].match_rows(_is_purchase)
        copy_counts = self.is_usable + is_reversed.astype(np.int8)
        file_indices = self.table.get_file_indices() if self.table.files else None
        counts = [copy_counts.sum()] if file_indices is None else np.bincount(file_indices, copy_counts)
        self.file_row_counts = np.array(counts, np.int64)
        if not is_reversed.any():
            return events.take(self.is_usable)
        rows = np.repeat(np.arange(len(events)), copy_counts)
        events, is_refund = events.take(rows), np.diff(rows, prepend=-1) == 0
        events.texts["type"] = events.texts["type"].replace_rows(is_refund, event_types.REFUND)
        if refunded_quantities is not None:
            events.numbers["quantity"][is_refund] = refunded_quantities[rows[is_refund]]
        self.added_row_count = int(is_refund.sum())
        return events

    def _sum_reversed_quantities(self) -> Floats:
        """Return for each row the total of its refunded, returned and cancelled quantities."""
        total = np.zeros(len(self.table))
        for index in self.columns.reversed_quantity_indices:
            cells = encode_number_column(self.table, index)
            total += np.abs(np.nan_to_num(parse_numbers(cells.values)))[cells.codes]
        return total

    def _read_numbers(self, role: str) -> Floats:
        """Return the column of `role` as numbers, with NaN for an empty cell. A quantity must be a number."""
        cells = encode_number_column(self.table, self._indices[role])
        # Accounting exports write a negative number as (2) or 2-.
        texts = [f"-{text.strip('()-')}" if text.endswith((")", "-")) else text for text in cells.values]
        numbers = parse_numbers(texts)
        if role == "quantity":
            is_invalid = np.isnan(numbers) & ~np.array(list(map(is_placeholder, cells.values)), bool)
            self.reject_rows(is_invalid[cells.codes], role, "which is not a number; correct it")
        return numbers[cells.codes]

    def _infer_types(self, numbers: dict[str, Floats]) -> EncodedColumn:
        """Return each row's event type. A purchase of a negative quantity or amount of money is a return."""
        if (types := self.texts.get("type")) is not None:
            is_untyped = ~types.get_nonempty_mask()
            types = types.replace_rows(is_untyped & self.rating_cells.get_nonempty_mask(), event_types.RATING)
            self.skip_rows(~types.get_nonempty_mask(), "with no event type", warns=True)
        else:
            types = EncodedColumn.from_constant(self.implied_type or "", len(self.table))
        if (quantities := numbers.get("quantity")) is not None:
            is_purchase = types.match_rows(lambda name: classify_event(name) in ("purchase", None))
            self.skip_rows(types.match_rows(_is_purchase) & (quantities == 0), "with a quantity of 0")
            types = types.replace_rows(is_purchase & (quantities < 0), event_types.RETURN)
            is_return = types.match_rows(_is_return)
            np.abs(quantities, out=quantities, where=is_return)
        for index in self.columns.amount_indices:
            is_negative = self.table.encode_column(index).match_rows(_NEGATIVE_AMOUNT.match)
            types = types.replace_rows(is_negative & types.match_rows(_is_purchase), event_types.RETURN)
        return types

    def _match_reversed_lines(self) -> Mask:
        """Return a mask of the usable purchases whose status says that they were refunded, cancelled or returned."""
        is_reversed = np.zeros(len(self.table), bool)
        if len(self._refunded_orders):
            is_reversed |= np.isin(self.texts["order"].codes, self._refunded_orders)
        for index in self.columns.status_indices:
            is_reversed |= self._read_order_field(index).match_rows(is_reversed_status)
        for index in self.columns.reversal_indices:
            # A whole order is cancelled, but a single line may be refunded or returned.
            is_order_field = "cancel" in normalize_name(self.table.names[index])
            cells = self._read_order_field(index) if is_order_field else self.table.encode_column(index)
            is_reversed |= cells.match_rows(
                lambda text: not _is_missing_time(text) and text.lower() not in _FALSE_TEXTS
            )
        if not is_reversed.any():
            return is_reversed
        return is_reversed & self.is_usable & self.texts["type"].match_rows(_is_purchase)

    def match_unrated_values(self, scale: Scale | None) -> Mask:
        """Return a mask of the `rating_values` that `--unrated` or `scale` declare to mean no rating."""
        markers = {text.casefold() for text in self._options.unrated}
        is_marker = np.array([text.casefold() in markers for text in self.rating_cells.values], bool)
        numbers = [*parse_rating_values(list(self._options.unrated)), *((scale and scale.unrated) or ())]
        return is_marker | np.isin(self.rating_values, numbers)

    def _compute_probabilities(self, scale: Scale, rows: Mask) -> Floats:
        """Return each row's rating on `scale` as a probability, or NaN, and check the rows in the mask `rows`."""
        codes, is_unrated = self.rating_cells.codes, self.match_unrated_values(scale)
        is_blank = np.array([not text for text in self.rating_cells.values], bool)
        probabilities = np.where(is_unrated, np.nan, scale.to_probabilities(self.rating_values))
        if not np.isnan(probabilities).any():
            return probabilities[codes]
        is_invalid = np.isnan(probabilities) & ~is_blank & ~is_unrated
        is_text = np.isnan(self.rating_values)
        self.reject_rows(rows & (is_invalid & is_text)[codes], "rating", "which is not a rating; correct it")
        advice = "give another --scale" if self._is_import else "correct it"
        cause = f"which is outside the scale ({scale.description}); {advice}, name it with --unrated"
        self.reject_rows(rows & is_invalid[codes], "rating", cause)
        if "type" in self.texts:  # Any other event happened, whether or not it was rated.
            rows = rows & self.texts["type"].match_rows(lambda name: classify_event(name) == "rating")
        self.skip_rows(rows & is_unrated[codes], "marked as unrated")
        if self._with_users:  # Someone who lists an item in a history without a rating likes it.
            self.skip_rows(rows & is_blank[codes], "with no rating", warns=True)
        return probabilities[codes]

    def _read_times(self) -> Floats | None:
        """Return each row's time or NaN, or `None` if no row has one."""
        if "time" not in self._indices or not len(self.table):
            return None
        table, column = self.table, self._indices["time"]
        times = read_times(table, column, self._options.date_format)
        if "clock" in self._indices:
            clock_times = parse_clock_times(table.encode_column(self._indices["clock"]))
            times = times if clock_times is None else times + clock_times
        if (is_missing := np.isnan(times)).any():
            is_invalid, cells = is_missing.copy(), table.encode_column(column).take(is_missing)
            is_invalid[is_missing] = ~EncodedColumn.from_texts(cells.to_list()).match_rows(_is_missing_time)
            self.reject_rows(is_invalid, "time", "which is not a time; give its --date-format, such as '%d/%m/%Y'")
            times = times[self._find_order_header_rows(~is_missing)]
            rows = np.isnan(times) & self.is_usable
            if rows.any() and not is_missing.all():
                location, count = table.format_location(int(rows.argmax())), format_count(int(rows.sum()), "row")
                emit_warning(f"{location}: no time in {count}, of which this is the first; they count as the latest")
        return None if is_missing.all() else times

    def select_titles(self) -> Table | None:
        """Return the item ids and titles of the usable rows of an order log, or `None` if it has no titles."""
        if "title" not in self._indices:
            return None
        columns = [self.table.columns[self._indices[role]] for role in ("item", "title")]
        titles = replace(self.table, names=["item_id", "title"], columns=columns, notes=[], has_header=True)
        return titles if self.is_usable.all() else titles.take_rows(np.flatnonzero(self.is_usable))

    def _report_columns(self) -> None:
        """Note the roles of a log's columns and the unused columns, and warn of one that may hold ratings."""
        table, unused = self.table, self._assigner.get_unassigned()
        if self.is_log and table.has_header:
            self.notes.append(f"read the columns as {self.columns.format_assignment()}")
        if unused:
            names = ", ".join(quote_cell(table.names[index]) for index in unused)
            self.notes.append(f"did not use {names}" + " (see --context, --items)" * self._is_import)
        for index in unused if self._indices.keys().isdisjoint(("rating", "event")) else ():
            is_type_name = re.fullmatch(r"(transaction|record|invoice|line)?type", normalize_name(table.names[index]))
            # Longer values that name no event, such as `movie` or `online`, describe something else.
            if is_type_name and len(codes := table.encode_column(index).values) > 1 and max(map(len, codes)) <= 2:
                name = quote_cell(table.names[index])
                emit_warning(
                    f"{table.source}: every row is a like; if {name} holds codes of event types, give --event-column"
                    f" {name} and --positive-events"
                )
                return
        if not self._indices.keys().isdisjoint(("rating", "event", "order", "quantity")):
            return
        for index in unused:
            name = table.names[index]
            if (
                name == "column 1"
                or is_id_name(name)
                or COUNT_NAME.search(key := normalize_name(name))
                or "price" in key
            ):
                continue
            values: Array = parse_rating_values(table.columns[index][:200].to_pylist())
            if len(set(values.tolist())) > 1 and (np.abs(values) <= 10).all():
                name = quote_cell(name)
                emit_warning(
                    f"{table.source}: every row is a like; if {name} holds ratings, give --rating-column {name}"
                    + f", or if quantities, --quantity-column {name}" * bool((values < 0).any())
                )


def _is_missing_time(text: str) -> bool:
    """Return whether `text` is a placeholder, or the zero date that MySQL writes for a missing one."""
    return is_placeholder(text) or text.startswith("0000-00-00")


def _is_purchase(name: str) -> bool:
    return classify_event(name) == "purchase"


def _is_return(name: str) -> bool:
    return classify_event(name) == "return"


def _blank_placeholders(cells: EncodedColumn, markers: frozenset[str] = MISSING_ID_MARKERS) -> EncodedColumn:
    """Return `cells` with the `markers` of a missing value, such as `NULL`, replaced by the empty text."""
    has_markers = not (markers - {""}).isdisjoint(cells.values)
    return cells if not has_markers else cells.map_values(lambda text: "" if text in markers else text)
