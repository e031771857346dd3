"""The report that an import returns and prints."""

from dataclasses import dataclass, field
from typing import NamedTuple


class DomainSummary(NamedTuple):
    """The counts, rating scale and predicates of one imported domain."""

    users: int
    items: int
    """The number of items with a rating."""
    ratings: int
    likes: int
    repeats: int
    """The number of rows that repeat a user and item."""
    scale: str
    predicates: tuple[str, ...]


class EventSummary(NamedTuple):
    """The role of one event type, the number of its events, and the predicate that holds them."""

    role: str
    events: int
    predicate: str


class RowCounts(NamedTuple):
    """What became of the rows of one domain's tables: `read + added == kept + sum(skipped.values())`."""

    read: int
    added: int
    """The number of refunds that come from the status of a purchase, and have no row."""
    kept: int
    """The number of events, or of ratings including repeats."""
    skipped: dict[str, int]
    """The number of rows that were left out or merged, by reason."""

    def __str__(self) -> str:
        added = f", and {self.added:,} added as the refunds of refunded or cancelled lines" if self.added else ""
        parts = [f"{count:,} {reason}" for reason, count in self.skipped.items()]
        skipped = f"; left out: {', '.join(parts)}" if parts else ""
        return f"{self.read:,} read{added}; {self.kept:,} kept{skipped}"


@dataclass
class Summary:
    """What an import read, assumed and wrote. `str()` gives the text that `logicrec import` prints."""

    domains: dict[str, DomainSummary] = field(default_factory=dict)
    users: int = 0
    shared_users: dict[tuple[str, ...], int] = field(default_factory=dict)
    """For each pair of domains, and for all of them together."""
    rows: dict[str, RowCounts] = field(default_factory=dict)
    events: dict[str, dict[str, EventSummary]] = field(default_factory=dict)
    """By domain and event type. A domain of plain ratings is absent."""
    user_predicates: tuple[str, ...] = ()
    repeats_kept: bool = False
    notes: list[str] = field(default_factory=list)
    kept_changes: list[str] = field(default_factory=list)
    """The updates and erasures of the output directory that were applied. The counts in `domains` precede them."""

    def __str__(self) -> str:
        head = ["domain", "users", "items", "ratings", "likes", f"repeats {'kept' if self.repeats_kept else 'merged'}"]
        rows = [head, *([name, *(f"{count:,}" for count in domain[:5])] for name, domain in self.domains.items())]
        lines = [*_format_table(rows, [False, *[True] * 5]), ""]
        for name, event_types in self.events.items():
            rows = [[event, role, f"{count:,}", predicate] for event, (role, count, predicate) in event_types.items()]
            lines.append(f"Events of {name} (the positive ones are likes; see --positive-events, --negative-events)")
            lines += [*(f"  {line}" for line in _format_table(rows, [False, False, True, False])), ""]
        lines += [
            f"Rows of {name}: {row_counts}"
            for name, row_counts in self.rows.items()
            if row_counts.skipped or name in self.events
        ]
        if self.shared_users:
            shared = "; ".join(f"{' & '.join(names)} {count:,}" for names, count in self.shared_users.items())
            lines.append(f"Shared users, of {self.users:,}: {shared}")
        lines += [f"Scale of {name}: {domain.scale}" for name, domain in self.domains.items()]
        lines += [f"Facts of {name}: {', '.join(domain.predicates)}" for name, domain in self.domains.items()]
        lines += [f"Facts of users: {', '.join(self.user_predicates)}"] if self.user_predicates else []
        lines += ["", "Notes", *(f"- {note}" for note in self.notes)] if self.notes else []
        if self.kept_changes:
            lines += ["", "Changes kept (--start-over discards them)", *(f"- {line}" for line in self.kept_changes)]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        """Print the summary's text in IPython."""
        printer.text(str(self))  # type: ignore[attr-defined]


def _format_table(rows: list[list[str]], is_right_aligned: list[bool]) -> list[str]:
    """Return one line for each of `rows`, with the cells padded to align in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.rjust if is_right else str.ljust for is_right in is_right_aligned]
    return [
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)).rstrip()
        for row in rows
    ]
