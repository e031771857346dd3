"""Parsing of the labels `nn(...)` and `t(...)`, and rewriting of their clauses into ones that ProbLog can ground."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from logicrec.common.errors import InputError, LimitError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.logic.constants import decode_constant, encode_atom, encode_number
from logicrec.logic.parsing import (
    get_arguments,
    get_conjuncts,
    get_goal_predicate,
    get_list_elements,
    has_functor,
    to_clause,
)
from logicrec.logic.settings import SourceLocation
from logicrec.logic.term_parser import parse_term
from logicrec.logic.terms import LIST, Compound, Predicate, Rule, Term, Var, iterate_variables, substitute_variables

MAX_OUTCOMES = 2000
"""ProbLog's parser takes time that grows with the square of a disjunction's heads."""
LEARNED, NEURAL, APPLIED = encode_atom("$learned"), encode_atom("$neural"), encode_atom("$applied")
"""`LEARNED(clause,head)` and `NEURAL(net,inputs,outcomes,head)` are labels. `APPLIED(name,inputs)` names a tensor."""
TENSOR_PREDICATES = {"add": 2, "mul": 2, "dot": 2, "rbf": 2, "one_hot": 2, "tensor_index": 2}
TENSOR_PREDICATES |= dict.fromkeys(("sigmoid", "max", "mean", "stack", "cat", "list_to_tensor"), 1)
"""DeepProbLog's predicates on tensors, each with the number of inputs that come before its result."""
_TERM_INSPECTION_PATTERN = re.compile(r"\b(?:tensor|functor|arg|sort|compare)\(|=\.\.|@[<>=]")


class LabelledClause(NamedTuple):
    """A clause with one or more `heads`, each with its probability label or `None`."""

    labels: tuple[Term | None, ...]
    heads: tuple[Term, ...]
    body: Term | None

    @staticmethod
    def from_text(text: str) -> "LabelledClause":
        """Parse the `text` of one clause, fact or annotated disjunction."""
        term = parse_term(text, SourceLocation())
        head, body = get_arguments(term) if has_functor(term, ":-", 2) else (term, None)
        parts = head.args if isinstance(head, Compound) and head.functor == ";" else (head,)
        labels = tuple(get_arguments(part)[0] if has_functor(part, "::", 2) else None for part in parts)
        return LabelledClause(
            labels, tuple(get_arguments(part)[1] if has_functor(part, "::", 2) else part for part in parts), body
        )

    def __str__(self) -> str:
        parts = [h if p is None else Compound("::", (p, h)) for p, h in zip(self.labels, self.heads, strict=True)]
        head = parts[0] if len(parts) == 1 else Compound(";", tuple(parts))
        return f"{head if self.body is None else Compound(':-', (head, self.body))}."


class LearnableClause(NamedTuple):
    """A clause with at least one `t(...)` label."""

    clause_index: int
    """The index among the knowledge base's general clauses."""
    clause: LabelledClause
    initial_probabilities: tuple[float | None, ...]
    """The stated probability of each head, or `None` for `t(_)`."""
    is_learned: tuple[bool, ...]


class ProgramSource:
    """A knowledge base with its `nn(...)` and `t(...)` labels parsed and validated."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb = kb
        self.learnables: list[LearnableClause] = []
        self.network_names: list[str] = []
        self.defined = {*kb.relations, *(rule.head.predicate for rule in kb.rules)}
        self.defined.update(*(general.defines for general in kb.general))
        self._general = list(kb.general)
        self._output_argument_cache: dict[tuple[Predicate, int], bool] = {}
        for clause_index, general in enumerate(kb.general):
            if not general.defines or "::" not in general.text:
                continue
            clause = LabelledClause.from_text(general.text)
            kinds = {label.functor for label in clause.labels if isinstance(label, Compound)}
            try:
                if kinds & {"nn", "t"}:
                    rewritten = (
                        self._rewrite_neural_clause(clause)
                        if "nn" in kinds
                        else self._rewrite_learnable_clause(clause_index, clause)
                    )
                    self._general[clause_index] = general._replace(text=str(rewritten))
            except InputError as error:
                raise type(error)(f"{error.cause}, in {general.text:.200}") from None
        self.outcome_offsets = [
            0,
            *accumulate(len(learnable.initial_probabilities) + 1 for learnable in self.learnables),
        ]
        """The offset of each learnable clause in the concatenated outcomes, followed by their total count."""

    @cached_property
    def can_distinguish_tensors(self) -> bool:
        """Whether the program names a tensor or can inspect the structure of a term."""
        texts = [*self.kb.symbols.constants, *map(str, self.kb.rules), *(general.text for general in self.kb.general)]
        return self.kb.trusted or any(map(_TERM_INSPECTION_PATTERN.search, texts))

    def build_groundable_text(self) -> str:
        """Return the rewritten program text for ProbLog, with the tensor predicates and `library(lists)` added."""
        text = format_knowledge_base(replace(self.kb, general=self._general))
        for name, count in TENSOR_PREDICATES.items():
            inputs = ",".join("AB"[:count])
            if Predicate(name, count + 1) not in self.defined:
                text += f"{name}({inputs},tensor({APPLIED}({name},[{inputs}]))).\n"
        if "library(lists" in text:
            return text
        defined_predicates = ",".join(
            sorted(str(predicate) for predicate in self.defined if predicate.name.isidentifier())
        )
        return f":- use_module(library(lists), except([{defined_predicates}])).\n{text}"

    def format_program(self, probabilities: Sequence[Sequence[float]], learnable: bool) -> str:
        """Return the program text with `probabilities`, one row per learnable clause; in `t(...)` if `learnable`."""
        general = list(self.kb.general)
        for (clause_index, clause, _, is_learned), values in zip(self.learnables, probabilities, strict=True):
            learned = [Compound("t", (encode_number(p),)) if learnable else encode_number(p) for p in values]
            labels = tuple(learned[i] if is_learned[i] else label for i, label in enumerate(clause.labels))
            general[clause_index] = general[clause_index]._replace(text=str(clause._replace(labels=labels)))
        return format_knowledge_base(replace(self.kb, general=general))

    def is_output_argument(self, predicate: Predicate, position: int) -> bool:
        """Whether every proof of `predicate` binds the argument at `position` in its last step.

        Leaving such an argument unbound finds the same proofs at the same cost, so one circuit serves all of its
        values.
        """
        if (predicate, position) not in self._output_argument_cache:
            self._output_argument_cache[predicate, position] = False  # A recursive call reads this value.
            texts = [str(rule) for rule in self.kb.rules if rule.head.predicate == predicate]
            texts += [general.text for general in self._general if predicate in general.defines]
            if texts and predicate not in self.kb.relations:
                clauses = map(LabelledClause.from_text, texts)
                self._output_argument_cache[predicate, position] = all(
                    self._is_bound_last(c, predicate, position) for c in clauses
                )
        return self._output_argument_cache[predicate, position] or (predicate == ("is", 2) and position == 0)

    def _is_bound_last(self, clause: LabelledClause, predicate: Predicate, position: int) -> bool:
        """Whether `clause` binds the argument of `predicate` at `position` only in its last goal or as a fact."""
        results = [get_arguments(head)[position] for head in clause.heads if get_goal_predicate(head) == predicate]
        if clause.body is None or len(clause.heads) > 1:
            return clause.body is None and len(results) == len(clause.heads) and all(type(r) is str for r in results)
        last = get_conjuncts(clause.body)[-1]
        uses: list[Term] = list(iterate_variables([*clause.heads, clause.body, clause.labels[0] or "true"]))
        if (
            not results
            or uses.count(results[0]) != 2
            or results[0] not in get_arguments(last)
            or results[0] == Var("_")
        ):
            return False
        return self.is_output_argument(get_goal_predicate(last), get_arguments(last).index(results[0]))

    def _rewrite_neural_clause(self, clause: LabelledClause) -> LabelledClause:
        """Validate a clause with an `nn(...)` label, register its network, and return the clause in groundable form."""
        args, head = get_arguments(clause.labels[0] or "true"), clause.heads[0]
        if len(clause.heads) > 1:
            raise InputError("a neural predicate has one head; list its outcomes as in nn(net,[X],Y,[a,b]) :: p(X,Y)")
        if not 2 <= len(args) <= 4 or not isinstance(args[0], str) or not get_list_elements(args[1]):
            raise InputError("write nn(net,[X]), nn(net,[X],Y,[a,b,c]) or nn(net,[X],Y), with the inputs as a list")
        net, inputs = args[:2]
        clause_variables = set(iterate_variables([head, clause.body or "true"])) - {Var("_")}
        if unbound := [variable for variable in iterate_variables([inputs]) if variable not in clause_variables]:
            raise InputError(f"the input {unbound[0]} is in neither the head nor the body")
        if decode_constant(args[0]) not in self.network_names:
            self.network_names.append(decode_constant(args[0]))
        if len(args) == 2:
            return clause._replace(labels=(Compound(NEURAL, (net, inputs, "0", "0")),))
        output = args[2]
        if (
            not isinstance(output, Var)
            or output not in clause_variables
            or output in iterate_variables([inputs, clause.body or ""])
        ):
            raise InputError(
                f"the output {output} must be a variable of the head that occurs in neither the inputs nor the body"
            )
        if len(args) == 3:
            tensor = Compound("tensor", (Compound("nn", (net, inputs)),))
            return LabelledClause((None,), (substitute_variables(head, {output: tensor}),), clause.body)
        outcomes = get_list_elements(args[3])
        if not outcomes or any(iterate_variables(outcomes)):
            raise InputError(f"the outcomes must be a list of constants, not {args[3]}")
        if len(outcomes) > MAX_OUTCOMES:
            raise LimitError(f"the network {net} has {len(outcomes):,} outcomes, and the limit is {MAX_OUTCOMES:,}")
        labels = tuple(Compound(NEURAL, (net, inputs, str(len(outcomes)), str(i))) for i in range(len(outcomes)))
        return LabelledClause(
            labels, tuple(substitute_variables(head, {output: outcome}) for outcome in outcomes), clause.body
        )

    def _rewrite_learnable_clause(self, clause_index: int, clause: LabelledClause) -> LabelledClause:
        """Validate a clause with `t(...)` labels, add it to `learnables`, and return it with `LEARNED` labels."""
        is_learned = tuple(isinstance(label, Compound) and label.functor == "t" for label in clause.labels)
        clause_variables = set(iterate_variables([*clause.heads, clause.body or "true"])) - {Var("_")}
        initial_probabilities = []
        for label, learned in zip(clause.labels, is_learned, strict=True):
            label_arguments = get_arguments(label or "true") if learned else (label,)
            if len(label_arguments) != 1:
                raise InputError("t takes one argument; for a probability per constant, write a clause for each")
            probability = _evaluate_label(label_arguments[0])
            is_random = learned and isinstance(label_arguments[0], Var) and label_arguments[0] not in clause_variables
            if not is_random and probability is None:
                raise InputError(f"{label} must contain a number between 0 and 1, or be t(_)")
            initial_probabilities.append(probability)
        total = sum(probability or 0.0 for probability in initial_probabilities)
        if total > 1 + 1e-6:
            raise InputError(f"the probabilities add up to {total:g}, more than 1")
        if (
            sum(
                probability or 0.0
                for probability, learned in zip(initial_probabilities, is_learned, strict=True)
                if not learned
            )
            > 1 - 1e-9
        ):
            raise InputError("the fixed probabilities add up to 1, which leaves nothing to learn")
        labels = tuple(
            Compound(LEARNED, (str(len(self.learnables)), str(i))) for i in range(len(initial_probabilities))
        )
        self.learnables.append(LearnableClause(clause_index, clause, tuple(initial_probabilities), is_learned))
        return clause._replace(labels=labels)


def _evaluate_label(label: Term | None) -> float | None:
    """Return the value of a `label` such as `0.5` or `1/6`, or `None` if it is not a probability."""
    try:
        fact = to_clause(Compound("::", (label or "1.0", "fact")), SourceLocation())
    except InputError:
        return None
    return fact.probability if isinstance(fact, Rule) and isinstance(fact.probability, float) else None


def make_list_term(items: Sequence[Term]) -> Term:
    """Return the Prolog list of `items`."""
    return Compound(LIST, (*items, "[]")) if items else "[]"
