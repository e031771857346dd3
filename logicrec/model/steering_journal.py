"""Versions for custom rules, disabled rules and privacy marks, so that the steering of two model copies can be merged.

`own.pl` and `steering.json` hold the steering. Its journal holds a version for each element, and a record with the
value None for each removed one. Rules are recorded by digest, as they may name a user who is later erased.
"""

import hashlib
from dataclasses import replace
from typing import Any

from logicrec.logic.parsing import parse_rules
from logicrec.logic.terms import Rule
from logicrec.model.privacy import PrivacyMark
from logicrec.model.rule_set import Steering, rewrite_rules
from logicrec.model.rule_signature import compute_signature
from logicrec.storage.journal import Journal, JournalRecord, Key


def record_steering(steering: Steering, asserted: Steering | None = None) -> Steering:
    """Return `steering` with a new record for each element that differs from its journal, or is in `asserted`."""
    values = _make_values(steering)
    asserted_values = {key: values[key] for key in _make_values(asserted or Steering()).keys() & values.keys()}
    return replace(steering, journal=steering.journal.append(_find_differences(steering) | asserted_values))


def reconcile_steering(steering: Steering) -> Steering:
    """Return `steering` with records for edits of its files, each with the version after the one that it overrides."""
    records = steering.journal.records
    edits = {
        key: JournalRecord(records[key].version + 1 if key in records else 1, value)
        for key, value in _find_differences(steering).items()
    }
    return replace(steering, journal=steering.journal.merge(Journal(edits)))


def merge_steering(steering: Steering, stored: Steering) -> Steering:
    """Return the union of both, in which an element that one of them added and the other removed follows the later."""
    journal = stored.journal.merge(record_steering(steering).journal)
    union = stored | steering if stored.rule_text or stored else steering

    def filter_rule(rule: Rule, text: str) -> str:
        digests = journal.records[_make_rule_key("rule", rule)].value or ()
        return text if _compute_digest(rule) in digests else ""

    return replace(
        steering,
        rule_text=rewrite_rules(union.rule_text, filter_rule),
        disabled_outlines=tuple(
            text
            for text in union.disabled_outlines
            if journal.records[_make_rule_key("switch", *parse_rules(text))].value
        ),
        private_marks=tuple(mark for mark in union.private_marks if journal.records[_make_mark_key(mark)].value),
        journal=journal,
    )


def _find_differences(steering: Steering) -> dict[Key, Any]:
    """Return the record values in which `steering` differs from its journal, with None for removed elements."""
    records = steering.journal.records
    values = dict.fromkeys(records) | _make_values(steering)
    return {key: value for key, value in values.items() if key not in records or records[key].value != value}


def _make_values(steering: Steering) -> dict[Key, Any]:
    """Return the record value of each element. Custom rules that differ only in their probability share a key."""
    values: dict[Key, Any] = dict.fromkeys(map(_make_mark_key, steering.private_marks), True)
    values |= {_make_rule_key("switch", *parse_rules(text)): True for text in steering.disabled_outlines}
    for rule in steering.rules:
        values.setdefault(_make_rule_key("rule", rule), []).append(_compute_digest(rule))
    return values


def _make_rule_key(kind: str, rule: Rule) -> Key:
    """Return the journal key of the kind `kind` that holds the digest of the signature of `rule`."""
    return Key(kind, "", (_compute_digest(", ".join(map(str, compute_signature(rule)))),))


def _make_mark_key(mark: PrivacyMark) -> Key:
    """Return the journal key of the privacy `mark`."""
    return Key("mark", "", tuple(mark))


def _compute_digest(value: object) -> str:
    """Return the hexadecimal SHA-256 of `str(value)`."""
    return hashlib.sha256(str(value).encode(errors="surrogatepass")).hexdigest()
