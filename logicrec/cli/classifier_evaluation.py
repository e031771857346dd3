"""The part of `logicrec evaluate` that measures rules as a classifier."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from logicrec.cli.options import print_json, print_lines

if TYPE_CHECKING:
    from logicrec.data.knowledge_base import KnowledgeBase

_CLASSIFIER_PARAMETERS = ("objective", "test_files", "cross_validate")
_SHARED_PARAMETERS = ("files", "target", "output_format", "time_limit", "seed", "trust")


def classifier_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Add the flags that select and configure the evaluation as a classifier to the command `function`."""
    function = click.option(
        "--test",
        "test_files",
        multiple=True,
        metavar="FILE.pl",
        help="Classifier: new facts and their examples; repeatable.",
    )(function)
    function = click.option(
        "--cross-validate", type=click.IntRange(2), metavar="K", help="Classifier: the number of folds.  [default: 5]"
    )(function)
    return click.option(
        "--objective",
        type=click.Choice(["likelihood", "accuracy"]),
        help="Measure this objective's rules as a classifier, by AUC and average precision.",
    )(function)


def run_classifier_evaluation(kb: "KnowledgeBase", options: dict[str, Any]) -> bool:
    """Print the evaluation of `kb` as a classifier if the flags or the targets call for it, and return whether they do.

    The entries of `classifier_options` are removed from `options`, the keyword arguments of the current command.
    """
    from logicrec.api.objectives import is_classification_target, resolve_targets
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.evaluation.classification import evaluate_classifier

    context = click.get_current_context()
    objective, test_files, folds = map(options.pop, _CLASSIFIER_PARAMETERS)
    list_flags = [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name not in (*_CLASSIFIER_PARAMETERS, *_SHARED_PARAMETERS)
        and context.get_parameter_source(str(parameter.name)) == ParameterSource.COMMANDLINE
    ]
    if not (objective or test_files or folds):
        targets = resolve_targets(kb, options["target"]) if options["target"] else kb.settings.targets
        if list_flags or not targets or not all(is_classification_target(kb, target) for target in targets):
            return False
    elif list_flags:
        raise click.UsageError(
            f"{list_flags[0]} is for top-N lists, and excludes --objective, --test or --cross-validate"
        )
    results = evaluate_classifier(
        kb,
        options["target"],
        objective=objective,
        test=KnowledgeBase.load(*test_files, trust=context.params["trust"]) if test_files else None,
        folds=folds,
        time_limit=options["time_limit"],
        seed=options["seed"],
    )
    if context.params["output_format"] == "json":
        print_json({"classifiers": [result.to_json() for result in results]})
    else:
        print_lines("\n\n".join(map(str, results)).splitlines())
    return True
