import pytest

from logicrec.data.problog_writer import format_fact_lines
from logicrec.importing.importer import from_frames


@pytest.fixture
def write_table(tmp_path):
    """Write text, with ` / ` between its lines, or bytes, and return the path."""

    def write_file(content, name=None):
        path = tmp_path / (name or f"table{len(list(tmp_path.iterdir()))}.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.replace(" / ", "\n").encode())
        return path

    return write_file


@pytest.fixture
def import_facts(write_table):
    """Import tables of the domain `music`, and return the facts other than the settings."""

    def to_source(table):
        if isinstance(table, list):
            return list(map(to_source, table))
        return write_table(table) if isinstance(table, str | bytes) else table

    def run_import(ratings, items=None, users=None, **options):
        kb = from_frames({"music": to_source(ratings)}, {"music": to_source(items)}, to_source(users), **options)
        relations = {
            p: relation for p, relation in kb.relations.items() if p.name.startswith(("like", "music", "user"))
        }
        return [
            line.strip() for p, relation in relations.items() for line in format_fact_lines(kb.symbols, p, relation)
        ]

    return run_import
