"""`logicrec train`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click

from logicrec.cli.options import as_of_option, cluster_option, device_option, horizon_option, start_over_option
from logicrec.cli.progress import show_progress_bars
from logicrec.cli.terminal import escape_control_characters
from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.neural.query_model.config import HORIZON_SETTINGS, PRESETS, Config

_CONFIG_HELP = {
    "seed": "Fixes the first weights, the batches and the held-out likes.",
    "epochs": "The most passes over the ratings.",
    "patience": "Stop after this many epochs that are no better on validation.",
    "dimension": "The length of each vector.",
    "history": "How many of the latest ratings make the formula.",
    "batch": "Examples for each update and worker, or 0 to suit the data (default model).",
    "learning_rate": "Adam's step size.",
    "negatives": "Items sampled for the softmax, or 0 for all (default model).",
    "dropout": "The share of values dropped in training (default model).",
    "layers": "Layers of self-attention (paper's model).",
    "rule_weight": "The weight of the rule loss (paper's model).",
}


def _add_config_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each field of `Config` in `_CONFIG_HELP` to the command `function`."""
    for name, help in reversed(_CONFIG_HELP.items()):
        default = getattr(Config, name)
        variants = {"as of now": HORIZON_SETTINGS, "paper": PRESETS["paper"]}
        overrides = (f"; {label}: {settings[name]}" for label, settings in variants.items() if name in settings)
        default_text = f"{default}{''.join(overrides)}"
        option = click.option(
            f"--{name.replace('_', '-')}", type=type(default), help=f"{help}  [default: {default_text}]"
        )
        function = option(function)
    return function


@click.command("train", short_help="Train the neural logic-query model.")
@click.argument("files", nargs=-1, required=True, metavar="SETTINGS.pl [MORE.pl ...]")
@click.option("--target", multiple=True, metavar="NAME/2", help="What to recommend.  [default: each learn/1 target]")
@click.option("-o", "--output", required=True, type=Path, metavar="MODEL", help="The model folder to write.")
@start_over_option
@click.option(
    "--min-support",
    type=click.IntRange(1),
    metavar="K",
    help="Learn no link between items from fewer than K users.  [default: 2]",
)
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    default="default",
    help="NLQ4Rec is paper; -q, -e and -p are its ablations.",
)
@as_of_option
@horizon_option
@click.option("--time-limit", type=float, metavar="SECONDS", help="Stop then, and keep the best model so far.")
@device_option
@click.option(
    "--compile/--no-compile",
    default=None,
    help="On a GPU, compile the training step.  [default: from 10 million ratings]",
)
@click.option(
    "--workers",
    type=int,
    metavar="N",
    help="Train in N processes, data-parallel.  [default: 1, torchrun's, or one a node of the cluster]",
)
@cluster_option
@click.option(
    "--mixed-precision/--full-precision", default=None, help="Use bfloat16 where the device has it.  [default: yes]"
)
@click.option(
    "--attributes/--no-attributes", default=None, help="Whether the default model reads attributes.  [default: yes]"
)
@_add_config_options
@click.option("--trust", is_flag=True, help="Let the program load Python modules.")
@show_progress_bars()
def command(
    files: tuple[str, ...],
    target: tuple[str, ...],
    output: Path,
    start_over: bool,
    min_support: int | None,
    trust: bool,
    workers: int | None,
    **options: Any,
) -> None:
    """Train a network that answers a history, written as a formula, with the items most likely to be liked.

    Progress is saved in MODEL.checkpoint until training ends. After a kill, Ctrl-C or the time limit,
    the same command goes on from there.
    """
    from logicrec.api.training import train_model
    from logicrec.data.knowledge_base import KnowledgeBase
    from logicrec.editing.saving import save_model
    from logicrec.model.neural_scorer import NeuralScorer, require_torch
    from logicrec.storage.atomic_directory import check_replaceable

    require_torch()
    is_main_process = True
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from logicrec.neural.workers import launch_with_torchrun

        world_size, is_main_process = int(os.environ["WORLD_SIZE"]), os.environ["RANK"] == "0"
        if workers not in (None, world_size):
            raise InputError(
                f"--workers {workers} differs from the {world_size} processes that torchrun started; omit --workers"
            )
        workers, options["launcher"] = world_size, launch_with_torchrun
    options["workers"] = workers
    if is_main_process:
        check_replaceable(output, ["own.pl"] * (not start_over))
    else:
        log.setLevel(logging.ERROR)
    checkpoint = Path(f"{output.resolve()}.checkpoint")
    kb, replaces = KnowledgeBase.load(*files, trust=trust), None if start_over else output
    model = train_model(kb, target, replaces, checkpoint=checkpoint, min_support=min_support, **options)
    if not is_main_process:
        return
    save_model(output, model, start_over)
    record = cast(NeuralScorer, model.scorer).record
    if not record.partial:
        checkpoint.unlink(missing_ok=True)
    elif checkpoint.exists():
        log.info("Run the same command again to go on.")
    ndcg = record.epochs[record.best_epoch - 1].get("ndcg@10")
    summary = (
        f"Saved {'a partial model, ' * record.partial}epoch {record.best_epoch} of {len(record.epochs)}, in {output}"
    )
    click.echo(escape_control_characters(summary + ("" if ndcg is None else f"; NDCG@10 on validation is {ndcg:.4f}")))
