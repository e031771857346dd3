"""`logicrec reproduce`."""

from pathlib import Path

import click

from logicrec.cli.options import device_option
from logicrec.cli.progress import show_progress_bars
from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.evaluation.paper.published import DATA_SETS
from logicrec.neural.query_model.config import MAX_JOBS

_PARTS = ("table2", "table3", "figure4", "figure5", "figure6")


@click.command("reproduce", short_help="Rerun the tables and figures of the logic-query paper on a data set.")
@click.argument("data", type=Path)
@click.option("-o", "--output", required=True, type=Path, metavar="DIR", help="Where results, tables and figures go.")
@click.option("--target", metavar="NAME/2", help="The domain to test, where there are several.")
@click.option("--published", type=click.Choice(DATA_SETS), help="Quote the paper's rows for this data set.")
@click.option("--only", type=click.Choice(_PARTS), multiple=True, help="Run just this part.  [default: all]")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True, help="Runs for each row or point.")
@click.option("--epochs", type=click.IntRange(min=1), help="The most epochs of a run.  [default: the preset's]")
@click.option("--time-limit", type=click.FloatRange(min=0, min_open=True), metavar="SECONDS", help="For each run.")
@device_option
@click.option(
    "--jobs",
    type=click.IntRange(1, MAX_JOBS),
    default=1,
    show_default=True,
    help="Networks to train at the same time. One run of the paper's model uses a small part of a GPU.",
)
@show_progress_bars()
def command(
    data: Path,
    output: Path,
    target: str | None,
    published: str | None,
    only: tuple[str, ...],
    seeds: int,
    epochs: int | None,
    time_limit: float | None,
    device: str,
    jobs: int,
) -> None:
    """Run tables 2 and 3 and figures 4 to 6 of the NLQ4Rec paper under its protocol.

    DATA is a settings.pl, or a ratings file that `logicrec import` reads, such as MovieLens's u.data or Amazon's
    reviews_Kindle_Store_5.json.gz. Finished runs stay in DIR, so the same command goes on after a kill.
    """
    from logicrec.api.training import build_training_catalog
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.evaluation.paper.run_cache import RunCache
    from logicrec.evaluation.paper.tables import reproduce_paper
    from logicrec.model.neural_scorer import require_torch

    require_torch()
    kb = KnowledgeBase.load(data) if data.suffix == ".pl" else KnowledgeBase.from_frames({"item": data})
    catalog, targets = build_training_catalog(kb, target)
    if len(targets) > 1:
        raise InputError(f"the protocol tests one domain; choose one of {', '.join(targets)} with --target")
    runs = RunCache(catalog, targets[0], output / "runs", seeds, epochs, time_limit, device, jobs)
    for text in reproduce_paper(runs, only or _PARTS, published):
        click.echo(text)
    log.info("The tables and figures are in %s", output)
