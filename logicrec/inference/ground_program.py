"""Loading a program and grounding its queries and evidence, which all of ProbLog's tasks start with."""

import re
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError, format_suggestion
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.validation import warn_of_quoting_mismatches
from logicrec.inference.circuits.formula import GroundProgram
from logicrec.inference.engine import Engine
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding.program_analysis import EVIDENCE, QUERY
from logicrec.inference.grounding.tabling import ground_by_tabling
from logicrec.inference.problog import client
from logicrec.inference.problog.program_writer import format_program

Path = str | PathLike[str]
ProgramSource = KnowledgeBase | Path | Iterable[Path]
_UNKNOWN_PREDICATE_MESSAGE = re.compile(r"No clauses found for '(.+?/\d+)'")


def load_program(program: ProgramSource, trust: bool, time_limit: float) -> KnowledgeBase:
    """Return `program` as a knowledge base. Raises `InputError` if it is invalid, or `time_limit` is not positive."""
    if not time_limit > 0:
        raise InputError(f"time_limit (--time-limit) must be a positive number of seconds; got {time_limit}")
    if not isinstance(program, KnowledgeBase):
        program = KnowledgeBase.load(*([program] if isinstance(program, str | PathLike) else program), trust=trust)
    warn_of_quoting_mismatches(program, among_ids=True)
    return program


def format_relevant_program(kb: KnowledgeBase) -> str:
    """Return the clauses that the queries, the evidence and the directives of `kb` depend on, as ProbLog text."""
    engine = Engine(kb)
    directive_calls = [predicate for clause in engine.program.directives for predicate in clause.reads]
    return format_program(engine, engine.dependencies([QUERY, *EVIDENCE, *directive_calls]))


def ground_queries(kb: KnowledgeBase, timeout: float) -> GroundProgram | list[client.ProblogAnswer]:
    """Return the ground program of the queries and the evidence of `kb`; its answers if it sets its own semiring.

    Raises:
        InputError: If the program has a run-time error.
        LimitError: If grounding takes more than `timeout` seconds, or too much memory.
    """
    deadline = Deadline(timeout)
    with suppress(UnsupportedProgramError):
        return ground_by_tabling(kb, deadline)
    text = format_relevant_program(kb)
    try:
        return client.run_problog(text, deadline.remaining, kb, unknown_fails=False, ground_only=True)
    except LimitError:
        raise
    except InputError as error:
        defined = [rule.head.predicate for rule in kb.rules] + [p for clause in kb.general for p in clause.defines]
        unknown = _UNKNOWN_PREDICATE_MESSAGE.match(error.cause)
        hint = format_suggestion(unknown[1], map(str, [*kb.relations, *defined])) if unknown else ""
        raise InputError(error.cause.removesuffix(".") + hint, error.path, error.line) from None
