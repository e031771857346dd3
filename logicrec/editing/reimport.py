"""Importing tables into a directory, which keeps the updates and erasures in that directory's journal."""

from os import PathLike
from pathlib import Path
from typing import Any

from logicrec.importing.importer import Relations, Sources, build_program
from logicrec.importing.program_builder import ProgramBuilder
from logicrec.importing.summary import Summary
from logicrec.storage.atomic_directory import check_replaceable, replace_directory
from logicrec.storage.erasures import ERASURE
from logicrec.storage.journal_file import FORMAT1_FACTS, UPDATES, Journals, read_journals, write_journals
from logicrec.tables.reader import Source
from logicrec.tables.table import format_count


def import_tables(
    ratings: Sources,
    items: Sources = None,
    users: Source = None,
    *,
    output: str | PathLike[str],
    relations: Relations = None,
    start_over: bool = False,
    **options: Any,
) -> Summary:
    """Convert tables to fact files and `settings.pl`, and write them atomically to the directory `output`.

    Args:
        ratings: Tables of ratings, as paths or DataFrames, or a mapping from domain names to them.
        items: Tables of item titles and attributes, in the same forms.
        users: A table of user attributes.
        output: The directory to create or replace. The updates and erasures in its journal apply to the new facts.
        relations: Tables of id pairs, such as friends, by predicate name.
        start_over: Whether to discard that journal instead.
        **options: The flags of `logicrec import`, as keywords. See `docs/importing.md`.

    Returns:
        A summary of what was imported.

    Raises:
        InputError: If a table or an option is invalid, or `output` holds files that logicrec did not write.
    """
    check_replaceable(output)
    program, summary = build_program(ratings, items, users, relations, **options)
    with replace_directory(output) as staging_directory:
        journals = Journals() if start_over else read_journals(output)
        if journals.facts.records:
            summary.kept_changes = _replay_changes(program, journals, Path(output))
        program.write_files(staging_directory)
        write_journals(staging_directory, Journals(program.kb.journal))
    return summary


def _replay_changes(program: ProgramBuilder, journals: Journals, directory: Path) -> list[str]:
    """Apply the journal of `directory` to `program`, and return the lines that report it."""
    # These modules load the inference engine, which a first import does not need.
    from logicrec.editing.format1_recovery import recover_updates
    from logicrec.editing.replay import remove_erased_users, replay_journal

    kb, journal, lines = program.kb, journals.facts, list[str]()
    if FORMAT1_FACTS in journal.records:
        recovered_journal, lines = recover_updates(directory, kb)
        journal = journal.remove([FORMAT1_FACTS]).merge(recovered_journal)
    editor, update_count = replay_journal(kb, journal)
    if update_count:
        lines.append(
            f"{format_count(update_count, 'updated row')}; compared with the tables: {editor.format_summary()}"
        )
    if erasure_count := len(list(kb.journal.select(ERASURE))):
        user_count = remove_erased_users(kb)
        lines.append(
            f"{format_count(erasure_count, 'erasure')}; left out {format_count(user_count, 'user')} of the tables"
        )
    imported_predicates = {predicate for predicates in program.files.values() for predicate in predicates}
    if new_predicates := [predicate for predicate in kb.relations if predicate not in imported_predicates]:
        program.files[UPDATES] = new_predicates
    return lines
