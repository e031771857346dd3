"""The journal records that state that a feed replaced all facts of a predicate.

A `REPLACEMENT` record holds no rows. It voids the predicate's imported facts and its records of a lower version. The
rows of the feed are ordinary `FACT` or `ATTRIBUTE` records of the same version, so an erasure finds them.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from logicrec.data.predicates import strip_exact_suffix
from logicrec.editing.fact_editor import FactEditor
from logicrec.editing.record_kinds import ATTRIBUTE, ATTRIBUTE_RETRACTION, FACT, REPLACEMENT
from logicrec.logic.terms import Predicate
from logicrec.storage.journal import Journal, Key


def get_replacement_versions(journal: Journal) -> dict[Predicate, int]:
    """Return the version of the latest replacement of each predicate in `journal`."""
    return {Predicate.parse(key.subject): record.version for key, record in journal.select(REPLACEMENT)}


@cache
def _parse_subject(subject: str) -> Predicate:
    return strip_exact_suffix(Predicate.parse(subject))


def get_record_predicate(key: Key) -> Predicate | None:
    """Return the predicate whose replacement voids the record `key`, or None if no replacement does."""
    if key.kind in (ATTRIBUTE, ATTRIBUTE_RETRACTION) and key.arguments[1]:
        return Predicate(key.arguments[1], 2)
    return _parse_subject(key.subject) if key.kind == FACT else None


def select_replaced_records(journal: Journal, versions: Mapping[Predicate, int]) -> Iterator[tuple[Key, bool]]:
    """Yield the key of each record about a predicate in `versions`, and whether it is older than that version."""
    for key, record in journal.records.items() if versions else ():
        if (predicate := get_record_predicate(key)) and predicate in versions:
            yield key, record.version < versions[predicate]


def remove_voided_records(journal: Journal) -> Journal:
    """Return `journal` without the records that a replacement has voided, so that daily feeds do not accumulate."""
    records = select_replaced_records(journal, get_replacement_versions(journal))
    return journal.remove(key for key, is_voided in records if is_voided)


def define_replaced_predicates(editor: FactEditor) -> None:
    """Give each replaced predicate without facts an empty relation, which fact files cannot express."""
    for predicate in get_replacement_versions(editor.kb.journal):
        editor.kb.relations.setdefault(predicate, editor.get_facts(predicate))
