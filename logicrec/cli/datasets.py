"""`logicrec datasets`."""

import shlex

import click

from logicrec.cli.terminal import escape_control_characters
from logicrec.common.progress import log


@click.command("datasets", short_help="List public data sets, or download some.")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("-o", "--output", default="data", show_default=True, metavar="DIR", help="Each set gets a folder here.")
@click.option("--5-core", "five_core", is_flag=True, help="Of Amazon, only users and products with five ratings.")
@click.option("--terms", is_flag=True, help="Show the terms and the addresses, and download nothing.")
@click.option("--mirror", metavar="URL", help="A server of your own that has the publishers' paths.")
def command(names: tuple[str, ...], output: str, five_core: bool, terms: bool, mirror: str | None) -> None:
    """Download data sets from their publishers, and print the command that imports them. Without NAME, list them.

    \b
      logicrec datasets ml-latest-small
      logicrec datasets amazon-2014:Digital_Music amazon-2014:Movies_and_TV --5-core
    """
    from logicrec.importing import datasets

    if not names:
        for name, description in datasets.list_datasets().items():
            click.echo(f"{name:22}{description}")
        click.echo("\nA CATEGORY is spelt as the publisher does: Digital_Music, CDs_and_Vinyl, Movies_and_TV, Books...")
        return
    selected = [datasets.get_dataset(name, five_core) for name in dict.fromkeys(names)]
    all_terms = "\n\n".join(dict.fromkeys(dataset.terms for dataset in selected)) + "\n"
    if terms:
        click.echo(all_terms)
        for file in (file for dataset in selected for file in dataset.downloads):
            click.echo(f"{file.url}  {file.checksum or 'no known checksum'}")
        return
    log.info("%s", all_terms)
    # The ids of one publisher's edition are shared, so its categories are imported together.
    commands: dict[str, list[str]] = {}
    for name, dataset in zip(dict.fromkeys(names), selected, strict=True):
        arguments = commands.setdefault(name.partition(":")[0], ["logicrec", "import"])
        for role, path in datasets.download_dataset(dataset, output, mirror).items():
            arguments += [f"--{role}", str(path) if role == "users" else f"{dataset.domain}={path}"]
    log.info("\nTo import:")
    for edition, arguments in commands.items():
        extra_flags = ["--rated-items-only"] if edition.startswith("amazon") else []
        click.echo(
            escape_control_characters(
                shlex.join([*arguments, *extra_flags, "-o", "kb" if len(commands) == 1 else f"kb-{edition}"])
            )
        )
