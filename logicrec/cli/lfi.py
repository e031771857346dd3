"""`logicrec lfi`: learning the probabilities of a ProbLog program from partial interpretations."""

import json
from typing import Any

import click

from logicrec.cli.terminal import escape_control_characters
from logicrec.common.progress import log


@click.command("lfi")
@click.argument("program", metavar="PROGRAM.pl", type=click.Path())
@click.argument("evidence_files", metavar="EVIDENCE.pl...", nargs=-1, required=True, type=click.Path())
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed of each t(_)'s start.")
@click.option(
    "--max-iterations", type=click.IntRange(min=1), default=10_000, show_default=True, help="The limit on EM steps."
)
@click.option("--trust", is_flag=True, help="Let the program load Python modules, which can do anything that you can.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="After this long, print the best probabilities so far.",
)
def command(program: str, evidence_files: tuple[str, ...], form: str, **options: Any) -> None:
    """Learn the t(_) probabilities of a ProbLog program from examples."""
    from logicrec.inference.tasks.lfi import learn_parameters

    result = learn_parameters(program, evidence_files, **options)
    status = "converged" if result.has_converged else "stopped at --max-iterations or --time-limit"
    log.info("Log-likelihood %.10g; %s after %d passes.", result.log_likelihood, status, result.iteration_count)
    if form == "json":
        click.echo(json.dumps(result._asdict(), ensure_ascii=False))
    else:
        click.echo(escape_control_characters(result.text), nl=False)
