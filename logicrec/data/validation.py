"""Warnings and errors for valid ProbLog that is probably a mistake, and for settings that learning cannot use."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from problog.engine import DefaultEngine

from logicrec.common.errors import InputError, emit_warning, format_suggestion
from logicrec.data.catalog_builder import get_id_columns
from logicrec.data.predicates import is_rating_name, is_title_name
from logicrec.data.program_data import ProgramData
from logicrec.data.relation import Relation
from logicrec.data.symbols import Column
from logicrec.logic.constants import decode_constant, encode_atom
from logicrec.logic.data_flow import get_defined_predicates
from logicrec.logic.settings import Mode, SourceLocation
from logicrec.logic.terms import Literal, Predicate, Rule, Var, iterate_variables

_CERTAIN_VARIABLE_NAME = re.compile(r"_.*|[A-Z]s?")
_LIKELY_VARIABLE_NAME = re.compile(r"[A-Z][0-9]")
_BOOLEAN_OPTIONS = ("repeats", "negation", "recursion")
_MAX_EXAMPLES = 3


def check_nonground_facts(kb: ProgramData, facts: Sequence[tuple[Rule, SourceLocation]]) -> None:
    """Check `facts` with variables for constants that lack their quotes, as in `likes(Ann,jazz)`; `same(X,X)` passes.

    Raises:
        InputError: If the predicate appears to hold data. A variable that may be intended only gives a warning.
    """
    derived_predicates = get_defined_predicates([*(rule for rule in kb.rules if rule.body), *kb.general])
    names_by_argument: dict[tuple[Predicate, int], set[str]] = {}
    messages = []
    for fact, location in facts:
        predicate, args = fact.head.predicate, fact.head.args
        variable_counts = Counter(iterate_variables(args))
        for position, arg in enumerate(args):
            if not isinstance(arg, Var) or variable_counts[arg] > 1 or _CERTAIN_VARIABLE_NAME.fullmatch(arg.name):
                continue
            names = names_by_argument.setdefault((predicate, position), set())
            names.add(arg.name)
            has_constant = any(isinstance(other, str) and other[0] != "[" for other in args)
            looks_like_data = predicate not in derived_predicates and (
                len(names) > 1 or (has_constant and fact.probability == 1)
            )
            cause = (
                f"{arg} is a variable, so {fact.head} holds for any value; "
                f"write {encode_atom(arg.name)} in quotes for a name, or _{arg} for a variable"
            )
            if _LIKELY_VARIABLE_NAME.fullmatch(arg.name) and len(names) == 1:
                messages += [str(InputError(cause, *location))] if predicate in kb.relations else []
            elif predicate in kb.relations or looks_like_data:
                raise InputError(cause, *location)
            else:
                messages.append(str(InputError(cause, *location)))
    for message in messages[:_MAX_EXAMPLES]:
        emit_warning(message)


def warn_of_built_in_names(kb: ProgramData) -> None:
    """Warn of each predicate of `kb` that redefines a ProbLog built-in."""
    built_ins = DefaultEngine().get_builtins()
    for predicate in dict.fromkeys([*kb.relations, *(rule.head.predicate for rule in kb.rules)]):
        if str(predicate) in built_ins:
            emit_warning(f"{predicate} is built into ProbLog, which rejects a program that defines it; rename it")


def warn_of_repeated_facts(kb: ProgramData) -> None:
    """Warn of each predicate of `kb` that has duplicate uncertain facts."""
    for predicate, relation in kb.relations.items():
        if rows := _find_duplicate_rows(relation):
            examples = relation.take_rows(np.array(rows[:_MAX_EXAMPLES]))
            columns = [kb.symbols.to_constants(column) for column in examples.columns]
            facts = [
                str(Literal(predicate.name, tuple(column[row] for column in columns))) for row in range(len(examples))
            ]
            emit_warning(
                f"uncertain facts are stated more than once: {_format_examples(facts, len(rows))}. "
                "Each statement is an independent choice, so 0.8 twice gives 0.96"
            )


def warn_of_quoting_mismatches(kb: ProgramData, among_ids: bool = False) -> None:
    """Warn of constants in `kb` that differ only in quoting and so do not unify, such as `1996` and `'1996'`.

    A model unifies such constants for users and items. `among_ids` selects whether only those, or only the others, are
    reported.
    """
    rule_constants = {
        arg: None
        for rule in kb.rules
        for literal in (rule.head, *rule.body)
        for arg in literal.args
        if isinstance(arg, str) and kb.symbols.find_code(arg) < 0
    }
    # Without its quotes, a text that starts with a capital would be a variable.
    quoted = [
        symbol
        for symbol in chain(kb.symbols.constants, rule_constants)
        if symbol[0] in "'\"" and not symbol[1].isupper()
    ]
    has_unquoted_forms = kb.symbols.find_codes(symbol[1:-1] for symbol in quoted) >= 0
    candidates = [
        symbol
        for symbol, has_unquoted_form in zip(quoted, has_unquoted_forms, strict=True)
        if has_unquoted_form or symbol[1:-1] in rule_constants
    ]
    if not candidates:
        return
    # Titles are not join keys: the title '1984' is unrelated to the id 1984.
    is_joinable = np.zeros(len(kb.symbols), dtype=bool)
    for predicate, relation in kb.relations.items():
        for column in relation.columns[: 1 if is_title_name(predicate.name.lower()) else None]:
            if column.dtype == np.int32:
                is_joinable[column] = True
    is_id = np.zeros(len(kb.symbols), dtype=bool)
    for column in _collect_id_columns(kb):
        is_id[column if column.dtype == np.int32 else []] = True
    pairs = [
        f"{symbol[1:-1]} and {symbol}"
        for symbol in candidates
        if symbol in rule_constants or is_joinable[kb.symbols.find_code(symbol)]
        if is_id[kb.symbols.find_id_codes(decode_constant(symbol))].any() == among_ids
    ]
    if pairs:
        emit_warning(f"these are different constants and will not match: {_format_examples(pairs, len(pairs))}")


def _collect_id_columns(kb: ProgramData) -> list[Column]:
    """Return the columns of `kb` that define users and items; without types, those of predicates named like ratings."""
    if id_columns := get_id_columns(kb):
        return list(chain.from_iterable(id_columns.values()))
    ratings = [facts for predicate, facts in kb.relations.items() if is_rating_name(predicate.name)]
    return [column for facts in ratings for column in facts.columns[:2]]


def check_settings(kb: ProgramData, targets: list[Predicate], external: set[Predicate]) -> None:
    """Check the settings of `kb` for learning `targets`, and warn of modes and options that have no effect.

    `external` predicates, such as neural ones, need no facts.

    Raises:
        InputError: If a declaration is invalid, a target has no facts, or a mode or a target lacks its `base/1`.
    """
    settings = kb.settings
    for predicate, cause, location in settings.invalid_declarations:
        # A predicate that has a base/1 is a user predicate, not a declaration.
        if predicate not in settings.types:
            raise InputError(cause, *location)
    defined = {*kb.relations, *get_defined_predicates([*kb.rules, *kb.general]), *external}
    for declaration, predicates in (("learn", targets), ("ratings", settings.ratings)):
        for predicate in predicates:
            if predicate not in defined:
                cause = f"there are no facts for {predicate}{format_suggestion(str(predicate), map(str, defined))}"
                raise InputError(cause, *settings.get_location(declaration, predicate))
    type_requirements = [
        (mode.predicate, f"mode({mode})", settings.get_location("mode", mode)) for mode in settings.modes
    ]
    type_requirements += [
        (target, f"the target {target}", settings.get_location("learn", target))
        for target in targets
        if type_requirements
    ]
    for predicate, subject, location in type_requirements:
        if predicate not in settings.types:
            example = Literal(predicate.name, ("type",) * predicate.arity)
            hint = "" if predicate in defined else format_suggestion(str(predicate), map(str, settings.types))
            raise InputError(f"{subject} has no base/1, as in base({example}){hint}", *location)
    for mode, reason in _find_ineffective_modes(kb, targets, defined):
        emit_warning(str(InputError(f"mode({mode}) joins nothing: {reason}", *settings.get_location("mode", mode))))
    for warning in _find_ineffective_options(kb):
        emit_warning(str(warning))


def _find_ineffective_options(kb: ProgramData) -> Iterator[InputError]:
    """Yield an error for each option of `kb` with an invalid on/off value or a name close to a valid one.

    Other names pass, because a program may define `option/2` for its own use.
    """
    settings = kb.settings
    valid_names = ["objective", "threshold", "min_support", "user_filters", "excluded_items", "as_of", "horizon"]
    valid_names += _BOOLEAN_OPTIONS
    valid_names += [f"{types[-1]}_scale" for types in settings.types.values() if types]
    for name, value in settings.options.items():
        if name in _BOOLEAN_OPTIONS and value not in ("on", "off"):
            yield InputError(
                f"option({name},{value}) has no effect; write on or off", *settings.get_location("option", name)
            )
        elif name not in valid_names and not name.endswith("_scale") and (hint := format_suggestion(name, valid_names)):
            yield InputError(f"option({name},{value}) has no effect{hint}", *settings.get_location("option", name))


def _find_ineffective_modes(
    kb: ProgramData, targets: list[Predicate], defined: set[Predicate]
) -> Iterator[tuple[Mode, str]]:
    """Yield each mode that cannot add a satisfiable literal to a rule for `targets`, with the reason."""
    types, modes = kb.settings.types, kb.settings.modes
    # By type, the arguments that can bind a variable of that type.
    sources: dict[str, list[tuple[Predicate, int]]] = {}
    for target in targets:
        for position, type_name in enumerate(types.get(target, ())):
            sources.setdefault(type_name, []).append((target, position))
    pending_modes = [mode for mode in modes if mode.predicate in defined]
    while usable_modes := [
        mode
        for mode in pending_modes
        if all(type_name in sources for _, type_name in _get_mode_arguments(kb, mode, "+"))
    ]:
        pending_modes = [mode for mode in pending_modes if mode not in usable_modes]
        for mode in usable_modes:
            for position, type_name in _get_mode_arguments(kb, mode, "-"):
                sources.setdefault(type_name, []).append((mode.predicate, position))
    # Values can be compared without inference only for predicates that have no clauses.
    fact_predicates = kb.relations.keys() - get_defined_predicates([*kb.rules, *kb.general])
    for mode in modes if targets else ():
        if mode.predicate not in defined:
            hint = format_suggestion(str(mode.predicate), map(str, defined))
            yield mode, f"there are no facts for {mode.predicate}{hint}"
            continue
        for position, type_name in _get_mode_arguments(kb, mode, "+"):
            if type_name not in sources:
                yield mode, f"neither a target nor a - in another mode gives a variable of the type {type_name}"
                break
            if all(
                predicate in fact_predicates
                for predicate in (mode.predicate, *(source for source, _ in sources[type_name]))
            ):
                input_codes, *source_codes = (
                    kb.symbols.to_codes(kb.relations[predicate].columns[index])
                    for predicate, index in [(mode.predicate, position), *sources[type_name]]
                )
                is_input = np.zeros(len(kb.symbols), dtype=bool)
                is_input[input_codes] = True
                if not any(is_input[codes].any() for codes in source_codes):
                    input_example, source_example = (
                        kb.symbols[input_codes[0]],
                        f"{kb.symbols[source_codes[0][0]]} in {sources[type_name][0][0]}",
                    )
                    yield (
                        mode,
                        f"its {type_name} values, such as {input_example}, match none elsewhere, like {source_example}",
                    )
                    break


def _get_mode_arguments(kb: ProgramData, mode: Mode, argument_mode: str) -> list[tuple[int, str]]:
    """Return the position and the type of each argument of `mode` that is declared as `argument_mode` (`+` or `-`)."""
    return [
        (position, type_name)
        for position, type_name in enumerate(kb.settings.types[mode.predicate])
        if mode.argument_modes[position] == argument_mode
    ]


def _find_duplicate_rows(relation: Relation) -> list[int]:
    """Return one row index for each uncertain fact that occurs more than once in `relation`."""
    if relation.probabilities is None or len(relation) < 2:
        return []
    is_uncertain = (relation.probabilities > 0) & (relation.probabilities < 1)
    # Sorting one hash per row finds the few candidates, which are then compared in full.
    keys = np.zeros(len(relation), dtype=np.int64)
    for column in relation.columns:
        keys *= 0x2545F4914F6CDD1D
        keys += column.view(np.int64) if column.dtype == np.float64 else column
    sorted_keys = keys[is_uncertain]
    sorted_keys.sort()
    duplicate_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if not len(duplicate_keys):
        return []
    candidates = np.flatnonzero(np.isin(keys, duplicate_keys) & is_uncertain)
    if not relation.columns:
        return [int(candidates[0])]
    cells = [column[candidates] for column in relation.columns]
    order = np.lexsort(cells)
    is_duplicate = np.logical_and.reduce([column[order][1:] == column[order][:-1] for column in cells])
    is_first = is_duplicate & ~np.concatenate([[False], is_duplicate[:-1]])
    return np.sort(candidates[order[:-1][is_first]]).tolist()


def _format_examples(examples: list[str], total_count: int) -> str:
    """Join the first `_MAX_EXAMPLES` of `examples`, and append how many more of `total_count` there are."""
    return "; ".join(examples[:_MAX_EXAMPLES]) + (
        f" and {total_count - _MAX_EXAMPLES:,} more" if total_count > _MAX_EXAMPLES else ""
    )
