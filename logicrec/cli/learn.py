"""`logicrec learn`."""

import logging
from pathlib import Path
from typing import Any

import click

from logicrec.cli.options import (
    as_of_option,
    cluster_option,
    horizon_option,
    parse_pairs,
    print_lines,
    start_over_option,
)
from logicrec.cli.progress import show_progress_bars
from logicrec.common.progress import log


@click.command("learn", short_help="Learn probabilistic rules.")
@click.argument("files", nargs=-1, required=True, metavar="SETTINGS.pl [MORE.pl ...]")
@click.option("-t", "--target", multiple=True, metavar="NAME/ARITY", help="What to learn.  [default: each learn/1]")
@click.option("-o", "--output", type=Path, metavar="MODEL", help="The model folder to write.")
@start_over_option
@click.option(
    "--objective",
    type=click.Choice(["ranking", "accuracy", "likelihood"]),
    help="Top-N lists, ProbFOIL's objective, or probabilities of rare targets.",
)
@click.option(
    "--time-limit", type=click.FloatRange(0), metavar="SECONDS", help="Stop then, with the best rules so far."
)
@click.option(
    "--neural",
    multiple=True,
    metavar="NAME=MODEL",
    callback=parse_pairs,
    help="Offer a trained network as a predicate.",
)
@click.option("--extend", metavar="MODEL", help="Keep this model's rules, and add those of new targets.")
@click.option(
    "--min-support", type=click.IntRange(1), metavar="K", help="Keep no statistic of fewer than K users.  [default: 2]"
)
@as_of_option
@horizon_option
@click.option("-s", "--seed", default="0", show_default=True)
@click.option("-l", "--length", type=click.IntRange(1), help="The most literals in a rule, counting the head.")
@click.option("-m", type=float, help="Accuracy: the m of the m-estimate, 1. Likelihood: the weights' shrinkage, 5.")
@click.option("-b", "--beam-size", type=int, help="Accuracy, likelihood: the width of the beam.  [default: 5]")
@click.option("-p", "--significance", type=float, help="Accuracy, likelihood: the significance needed, such as 0.99.")
@click.option("-1", "--det-rules", "deterministic", is_flag=True, default=None, help="Accuracy: rules without weights.")
@click.option("--symmetry-breaking", is_flag=True, default=None, help="Accuracy: try literals in one order only.")
@click.option("-v", "verbose", count=True, help="Show the search.")
@click.option("--log", "log_file", type=Path, metavar="FILE", help="Write the messages to a file as well.")
@cluster_option
@click.option("--trust", is_flag=True, help="Let the program load Python modules.")
@show_progress_bars()
def command(
    files: tuple[str, ...],
    target: tuple[str, ...],
    output: Path | None,
    start_over: bool,
    objective: str | None,
    time_limit: float | None,
    neural: dict[str, list[str]],
    extend: str | None,
    min_support: int | None,
    as_of: str | None,
    horizon: float | None,
    seed: str,
    verbose: int,
    log_file: Path | None,
    cluster: str | None,
    trust: bool,
    **options: Any,
) -> None:
    """Learn rules from facts and settings, and print them as ProbLog text. Ctrl-C keeps the best rules so far."""
    from logicrec.api.learning import LearningRun
    from logicrec.cluster import use_cluster
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.storage.atomic_directory import check_replaceable

    if verbose:
        log.setLevel(logging.DEBUG)
    if log_file:
        _add_log_file(log_file)
    if output:
        extends_itself = extend is not None and Path(extend).resolve() == output.resolve()
        check_replaceable(output, ["own.pl"] * (not start_over) + ["rules.pl"] * extends_itself)
    click.get_current_context().with_resource(use_cluster(cluster))
    networks = {name: paths[-1] for name, paths in neural.items()}
    replaces = None if start_over else output
    learning = LearningRun(
        KnowledgeBase.load(*files, trust=trust), target, min_support, networks, extend, replaces, as_of, horizon
    )
    learning.learn_targets(
        objective, time_limit, seed, {name: value for name, value in options.items() if value is not None}
    )
    try:
        if output:
            learning.build_recommender().save(output, start_over=start_over)
    finally:
        print_lines(learning.rule_set.program_text.splitlines())
    partial = "partial " * learning.rule_set.partial
    log.info(
        f"Saved the {partial}model in %s" if output else f"The {partial}rules were not saved%s; give -o MODEL",
        output or "",
    )


def _add_log_file(path: Path) -> None:
    """Also write log messages to `path`, until the command ends."""
    if path.suffix == ".pl":
        raise click.BadParameter(
            f"{path} has the suffix .pl, and the log must not overwrite a program", param_hint="--log"
        )
    handler = logging.FileHandler(path, "w", encoding="utf-8")
    log.addHandler(handler)
    click.get_current_context().call_on_close(handler.close)
    click.get_current_context().call_on_close(lambda: log.removeHandler(handler))
