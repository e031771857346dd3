"""`logicrec forget`."""

import click

from logicrec.cli.options import print_lines
from logicrec.common.progress import log


@click.command("forget", short_help="Remove a user from facts and models.")
@click.argument("directories", nargs=-1, required=True, metavar="FOLDER [FOLDER ...]")
@click.option("--user", "users", multiple=True, required=True, metavar="ID", help="Repeat it for more users.")
def command(directories: tuple[str, ...], users: tuple[str, ...]) -> None:
    """Remove a user from models and folders of imported facts, counts included, and say what needs retraining.

    \b
      logicrec forget model kb --user u17
    """
    from logicrec.editing.fact_files import classify_directories
    from logicrec.editing.forget import forget

    for directory, (summary, *notes) in forget(users, *directories).items():
        print_lines([f"{directory}: {summary}", *(f"  {note}" for note in notes)])
    if not classify_directories(directories)[0]:
        log.info(
            "Later learning into this model leaves the user out. To erase the imported facts too, name their directory."
        )
