"""`logicrec evaluate`."""

from pathlib import Path
from typing import Any

import click

from logicrec.cli.classifier_evaluation import classifier_options, run_classifier_evaluation
from logicrec.cli.options import (
    as_of_option,
    create_format_option,
    create_request_flag,
    device_option,
    horizon_option,
    print_json,
    print_lines,
)
from logicrec.cli.progress import show_progress_bars
from logicrec.common.progress import log
from logicrec.evaluation.options import ALL_BASELINES, BASELINE_NAMES, MODEL_NAMES, PROTOCOLS, SPLIT_NAMES


def _check_report_path(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(
            f"expected a file name that ends in .html, so that no data file is replaced; got {path}"
        )
    return path


@click.command("evaluate", short_help="Compare models and baselines on held-out likes.")
@click.argument("files", nargs=-1, required=True, metavar="SETTINGS.pl [MORE.pl ...]")
@click.option("-t", "--target", multiple=True, metavar="NAME/2", help="What to recommend.  [default: each learn/1]")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_report_path,
    metavar="FILE.html",
    help="Also write a page with plots.",
)
@create_format_option("text", "json")
@click.option(
    "--split",
    type=click.Choice(SPLIT_NAMES),
    help="Which ratings to hold out.  [default: forward on dated data, else last]",
)
@click.option("--folds", type=int, metavar="K", help="The number of cutoffs of the split forward.  [default: 3]")
@horizon_option
@as_of_option
@click.option("--share", type=float, help="How much the splits time, random and cold-* hold out.  [default: 0.2]")
@click.option(
    "--models",
    "--model",
    multiple=True,
    default=["rules"],
    metavar="NAME,...",
    help=f"Of {', '.join(MODEL_NAMES)}; or none.  [default: rules]",
)
@click.option(
    "--baselines",
    "--baseline",
    multiple=True,
    default=[ALL_BASELINES],
    metavar="NAME,...",
    help=f"Of {', '.join(BASELINE_NAMES)}; or none.  [default: all that apply]",
)
@click.option("-n", type=int, multiple=True, default=[5, 10], show_default=True, help="A length of list; repeatable.")
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS),
    default="full",
    show_default=True,
    help="paper is the logic-query paper's: leave one out, against 100 sampled items.",
)
@click.option("--candidates", type=int, metavar="K", help="Rank against K sampled items, not the whole catalogue.")
@click.option(
    "--primitive",
    multiple=True,
    default=["popularity"],
    metavar="NAME,...",
    help="The model whose items SRDP counts as expected.  [default: popularity]",
)
@click.option("--unexpected", type=float, multiple=True, metavar="SHARE", help="Add a row with this share unexpected.")
@create_request_flag("max_per", help="Add a row with these caps.")
@click.option("--diversity", type=float, multiple=True, metavar="WEIGHT", help="Add a row with this diversity.")
@create_request_flag("boost", help="Add a row with these boosts.")
@click.option("--reasons", default=200, show_default=True, metavar="K", help="Test the reasons of K users; 0 for none.")
@click.option(
    "--max-users", type=int, metavar="K", help="Test a random K users a fold.  [default: 5,000 under forward, else all]"
)
@click.option(
    "--tune/--no-tune", default=True, help="Choose the baselines' settings on an inner split.  [default: tune]"
)
@click.option("--time-limit", type=float, metavar="SECONDS", help="For learning or training each model.")
@device_option
@classifier_options
@click.option("-s", "--seed", default=0, show_default=True)
@click.option("--trust", is_flag=True, help="Let the program load Python modules.")
@show_progress_bars()
def command(files: tuple[str, ...], report: Path | None, output_format: str, trust: bool, **options: Any) -> None:
    """Hold out some likes, fit each model on the rest, and measure its lists, its probabilities and its reasons."""
    from logicrec.common.errors import InputError
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.evaluation.evaluate import evaluate

    if directory := next(filter(lambda file: Path(file).is_dir(), files), None):
        raise InputError(
            "is a directory; give a settings.pl, because each model is relearned without the test likes", directory
        )
    kb = KnowledgeBase.load(*files, trust=trust)
    if run_classifier_evaluation(kb, options):
        return
    evaluation = evaluate(kb, **options)
    try:
        if report:
            evaluation.write_report(report)
            log.info("Wrote the report to %s", report)
    finally:
        if output_format == "json":
            print_json(evaluation.to_json())
        else:
            print_lines(str(evaluation).splitlines())
