"""`logicrec query`: the probabilities, explanation, samples or decisions of a ProbLog program."""

import json
from typing import Any

import click

from logicrec.cli.terminal import escape_control_characters
from logicrec.common.progress import log

_SAMPLE_SEPARATOR = "\n----------------\n"


@click.command("query")
@click.argument("files", metavar="FILE.pl...", nargs=-1, required=True, type=click.Path())
@click.option("--mpe", is_flag=True, help="Print the most probable explanation of the evidence.")
@click.option(
    "--sample", "sample_count", type=click.IntRange(min=1), metavar="N", help="Print N samples given the evidence."
)
@click.option("--decide", is_flag=True, help="Print the decisions (?::) with the greatest expected utility/2.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed of all sampling.")
@click.option("--trust", is_flag=True, help="Let the program load Python modules, which can do anything that you can.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="After this long, give bounds and an estimate instead of an exact probability.",
)
def command(
    files: tuple[str, ...], mpe: bool, sample_count: int | None, decide: bool, seed: int, form: str, **options: Any
) -> None:
    """Answer the queries of a ProbLog program."""
    if mpe + decide + (sample_count is not None) > 1:
        raise click.UsageError("--mpe, --sample and --decide exclude each other")
    if mpe:
        result, text = _run_mpe(files, options)
    elif decide:
        result, text = _run_decisions(files, options)
    elif sample_count is not None:
        result, text = _run_sampling(files, sample_count, options | {"seed": seed})
    else:
        result, text = _run_queries(files, options | {"seed": seed})
    if form == "json":
        click.echo(json.dumps(result, ensure_ascii=False))
    elif text:
        click.echo(escape_control_characters(text))


def _run_queries(files: tuple[str, ...], options: dict[str, Any]) -> tuple[object, str]:
    """Return the probabilities of the queries, as JSON data and as text."""
    from logicrec.inference.problog.bounds import Bounds, EstimatedBounds
    from logicrec.inference.query import query

    answers = query(files, **options)
    if not answers:
        log.info("No answers: the program has no query, such as query(likes(ann,_)), or nothing matches it.")
    if any(isinstance(value, Bounds) for value in answers.values()):
        log.info("Exact inference did not finish, so some answers are bounds. A longer --time-limit may help.")
    result: dict[str, Any] = {}
    lines = []
    for atom, value in answers.items():
        if isinstance(value, Bounds):
            result[atom], text = value._asdict(), f"lower {value.lower:.10g}, upper {value.upper:.10g}"
        else:
            result[atom], text = value, f"{value:.10g}"
        if isinstance(value, EstimatedBounds):
            result[atom]["estimate"] = value.estimate._asdict()
            frequency, (low, high), confidence, count = value.estimate
            text += f"; estimate {frequency:.6g} ({confidence:.0%} interval {low:.6g} to {high:.6g}, {count:,} samples)"
        lines.append(f"{atom}: {text}")
    return result, "\n".join(lines)


def _run_mpe(files: tuple[str, ...], options: dict[str, Any]) -> tuple[object, str]:
    """Return the most probable explanation, as JSON data and as text."""
    from logicrec.inference.tasks.worlds import find_mpe

    mpe = find_mpe(files, **options)
    lines = [atom if is_true else f"\\+{atom}" for atom, is_true in mpe.atoms.items()]
    probability = f"{mpe.probability:.10g}" if mpe.probability else f"exp({mpe.log_probability:.10g})"
    return mpe._asdict() | {"probability": mpe.probability}, "\n".join([*lines, f"% Probability: {probability}"])


def _run_sampling(files: tuple[str, ...], count: int, options: dict[str, Any]) -> tuple[object, str]:
    """Return `count` samples, as JSON data and as the text of an evidence file."""
    from logicrec.inference.tasks.worlds import sample_worlds

    samples = sample_worlds(files, count, **options)
    return samples, _SAMPLE_SEPARATOR.join(
        "\n".join(f"evidence({atom},{str(value).lower()})." for atom, value in sample.items()) for sample in samples
    )


def _run_decisions(files: tuple[str, ...], options: dict[str, Any]) -> tuple[object, str]:
    """Return the best strategy, as JSON data and as text."""
    from logicrec.inference.tasks.decisions import choose_decisions

    strategy = choose_decisions(files, **options)
    lines = [f"{atom}: {int(value)}" for atom, value in strategy.decisions.items()]
    note = "" if strategy.is_optimal else " (not proved optimal: there are too many strategies to compare)"
    return strategy._asdict(), "\n".join([*lines, f"% Expected utility: {strategy.expected_utility:.10g}{note}"])
