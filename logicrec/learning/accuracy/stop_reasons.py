"""The message that says why learning stopped, in terms of the flags and declarations that the user can change."""

from collections.abc import Sequence

from logicrec.common.arrays import Floats
from logicrec.common.errors import LimitError
from logicrec.learning.accuracy.beam_search import BeamSearch
from logicrec.learning.accuracy.options import AccuracyOptions
from logicrec.learning.accuracy.scores import EPSILON, ConfusionCounts
from logicrec.learning.accuracy.task import LearningTask
from logicrec.learning.refinement import find_unusable_modes
from logicrec.logic.terms import Rule

RARE_POSITIVE_SHARE = 0.05
"""Positive examples are rare if the mean label is below this."""
TIMED_OUT, INTERRUPTED = "the time limit was reached", "learning was interrupted"
UNMATCHED_POSITIVES = "no fact that the modes allow is about a positive example; check the constants and the + places"
NEGATION_DISABLED = "option(negation,off) rules out negated literals"


def describe_stop_reason(
    task: LearningTask,
    options: AccuracyOptions,
    rules: Sequence[Rule],
    counts: ConfusionCounts,
    search: BeamSearch | None,
    limit_errors: Sequence[LimitError],
    has_added_body: bool,
) -> str:
    """Return why the last `search` added no rule to the theory `rules`, whose confusion counts are `counts`.

    `limit_errors` are the errors of the candidates that could not be scored exactly. `has_added_body` tells whether
    the theory had a rule with a body before it was pruned.
    """
    lacks_significance = search is not None and search.lacked_significance
    limits = (
        [f"the rules that would improve it are not significant at -p {options.significance:g}"]
        if lacks_significance
        else []
    )
    limits += describe_search_limits(options, search is not None and search.cut_by_length, limit_errors)
    if any(rule.body for rule in rules):
        if _is_perfect(counts):
            return "every example is predicted correctly"
        return "; ".join(["no further rule improves the accuracy enough", *limits])
    if cause := describe_missing_examples(task):
        return f"nothing was learned: {cause}"
    causes = describe_missing_declarations(task)
    if has_added_body:
        test = f"the sign test at -p {options.significance:g}" if options.significance else "the minimum gain"
        causes.insert(0, f"rules were found, and pruning removed them because they failed {test}")
    elif not causes and search is not None and search.matched_nothing:
        causes.append(UNMATCHED_POSITIVES)
    if task.modes and UNMATCHED_POSITIVES not in causes and (advice := describe_rare_positives(task.examples.labels)):
        causes.append(advice)
    causes = causes + limits or [
        "no body that the search tried improves the accuracy; add modes, or widen the beam (-b)"
    ]
    if task.engine.kb.settings.options.get("negation") == "off":
        causes.append(NEGATION_DISABLED)
    if options.deterministic:
        causes.append("-1 rules out weights below 1")
    return "nothing was learned: " + "; ".join(causes)


def _is_perfect(counts: ConfusionCounts) -> bool:
    """Whether `counts` have no error beyond weight rounding, and a total error below half an example."""
    return counts.accuracy > 1 - 1e-6 and counts.error < 0.5


def describe_rare_positives(labels: Floats) -> str | None:
    """Return the advice to use the objective `likelihood`, or `None` unless positive `labels` are rare."""
    if not EPSILON < labels.mean() < RARE_POSITIVE_SHARE:
        return None
    return (
        f"positive examples are rare ({labels.sum():.6g} of {len(labels):,}), and accuracy keeps only rules that are"
        " right more often than wrong; --objective likelihood also keeps weaker ones"
    )


def describe_missing_examples(task: LearningTask) -> str | None:
    """Return why the labels of `task` leave nothing to learn, or `None` if they vary."""
    labels, target = task.examples.labels, task.target
    if labels.mean() < EPSILON:
        return f"every example of {target} has probability 0; state some positive examples"
    if labels.mean() > 1 - EPSILON:
        if task.engine.kb.settings.example_mode in ("auto", "balance"):
            return f"{target} holds for all known values of its types, so no example is negative; state some with 0.0::"
        return f"{target} has no negative examples; add example_mode(auto), or state some with 0.0::"
    if labels.max() - labels.min() < 1e-6:
        return f"all examples of {target} have the same probability"
    return None


def describe_missing_declarations(task: LearningTask) -> list[str]:
    """Return a message for each missing mode, type or fact that prevents literals from entering a body of `task`."""
    if not task.modes:
        if task.engine.kb.settings.modes:
            return [f"every mode is ignored, because its predicate is defined from {task.target}"]
        return ["there is no mode/1 declaration, so no literal may enter a body"]
    unusable = find_unusable_modes(task.target, task.modes, task.engine.kb.settings.types)
    causes = [
        f"mode({mode}) needs a variable of type {type_name}, which neither {task.target} nor a - in another mode gives"
        for mode, type_name in unusable.items()
    ]
    undefined = dict.fromkeys(mode.predicate for mode in task.modes if not task.engine.defines(mode.predicate))
    return causes + [f"there are no facts for {predicate}" for predicate in undefined]


def describe_search_limits(
    options: AccuracyOptions, cut_by_length: bool, limit_errors: Sequence[LimitError]
) -> list[str]:
    """Return a message for the length limit of `options` if `cut_by_length`, and one for any `limit_errors`."""
    limits = []
    if cut_by_length:
        limits.append(f"-l {options.length} cut the search short (the length of a rule counts its head)")
    if limit_errors:
        limits.append(f"{len(limit_errors)} of the candidates could not be scored: {limit_errors[0]}")
    return limits
