"""Serialization of a theory, and of the clauses and facts that it depends on, as ProbLog text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from logicrec.common.errors import InputError
from logicrec.data.problog_writer import format_fact_lines
from logicrec.data.program_data import FactRun
from logicrec.data.symbols import Column
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.inference.grounding.bindings import Bindings
from logicrec.inference.grounding.body_modes import analyze_body, make_open_literal
from logicrec.inference.grounding.database import Database
from logicrec.inference.grounding.grounder import BodyGrounder, get_bound_positions, is_flat, project_bindings
from logicrec.inference.grounding.program_analysis import EVIDENCE, ProgramAnalysis, get_body_predicates
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.logic.constants import decode_constant, encode_atom
from logicrec.logic.terms import Compound, Literal, Predicate, Rule, Var


def format_program(
    database: Database, predicates: Iterable[Predicate], facts: dict[Predicate, list[Rule]] | None = None
) -> str:
    """Return the directives and the clauses of `predicates` as ProbLog text.

    All stored facts are written, in source order, unless `facts` gives the facts to write for each predicate.
    """
    program, predicates = database.program, sorted(set(predicates))
    fact_text: dict[Predicate, Iterator[str]] = {}
    clauses: dict[int, str] = {}
    declarations = []
    for predicate in predicates:
        stored_facts, rules = database.get_facts(predicate), program.rules.get(predicate, [])
        if facts is not None:
            predicate_lines = [f"{fact}\n" for fact in facts.get(predicate, ())]
        else:
            predicate_lines = (
                [] if stored_facts is None else list(format_fact_lines(database.symbols, predicate, stored_facts))
            )
        fact_text[predicate] = iter(predicate_lines)
        clauses |= {id(rule): f"{rule}\n" for rule in rules}
        clauses |= {id(clause): f"{clause.text}\n" for clause in program.general.get(predicate, ())}
        has_positive_clause = (
            predicate_lines or predicate in program.general or any(not rule.head.negated for rule in rules)
        )
        if not has_positive_clause and database.defines(predicate):
            declarations.append(format_declaration(predicate))
    lines = [f"{clause.text}\n" for clause in program.directives]
    for entry in database.kb.source_order if facts is None else ():
        if isinstance(entry, FactRun):
            lines += islice(fact_text.get(entry.predicate, ()), entry.row_count)
        else:
            lines.append(clauses.pop(id(entry), ""))
    return "".join(chain(lines, *fact_text.values(), clauses.values(), declarations))


def format_declaration(predicate: Predicate) -> str:
    """Return a failing clause for `predicate`, because stock ProbLog rejects a call of a predicate without clauses."""
    return f"{Rule(Literal(predicate.name, (Var('_'),) * predicate.arity), (Literal('fail'),))}\n"


def make_unused_name(database: Database, prefix: str, predicate: Predicate, rules: Sequence[Rule] = ()) -> str:
    """Return `<prefix>_<predicate name>`, with underscores appended until neither `database` nor `rules` uses it."""
    used_names = {literal.name for rule in rules for literal in rule.body}
    name = encode_atom(f"{prefix}_{decode_constant(predicate.name)}")
    while name in used_names or any(
        database.defines(Predicate(name, predicate.arity + extra_arity)) for extra_arity in (0, 1)
    ):
        name = encode_atom(f"{decode_constant(name)}_")
    return name


def rename_head_predicate(rule: Rule, head_name: str, body_name: str, passes_example: bool = False) -> Rule:
    """Return `rule` with its head predicate renamed to `head_name` in the head and to `body_name` in the body.

    With `passes_example`, the renamed body literals get the head's arguments as one additional first argument.
    """
    leading_args = (_make_example_term(rule.head),) if passes_example else ()
    body = [
        Literal(body_name, leading_args + literal.args, literal.negated)
        if literal.predicate == rule.head.predicate
        else literal
        for literal in rule.body
    ]
    return Rule(replace(rule.head, name=head_name), tuple(body), rule.probability)


def _make_example_term(literal: Literal) -> Compound | str:
    """Return the term `example(...)` of the arguments of `literal`."""
    return Compound("example", literal.args) if literal.args else "example"


def format_theory_program(
    database: Database,
    rules: Sequence[Rule],
    examples: Sequence[Column],
    example_count: int,
    codec: ValueCodec,
    recursive: bool,
) -> tuple[str, str]:
    """Return a program without queries that evaluates `rules` on `examples`, and the name of its predicted predicate.

    Unless `recursive`, body literals of the target read renamed observed facts that exclude the example itself.
    """
    target = rules[0].head.predicate
    body_predicates = set(get_body_predicates(literal for rule in rules for literal in rule.body))
    dependencies = database.dependencies(body_predicates - {target} | EVIDENCE)
    if target in body_predicates and not recursive:
        dependencies |= database.dependencies([target]) if database.program.has_clauses(target) else set()
    background_names_target = target in dependencies
    dependencies -= {predicate for predicate in EVIDENCE if not database.defines(predicate)}
    reads_observed = target in body_predicates and not recursive
    facts = (
        None
        if recursive and target in body_predicates
        else _collect_relevant_facts(database, rules, examples, example_count, codec)
    )
    name = make_unused_name(database, "predicted", target, rules) if background_names_target else target.name
    observed, extra = make_unused_name(database, "observed", target, rules), ""
    if not reads_observed:
        theory = [rename_head_predicate(rule, name, name) for rule in rules]
    elif example_count == 1 and facts is not None and not background_names_target:
        theory = [rename_head_predicate(rule, name, observed) for rule in rules]
        example = tuple(codec.decode_column(column)[0] for column in examples)
        others = [fact for fact in facts.get(target, ()) if fact.head.args != example]
        extra = "".join(f"{rename_head_predicate(fact, observed, observed)}\n" for fact in others)
        extra = extra or format_declaration(Predicate(observed, target.arity))
    else:
        name = make_unused_name(database, "predicted", target, rules)
        theory = [rename_head_predicate(rule, name, observed, passes_example=True) for rule in rules]
        fact = make_open_literal(target)
        differs = Literal("\\=", (Var("Example"), _make_example_term(fact)))
        extra = f"{Rule(Literal(observed, (Var('Example'), *fact.args)), (fact, differs))}\n"
        dependencies.add(target)
    if all(rule.head.negated for rule in rules):
        extra += format_declaration(Predicate(name, target.arity))
    unknown = [p for p in sorted(dependencies) if not database.defines(p) and database.get_table(p) is not None]
    text = "".join(f"{rule}\n" for rule in theory) + "\n" + extra + format_program(database, dependencies, facts)
    return text + "".join(map(format_declaration, unknown)), name


def _collect_relevant_facts(
    database: Database, rules: Sequence[Rule], examples: Sequence[Column], example_count: int, codec: ValueCodec
) -> dict[Predicate, list[Rule]] | None:
    """Return the facts that determine the predictions of `rules` for `examples`, or `None` if tracing needs ProbLog."""
    dependencies = database.dependencies(get_body_predicates(literal for rule in rules for literal in rule.body))
    if any(map(database.defines, EVIDENCE)) or not dependencies.isdisjoint(database.program.general):
        return None
    background = [rule for predicate in dependencies for rule in database.program.rules.get(predicate, ())]
    if not all(database.defines(predicate) or database.get_table(predicate) is not None for predicate in dependencies):
        return None
    relaxed = database.overlaid({})
    relaxed.allows_problog = False
    if any(rule.head.negated or rule.body != _drop_negations(rule.body) for rule in background):
        # Omitting a fact could make a negation true, so proofs are traced as if all negations held.
        positive = [Rule(r.head, _drop_negations(r.body)) for r in background if not r.head.negated]
        relaxed.program, relaxed.shares_tables = ProgramAnalysis(replace(database.kb, rules=positive)), False
    tracer = _FactTracer(database, relaxed, codec)
    try:
        for rule in rules:
            tracer.trace_rule(rule, tracer.grounder.unify_terms(rule.head.args, examples, example_count))
        tracer.trace_pending_rules()
    except InputError:
        return None
    return {predicate: list(predicate_facts.values()) for predicate, predicate_facts in tracer.facts.items()}


def _drop_negations(body: Sequence[Literal]) -> tuple[Literal, ...]:
    """Return `body` without its negated literals, except infix built-ins."""
    return tuple(literal for literal in body if literal.is_infix or not literal.negated)


class _FactTracer:
    """Collects the facts of every proof, and the facts that its negations and vetoes read."""

    def __init__(self, database: Database, relaxed: Database, codec: ValueCodec) -> None:
        self._database, self._codec = database, codec
        self.grounder = BodyGrounder(relaxed, codec)
        self.facts: dict[Predicate, dict[object, Rule]] = {}
        self._visited_goals: set[tuple[Predicate, tuple[int, ...], tuple[str, ...]]] = set()
        self._pending: list[tuple[Rule, Bindings]] = []

    def trace_pending_rules(self) -> None:
        """Trace the background rules that earlier traces called, until no new call is left."""
        while self._pending:
            self.trace_rule(*self._pending.pop())

    def trace_rule(self, rule: Rule, start: Bindings) -> None:
        """Collect the facts that `rule` reads for the bindings `start`, and queue the rules that it calls."""
        if not len(start):
            return
        groundings = self.grounder.ground_body(_drop_negations(rule.body), start, rule.probability)
        for literal, variables, _ in analyze_body(rule.body, frozenset(start.columns)):
            if len(groundings) and get_body_predicates([literal]):
                if not is_flat(literal):
                    raise UnsupportedProgramError(f"{literal} has a compound argument")
                self._trace_literal(
                    literal, project_bindings(groundings, [var for var in literal.variables if var in variables])[0]
                )

    def _trace_literal(self, literal: Literal, keys: Bindings) -> None:
        """Collect the facts that match `literal` under the bindings `keys`, and queue its rules for unvisited calls."""
        predicate = literal.predicate
        stored_facts, rules = self._database.get_facts(predicate), self._database.program.rules.get(predicate, ())
        bound_positions = get_bound_positions(literal, keys)
        columns = [np.broadcast_to(self.grounder.get_column(literal.args[p], keys), len(keys)) for p in bound_positions]
        goals = self._codec.decode_rows(columns, len(keys))
        facts = self.facts.setdefault(predicate, {})
        if stored_facts is not None and stored_facts.probabilities is None and not literal.negated and not rules:
            facts.update({args: Rule(Literal(literal.name, args)) for args in goals})
        elif stored_facts is not None:
            rows = np.unique(self.grounder.find_matching_rows(literal, stored_facts, keys))
            matching_facts = stored_facts.take_rows(rows)
            decoded_rows = self._codec.decode_rows(matching_facts.columns, len(rows))
            for row, args, weight in zip(rows.tolist(), decoded_rows, matching_facts.weights.tolist(), strict=True):
                facts[args if weight == 1.0 else row] = Rule(Literal(literal.name, args), (), weight)
        if rules:
            is_new = np.array([(predicate, bound_positions, goal) not in self._visited_goals for goal in goals])
            self._visited_goals.update((predicate, bound_positions, goal) for goal in goals)
            for rule in rules:
                terms = [rule.head.args[p] for p in bound_positions]
                start = self.grounder.unify_terms(terms, [column[is_new] for column in columns], int(is_new.sum()))
                self._pending.append((rule, start))
