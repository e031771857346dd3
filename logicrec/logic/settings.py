"""The settings that control learning: ProbFOIL's declarations and logicrec's additions."""

from dataclasses import dataclass, field
from typing import NamedTuple

from logicrec.logic.terms import Predicate, Rule

UNNAMED_SOURCE = "<text>"
"""The file name in error messages for a program that is parsed from a string."""


class SourceLocation(NamedTuple):
    """The file and line of a statement, in the order of `InputError`'s arguments."""

    path: str | None = None
    line: int | None = None


class Mode(NamedTuple):
    """A mode declaration: each argument is `+` (a bound variable), `-` (a new variable) or `c` (a constant)."""

    name: str
    argument_modes: tuple[str, ...]

    @property
    def predicate(self) -> Predicate:
        """The predicate that the mode is declared for."""
        return Predicate(self.name, len(self.argument_modes))

    def __str__(self) -> str:
        return f"{self.name}({','.join(self.argument_modes)})" if self.argument_modes else self.name


POSITIVE, EVIDENCE, NEGATIVE = EVENT_ROLES = ("positive", "evidence", "negative")


class EventType(NamedTuple):
    """The name of an event type in tables and requests, such as `view`, and which of `EVENT_ROLES` it has."""

    name: str
    role: str


@dataclass
class Settings:
    """The declarations of a program, such as `learn/1`, `base/1` and `mode/1`."""

    targets: list[Predicate] = field(default_factory=list)
    """From `learn/1`."""
    types: dict[Predicate, tuple[str, ...]] = field(default_factory=dict)
    """From `base/1`."""
    modes: list[Mode] = field(default_factory=list)
    example_mode: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    """From `option/2`, as plain text."""
    grammars: list[str] = field(default_factory=list)
    """From `grammar/1`: the names of shipped grammars."""
    shapes: list[Rule] = field(default_factory=list)
    """From `shape(Head, [Literal, ...])`: rule templates over a grammar's generic predicates."""
    ratings: list[Predicate] = field(default_factory=list)
    """From `ratings/1`: the predicates that hold ratings, for programs whose types are ambiguous."""
    contexts: dict[Predicate, Predicate] = field(default_factory=dict)
    """From `context(likeMusicMood/3, userMood/2)`: the request predicate for each rating context predicate."""
    event_types: dict[Predicate, EventType] = field(default_factory=dict)
    """From `event_type(viewMusic/3, view, evidence)`: the predicates that hold events."""
    source_locations: dict[tuple[str, object], SourceLocation] = field(default_factory=dict, compare=False, repr=False)
    """The location of each declaration, by keys such as `("learn", predicate)` and `("option", name)`."""
    invalid_declarations: list[tuple[Predicate, str, SourceLocation]] = field(
        default_factory=list, compare=False, repr=False
    )
    """The predicate, message and location of each. Only learning rejects them, as a program may define these names."""

    def get_location(self, declaration: str, subject: object = None) -> SourceLocation:
        """Return the location of the `declaration` (such as `"mode"`) for `subject`; an empty location if unknown."""
        return self.source_locations.get((declaration, subject), SourceLocation())
