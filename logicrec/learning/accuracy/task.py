"""The inputs of a rule search over labelled examples, which the objectives `accuracy` and `likelihood` share."""

import random
import re
import warnings
from collections.abc import Sequence

from logicrec.common.errors import LogicrecWarning
from logicrec.common.progress import log
from logicrec.inference.engine import Engine
from logicrec.inference.grounding.program_analysis import EVIDENCE, QUERY, ProgramAnalysis
from logicrec.learning.accuracy.examples import LabelledExamples, collect_examples
from logicrec.learning.accuracy.fact_source import FactSource
from logicrec.learning.refinement import build_general_head, get_argument_types
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Predicate


class LearningTask:
    """The head, the usable `modes` and the examples of `target`, by default all that the facts of `engine` give."""

    def __init__(
        self,
        engine: Engine,
        target: Predicate,
        modes: Sequence[Mode],
        seed: int | str,
        examples: LabelledExamples | None,
    ) -> None:
        settings = engine.kb.settings
        self.engine, self.target, self.facts = engine, target, FactSource(engine)
        self.generator = random.Random(str(seed))
        self.head = build_general_head(target, settings.types)[0]
        for mode in modes:
            get_argument_types(mode.predicate, settings.types)
        self.modes = exclude_leaking_modes(engine.program, target, modes)
        self.is_recursive = settings.options.get("recursion") == "on"
        self.negatable = {mode.predicate for mode in self.modes if settings.options.get("negation") != "off"}
        if self.is_recursive:
            # A rule need not bind its head variables, so all arguments of a recursive call must be bound.
            safe = [mode for mode in self.modes if mode.predicate != target or "-" not in mode.argument_modes]
            self.modes = list(dict.fromkeys([*safe, Mode(target.name, ("+",) * target.arity)]))
            self.negatable.discard(target)
        self.examples = collect_examples(self.facts, target, self.generator) if examples is None else examples
        log.info("%s has %d examples, of positive weight %.6g", target, len(self.examples), self.examples.labels.sum())


def exclude_leaking_modes(program: ProgramAnalysis, target: Predicate, modes: Sequence[Mode]) -> list[Mode]:
    """Return the distinct `modes`, except those of predicates defined from `target`, each of which gets a warning.

    A mode of `target` itself is kept, as the engine hides the example from a body that names `target` directly.
    """
    predicates = dict.fromkeys(mode.predicate for mode in modes if mode.predicate != target)
    excluded = [predicate for predicate in predicates if _may_call(program, predicate, target)]
    for predicate in excluded:
        message = (
            f"{predicate} is defined from {target}, so it would let an example prove itself, and its modes are ignored;"
            f" a mode of {target} reads the other examples"
        )
        warnings.warn(message, LogicrecWarning, stacklevel=5)
    return [mode for mode in dict.fromkeys(modes) if mode.predicate not in excluded]


def _may_call(program: ProgramAnalysis, predicate: Predicate, target: Predicate) -> bool:
    """Whether `predicate` calls `target`, or builds goals at run time in a program whose clauses name `target`."""
    if target in program.find_descendants(predicate):
        return True
    if not program.has_clauses(predicate) or target not in (dependencies := program.find_dependencies([predicate])):
        return False
    name_pattern = re.compile(rf"(?<!\w){re.escape(target.name)}(?!\w)")
    return any(
        name_pattern.search(text)
        for other in dependencies - {target, QUERY, *EVIDENCE}
        for text in (*map(str, program.rules.get(other, ())), *(c.text for c in program.general.get(other, ())))
    )
