"""Loading of ProbLog files and texts, including their `consult` and `csv_load` directives."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from logicrec.common.errors import InputError, LimitError, format_suggestion
from logicrec.data import validation
from logicrec.data.fact_parser import FactColumns, StatementBlock
from logicrec.data.program_data import ProgramData
from logicrec.logic import sandbox
from logicrec.logic.constants import decode_constant, encode_atom
from logicrec.logic.declarations import DECLARATIONS, apply_declaration
from logicrec.logic.parsing import (
    QUERY_PREDICATES,
    get_arguments,
    get_conjuncts,
    get_goal_predicate,
    get_list_elements,
    has_functor,
    to_clause,
)
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import check_trailing_text, parse_term
from logicrec.logic.terms import Compound, GeneralClause, Predicate, Rule, Term
from logicrec.storage.text_reader import read_text_blocks

MAX_STATEMENT_CHARACTERS = 50_000_000
MAX_CONSULT_DEPTH = 100
_FIRST_CHUNK_CHARACTERS, _CHUNK_CHARACTERS = 10_000, 4_000_000
_CONSULTS = frozenset(Predicate(name, 1) for name in ("consult", "use_module", "ensure_loaded", "include"))
_CONSULTS |= {Predicate("use_module", 2)}
_CSV_LOADS = frozenset({Predicate("csv_load", 2), Predicate("csv_load", 3)})
_BARE_DIRECTIVES = frozenset({Predicate("consult", 1), Predicate("use_module", 1), *_CSV_LOADS})
"""Goals that are directives even without `:-`."""


class Loader[Data: ProgramData]:
    """Reads any number of files or texts as one program into the empty knowledge base `kb`."""

    def __init__(self, kb: Data) -> None:
        self._kb = kb
        self._facts = FactColumns(self._kb.symbols, self._kb.source_order)
        self._seen: set[object] = set()
        self._depth = 0
        self._exports: dict[str | None, set[str]] = {}
        self._definition_locations: dict[Predicate, SourceLocation] = {}
        self._nonground_facts: list[tuple[Rule, SourceLocation]] = []
        self._nonground_declarations: list[Rule] = []

    def read_file(self, path: str | os.PathLike[str]) -> None:
        """Read the program in the file `path`, unless it was read before. Raises `InputError` if it is invalid."""
        if self._register_once(os.path.realpath(path)):
            self.read_blocks(read_text_blocks(path), os.fspath(path))

    def read_blocks(self, blocks: Iterable[str], path: str | None) -> None:
        """Read the program whose text is the concatenation of `blocks`. `path` is its file, for errors and directives.

        Raises:
            InputError: If a statement is invalid, or longer than `MAX_STATEMENT_CHARACTERS`.
        """
        remainder, line, pending = "", 1, ""
        for text in _split_chunks(blocks):
            pending += text
            # An unfinished statement is scanned again only when its text has doubled.
            if len(pending) > len(remainder):
                remainder, line = self._read_block(remainder + pending, path, line)
                pending = ""
            if len(remainder) > MAX_STATEMENT_CHARACTERS:
                cause = f"no full stop within {MAX_STATEMENT_CHARACTERS:,} characters; is a quote or comment left open?"
                raise LimitError(cause, path, line)
        remainder, line = self._read_block(f"{remainder}{pending}\n", path, line)
        check_trailing_text(remainder, SourceLocation(path, line))

    def finish_loading(self, validate: bool = True) -> Data:
        """Store the facts that were read, warn of likely mistakes if `validate`, and return the knowledge base.

        Raises:
            InputError: If a fact has a variable where a quoted constant was evidently meant.
        """
        kb = self._kb
        kb.relations = self._facts.build_relations()
        # A declaration with variables is a clause of the program only if the program calls it.
        if self._nonground_declarations:
            called = {literal.predicate for rule in kb.rules for literal in rule.body}
            called.update(*(clause.reads for clause in kb.general))
            kb.rules += [rule for rule in self._nonground_declarations if rule.head.predicate in called]
        if validate:
            validation.check_nonground_facts(kb, self._nonground_facts)
            validation.warn_of_built_in_names(kb)
            validation.warn_of_repeated_facts(kb)
            validation.warn_of_quoting_mismatches(kb)
        return kb

    def _register_once(self, key: object) -> bool:
        """Register `key` (a file, a table or a directive), and return whether this is its first registration."""
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _read_block(self, text: str, path: str | None, line: int) -> tuple[str, int]:
        """Read the complete statements of `text`, which starts at `line`; return the remaining text and its line."""
        consumed_count = self._facts.add_plain_facts(text)
        text, line = text[consumed_count:], line + text.count("\n", 0, consumed_count)
        block, start = StatementBlock(text), 0
        for row, statement, lines_before in block.iterate_unparsed_statements():
            location = SourceLocation(path, line + lines_before)
            term = parse_term(statement, location)
            if has_functor(term, ":-", 1) or get_goal_predicate(term) in _BARE_DIRECTIVES:
                # A consulted file's facts come after those above the directive.
                self._facts.add_block(block, start, row)
                start = row + 1
                self._run_directive(get_arguments(term)[0] if has_functor(term, ":-", 1) else term, location)
            elif fact := self._add_clause(term, location):
                constants = [str(arg) for arg in fact.head.args]
                for constant in constants:
                    self._kb.symbols.intern(constant)
                block.set_fact(row, float(str(fact.probability)), fact.head.name, constants)
            else:
                # The facts above a clause precede it in the source order.
                clause = self._kb.source_order.pop()
                self._facts.add_block(block, start, row)
                self._kb.source_order.append(clause)
                start = row + 1
        self._facts.add_block(block, start, len(block))
        return block.remainder, line + text.count("\n", 0, len(text) - len(block.remainder))

    def _add_clause(self, term: Term, location: SourceLocation) -> Rule | None:
        """Store the clause `term` and return None; return a ground fact instead, for the caller to store in columns."""
        if not self._kb.trusted:
            sandbox.check_no_file_loading(term, location)
        apply_declaration(self._kb.settings, term, location)
        clause = to_clause(term, location)
        for predicate in clause.defines if isinstance(clause, GeneralClause) else [clause.head.predicate]:
            self._record_definition(predicate, location)
        if isinstance(clause, GeneralClause) or clause.body or clause.variables or clause.head.negated:
            self._kb.source_locations.setdefault(
                clause.text if isinstance(clause, GeneralClause) else str(clause), location
            )
        if isinstance(clause, GeneralClause):
            self._kb.general.append(clause)
        elif clause.body or clause.head.negated or not isinstance(clause.probability, float):
            self._kb.rules.append(clause)
        elif not clause.variables:
            return clause
        elif get_goal_predicate(term) in DECLARATIONS:
            self._nonground_declarations.append(clause)
        else:
            self._kb.rules.append(clause)
            self._nonground_facts.append((clause, location))
        self._kb.source_order.append(clause)
        return None

    def _record_definition(self, predicate: Predicate, location: SourceLocation) -> None:
        """Record that `predicate` is defined at `location`.

        Raises:
            InputError: If two files define it and it is private to a module, as all modules share one namespace.
        """
        first_location = self._definition_locations.setdefault(predicate, location)
        modules = [self._exports[path] for path in (first_location.path, location.path) if path in self._exports]
        is_private = any(str(predicate) not in exports for exports in modules) and predicate not in QUERY_PREDICATES
        if first_location.path != location.path and is_private:
            raise InputError(
                f"{predicate} is also defined in {first_location.path}, and private to a module; rename one", *location
            )

    def _run_directive(self, body: Term, location: SourceLocation) -> None:
        """Execute the file-loading and `module/2` goals of the directive `body`; store its other goals for ProbLog."""
        deferred_goals: list[Term] = []
        for goal in get_conjuncts(body):
            predicate, args = get_goal_predicate(goal), get_arguments(goal)
            if (sources := get_list_elements(goal)) is not None:
                for source in sources:
                    self._consult_file(source, (), location)
            elif predicate in _CONSULTS:
                for source in get_list_elements(args[0]) or args[:1]:
                    self._consult_file(source, args[1:], location)
            elif predicate in _CSV_LOADS:
                self._load_table(*args, location=location)
            elif predicate == ("sqlite_load", 1) and self._kb.trusted:
                deferred_goals.append(
                    Compound("sqlite_load", (encode_atom(str(self._resolve_path(args[0], location).resolve())),))
                )
            elif predicate == ("module", 2):
                self._exports[location.path] = set(map(str, get_list_elements(args[1]) or ()))
            else:
                deferred_goals.append(goal)
        if deferred_goals:
            self._add_directive(
                deferred_goals[0] if len(deferred_goals) == 1 else Compound(",", tuple(deferred_goals)), location
            )

    def _add_directive(self, goal: Term, location: SourceLocation) -> None:
        """Store `:- goal` for ProbLog to run, unless it repeats an earlier `use_module`."""
        directive = Compound(":-", (goal,))
        if not (get_goal_predicate(goal).name == "use_module" and not self._register_once(directive)):
            self._add_clause(directive, location)

    def _consult_file(self, source: Term, imports: tuple[Term, ...], location: SourceLocation) -> None:
        """Read the file `source`; store a library, a Python module or a renaming import as a directive instead."""
        library = sandbox.get_library_name(source)
        if library is not None:
            # Without trust, library(db) provides only csv_load, which `_load_table` implements.
            if library != "db" or self._kb.trusted:
                self._add_directive(Compound("use_module", (source, *imports)), location)
            return
        if decode_constant(str(source)).lower().endswith(".py") and not self._kb.trusted:
            raise sandbox.make_trust_error(f"loading {source}", location)
        path = self._resolve_path(source, location, ("", ".pl", ".py"))
        has_renames = any(
            has_functor(entry, "as", 2) for import_list in imports for entry in get_list_elements(import_list) or ()
        )
        if path.suffix.lower() == ".py" or has_renames:
            self._add_directive(Compound("use_module", (encode_atom(str(path.resolve())), *imports)), location)
            return
        if self._depth >= MAX_CONSULT_DEPTH:
            raise LimitError(f"consult is nested more than {MAX_CONSULT_DEPTH} levels deep", *location)
        self._depth += 1
        self.read_file(path)
        self._depth -= 1

    def _load_table(self, *args: Term, location: SourceLocation) -> None:
        """Execute `csv_load(File, Name[, Options])` with `args`: add one fact per row, once for the same arguments."""
        from logicrec.tables import csv_load  # Deferred, as pyarrow is slow to import.

        source, name, option_list = (*args, "[]")[:3]
        if not isinstance(name, str):
            raise InputError(f"csv_load expects an atom as the predicate name, such as 'likes'; got {name}", *location)
        try:
            options = csv_load.parse_options(option_list)
        except InputError as error:
            raise InputError(error.cause, *location) from None
        path = self._resolve_path(source, location, allows_file_set=True)
        columns = csv_load.read_columns(path, **options)
        if columns[0] and self._register_once((path.resolve(), decode_constant(name), option_list)):
            self._facts.add_table(encode_atom(decode_constant(name)), columns)

    def _resolve_path(
        self, source: Term, location: SourceLocation, suffixes: tuple[str, ...] = ("",), allows_file_set: bool = False
    ) -> Path:
        """Return the existing file that is `source` plus one of `suffixes`, relative to the file of `location`.

        With `allows_file_set`, the result may also be a directory or a pattern.
        """
        source_text = str(source)
        # Backslashes in a Windows path are separators, not escapes.
        name = decode_constant(source_text.replace("\\u005c", "/").replace("\\u0009", "/t").replace("\\u000a", "/n"))
        path = Path(location.path or "").parent / name.replace("\r", "/r")
        for suffix in suffixes:
            if os.path.isfile(f"{path}{suffix}"):
                return Path(f"{path}{suffix}")
        from logicrec.tables.file_sets import is_file_set  # Deferred, as pyarrow is slow to import.

        if allows_file_set and is_file_set(str(path)):
            return path
        sibling_names = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        raise InputError(f"there is no file {path}{format_suggestion(path.name, sibling_names)}", *location)


def _split_chunks(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the text of `blocks` in fixed-length chunks, so that symbol codes do not depend on the file's encoding.

    The first chunk is short, because the declarations at the top of a file prevent `FactScanner` from reading it.
    """
    pending, size = "", _FIRST_CHUNK_CHARACTERS
    for block in blocks:
        pending, start = pending + block, 0
        while len(pending) - start >= size:
            yield pending[start : start + size]
            start, size = start + size, _CHUNK_CHARACTERS
        pending = pending[start:]
    yield pending
