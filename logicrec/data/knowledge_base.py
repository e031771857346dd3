"""The knowledge base: a ProbLog program whose ground facts are held as columns."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import Any

from logicrec.data.program_data import ProgramData
from logicrec.logic.settings import UNNAMED_SOURCE
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import JOURNAL_FILE


class KnowledgeBase(ProgramData):
    """A ProbLog program: ground facts in `relations`, clauses in `rules` and `general`, and its `settings`.

    Create one with `load`, `parse` or `from_frames`. They import their readers on first use, so that opening a saved
    model does not load them.
    """

    @staticmethod
    def load(*paths: str | PathLike[str], trust: bool = False) -> KnowledgeBase:
        """Read ProbLog files as one program.

        Args:
            *paths: The files, which may be gzipped. A file that several of them consult is read once.
            trust: Whether the program may load Python modules and open databases.

        Raises:
            InputError: If a file is unreadable or invalid, or requires `trust`. It names the file and the line.
        """
        from logicrec.data.loader import Loader
        from logicrec.storage.atomic_directory import read_consistently
        from logicrec.storage.journal_file import find_imported_directory, read_journals

        directory = find_imported_directory(paths)

        def read_files() -> KnowledgeBase:
            loader = Loader(KnowledgeBase(trusted=trust))
            for path in paths:
                loader.read_file(path)
            kb = loader.finish_loading()
            if directory and (directory / JOURNAL_FILE).exists():
                kb.journal = read_journals(directory).facts
            return kb

        return read_files() if directory is None else read_consistently(directory, read_files)

    @staticmethod
    def parse(text: str, trust: bool = False) -> KnowledgeBase:
        """Read the ProbLog program in `text`. The files that it consults are relative to the working directory.

        Args:
            text: The source text.
            trust: Whether the program may load Python modules and open databases.

        Raises:
            InputError: If the program is invalid, or requires `trust`.
        """
        from logicrec.data.loader import Loader

        loader = Loader(KnowledgeBase(trusted=trust))
        loader.read_blocks([text], UNNAMED_SOURCE)
        return loader.finish_loading()

    @staticmethod
    def from_frames(ratings: Any, items: Any = None, users: Any = None, **options: Any) -> KnowledgeBase:
        """Convert DataFrames to facts and settings, as `logicrec import` does for files.

        Args:
            ratings: A DataFrame of ratings for each domain name.
            items: A DataFrame of item titles and attributes for each domain name.
            users: A DataFrame of user attributes.
            **options: The options of `logicrec.import_tables`.

        Raises:
            InputError: If a table or an option is invalid.
        """
        from logicrec.importing.importer import from_frames

        return from_frames(ratings=ratings, items=items, users=users, **options)

    def check_settings(self, targets: Iterable[Predicate] | None = None, external: Iterable[Predicate] = ()) -> None:
        """Validate the settings for learning, and warn of modes and options that have no effect.

        Args:
            targets: The predicates to learn; by default those of `learn/1`.
            external: Predicates that need no facts, such as neural ones.

        Raises:
            InputError: If a declaration is invalid, a target has no facts, or a mode or a target lacks its `base/1`.
        """
        from logicrec.data.validation import check_settings

        check_settings(self, list(self.settings.targets if targets is None else targets), set(external))
