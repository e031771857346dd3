"""The journal's records of erased users, which hold a salted SHA-256 digest in place of each id.

An id is erased if its latest `erasure` record is newer than its latest `admission` record.
"""

import hashlib
import math
import secrets
from collections.abc import Collection, Iterable, Iterator

from logicrec.storage.journal import Journal, Key

ERASURE, ADMISSION = "erasure", "admission"


def has_erasures(journal: Journal) -> bool:
    """Return whether `journal` records any erasure, including that of an id that was admitted again."""
    return any(journal.select(ERASURE))


def record_erasures(journal: Journal, user_ids: Iterable[str], timestamp: int | None = None) -> Journal:
    """Return `journal` with `user_ids` erased."""
    return _record_digests(journal, ERASURE, user_ids, timestamp)


def record_admissions(journal: Journal, user_ids: Iterable[str], timestamp: int | None = None) -> Journal:
    """Return `journal` with the erasure of `user_ids` lifted."""
    return _record_digests(journal, ADMISSION, user_ids, timestamp)


def find_erasure_versions(journal: Journal, candidate_ids: Collection[str]) -> dict[str, float]:
    """For each of `candidate_ids` that was ever erased, return the version below which its records are void.

    That is infinity while the id is erased, and the version of the erasure after it was admitted again.
    """
    erased = dict(sorted(_match_digests(journal, ERASURE, candidate_ids), key=lambda match: match[1]))
    admitted = {user_id for user_id, version in _match_digests(journal, ADMISSION, erased) if version > erased[user_id]}
    return {user_id: version if user_id in admitted else math.inf for user_id, version in erased.items()}


def find_erased_ids(journal: Journal, candidate_ids: Collection[str]) -> set[str]:
    """Return those of `candidate_ids` that are erased and not admitted again."""
    return {
        user_id for user_id, version in find_erasure_versions(journal, candidate_ids).items() if version == math.inf
    }


def _compute_digest(salt: str, user_id: str) -> str:
    """Return the hexadecimal SHA-256 digest of `salt` followed by `user_id`."""
    return hashlib.sha256((salt + user_id).encode(errors="surrogatepass")).hexdigest()


def _record_digests(journal: Journal, kind: str, user_ids: Iterable[str], timestamp: int | None) -> Journal:
    """Return `journal` with a record of `kind` for the salted digest of each of `user_ids`."""
    # A search hashes each candidate once for each salt, so a journal reuses its salt.
    salt = next((key.subject for key, _ in journal.select(kind)), None) or secrets.token_hex(16)
    return journal.append({Key(kind, salt, (_compute_digest(salt, user_id),)): None for user_id in user_ids}, timestamp)


def _match_digests(journal: Journal, kind: str, candidate_ids: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield the id and the version of each record of `kind` whose digest is that of one of `candidate_ids`."""
    versions_by_salt: dict[str, dict[str, int]] = {}
    for key, record in journal.select(kind):
        versions_by_salt.setdefault(key.subject, {})[key.arguments[0]] = record.version
    for salt, versions in versions_by_salt.items():
        for user_id in candidate_ids:
            if version := versions.get(_compute_digest(salt, user_id)):
                yield user_id, version
