"""The `CatalogIndex` of a large catalog on disk, which lets a model load without sorting its ratings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from logicrec.data.array_store import read_array
from logicrec.data.catalog import Catalog
from logicrec.data.catalog_builder import CatalogIndex
from logicrec.data.histories import Histories
from logicrec.data.symbols import Column
from logicrec.logic.terms import Predicate

_MIN_INDEXED_RATINGS = 100_000
"""A smaller catalog needs no index, because sorting its ratings takes a few milliseconds."""


def write_index(catalog: Catalog, directory: Path) -> None:
    """Create `directory` with the index of `catalog`, unless its ratings and events are few."""
    sources = [
        source
        for domain in catalog.domains.values()
        for source in (domain.histories, *(log.histories for log in domain.events.values()))
    ]
    if sum(len(source.items) for source in sources) < _MIN_INDEXED_RATINGS:
        return
    directory.mkdir()
    np.save(directory / "users.npy", catalog.users.codes)
    for domain_index, domain in enumerate(catalog.domains.values()):
        histories = domain.histories
        arrays: tuple[Column, ...] = (
            domain.items.codes,
            histories.offsets,
            histories.items,
            histories.ratings,
            histories.times,
        )
        for path, array in zip(_get_array_paths(directory, domain_index), arrays, strict=True):
            np.save(path, array)
        for log_index, log in enumerate(domain.events.values()):
            event_arrays: dict[str, Column] = {
                "offsets": log.histories.offsets,
                "items": log.histories.items,
                "times": log.histories.times,
            }
            for name, array in {**event_arrays, **log.columns}.items():
                np.save(directory / f"{domain_index}-events{log_index}-{name}.npy", array)


def read_index(directory: Path, ratings: Sequence[Predicate]) -> CatalogIndex | None:
    """Return the index in `directory`, or None if it is absent. `ratings` are the domains' predicates, in order."""
    if not directory.is_dir():
        return None
    arrays = {
        predicate: [read_array(path) for path in _get_array_paths(directory, domain_index)]
        for domain_index, predicate in enumerate(ratings)
    }
    items = {predicate: domain_arrays[0] for predicate, domain_arrays in arrays.items()}
    histories = {predicate: Histories(*domain_arrays[1:]) for predicate, domain_arrays in arrays.items()}
    events = {predicate: list(_read_events(directory, index)) for index, predicate in enumerate(ratings)}
    return CatalogIndex(read_array(directory / "users.npy"), items, histories, events)


def _read_events(directory: Path, domain_index: int) -> Iterator[tuple[Histories, dict[str, Column]]]:
    """Yield the histories and the further columns of each event log of the domain at `domain_index`."""
    log_index = 0
    while paths := sorted(directory.glob(f"{domain_index}-events{log_index}-*.npy")):
        arrays = {path.stem.rpartition("-")[2]: read_array(path) for path in paths}
        offsets, items, times = map(arrays.pop, ("offsets", "items", "times"))
        yield Histories(offsets, items, np.ones(len(items)), times), arrays
        log_index += 1


def _get_array_paths(directory: Path, domain_index: int) -> list[Path]:
    """Return the paths of the item codes and the four `Histories` arrays of the domain at `domain_index`."""
    return [directory / f"{domain_index}-{part}.npy" for part in ("catalogue", "offsets", "items", "ratings", "times")]
