"""The checks that prevent an untrusted program from running Python or opening files."""

from collections.abc import Callable
from typing import Any

from problog.engine import DefaultEngine

from logicrec.common.errors import InputError
from logicrec.logic.constants import decode_constant
from logicrec.logic.parsing import from_problog, get_arguments, get_goal_predicate, has_functor, iterate_goals
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import iterate_subterms
from logicrec.logic.terms import LIST, Compound, Term

SAFE_LIBRARIES = frozenset(
    {"aggregate", "apply", "aproblog", "assert", "builtin", "collect", "control", "cut"}
    | {"lists", "lists.py", "record", "scope", "string", "string.py"}
)
"""ProbLog's own libraries that open no file."""
# For each of ProbLog's built-ins that loads a file, the argument that names it.
_FILE_ARGUMENT = {"consult/1": 0, "./2": 0, "use_module/1": 0, "use_module/2": 0}
_FILE_ARGUMENT |= {"_consult/2": 1, "_use_module/2": 1, "_use_module/3": 1}
_LOADERS = frozenset({"use_module", "_use_module", "_consult", "load_external", "csv_load", "sqlite_load"})


def get_library_name(source: Term) -> str | None:
    """Return the name in the term `library(name)`, or None for any other `source`."""
    return (
        decode_constant(str(get_arguments(source)[0])).removesuffix(".pl")
        if has_functor(source, "library", 1)
        else None
    )


def make_trust_error(goal: object, location: SourceLocation) -> InputError:
    """Return the error which says that `goal` at `location` requires `--trust`."""
    return InputError(f"{goal} would run Python or open files; if you trust this program, pass --trust", *location)


def check_no_file_loading(statement: Term, location: SourceLocation) -> None:
    """Raise `InputError` at `location` if `statement` contains a goal that loads a file or an unsafe library.

    Goals that are built at run time are rejected by the engine of `create_problog_engine`.
    """
    is_clause = isinstance(statement, Compound) and statement.functor == ":-"
    goals = list(iterate_goals(get_arguments(statement)[-1])) if is_clause else []
    if get_goal_predicate(statement).name in ("query", "evidence") and get_arguments(statement):
        goals += iterate_goals(get_arguments(statement)[0])
    for goal in goals:
        if has_functor(goal, "consult", 1) or (isinstance(goal, Compound) and goal.functor == LIST):
            raise make_trust_error(goal, location)
    for term in (*goals, *iterate_subterms(statement)):
        is_loader = isinstance(term, Compound) and decode_constant(term.functor) in _LOADERS
        if is_loader and get_library_name(get_arguments(term)[0]) not in SAFE_LIBRARIES:
            raise make_trust_error(term, location)


def create_problog_engine(trust: bool = False, **options: Any) -> DefaultEngine:
    """Return a ProbLog engine with `options`. Unless `trust` is set, its built-ins load only `SAFE_LIBRARIES`."""
    return (DefaultEngine if trust else _GuardedEngine)(**options)


class _GuardedEngine(DefaultEngine):
    """A ProbLog engine whose file-loading built-ins raise `InputError` for anything but `SAFE_LIBRARIES`."""

    def add_builtin(self, predicate: str, arity: int, function: Callable[..., Any]) -> None:
        """Register `function` as a built-in, wrapped in a check of its file argument if it loads files."""
        position = _FILE_ARGUMENT.get(f"{predicate}/{arity}")

        def call_guarded(*args: Any, **context: Any) -> Any:
            source = from_problog(args[position or 0])
            if predicate == "." or get_library_name(source) not in SAFE_LIBRARIES:
                raise make_trust_error(f"loading {source}", SourceLocation())
            return function(*args, **context)

        super().add_builtin(predicate, arity, function if position is None else call_guarded)
