"""The fields of a knowledge base, in a module that the loader and the validation can import."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from logicrec.data.relation import Relation
from logicrec.data.symbols import Symbols
from logicrec.logic.settings import Settings, SourceLocation
from logicrec.logic.terms import GeneralClause, Predicate, Rule
from logicrec.storage.journal import Journal


class FactRun(NamedTuple):
    """Consecutive rows of one relation, with no other clause between them in the source."""

    predicate: Predicate
    row_count: int


@dataclass(eq=False)
class ProgramData:
    """The ground facts (as columns), rules, general clauses and settings of a program. See `KnowledgeBase`."""

    symbols: Symbols = field(default_factory=Symbols)
    relations: dict[Predicate, Relation] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    general: list[GeneralClause] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    trusted: bool = False
    """Whether ProbLog may load Python and open files for this program."""
    source_locations: dict[str, SourceLocation] = field(default_factory=dict, repr=False)
    """The file and line of each rule and general clause, keyed by its text."""
    source_order: list[Rule | GeneralClause | FactRun] = field(default_factory=list, repr=False)
    """The clauses and facts in the order in which they were read, which decides the order of a `findall/3` list."""
    journal: Journal = field(default_factory=Journal, repr=False)
    """The recorded updates and erasures that these facts already include."""
    read_time: int = field(default_factory=time.time_ns, repr=False)
    """When the facts were read from their files or tables, in nanoseconds; 0 for those of a saved model."""
