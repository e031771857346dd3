"""Inference of argument types for a program without `base/1`, so that rules and facts alone can recommend."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.predicates import infer_item_type, is_rating_name, is_title_name
from logicrec.logic.terms import Predicate

_USER = "user"


def infer_argument_types(kb: KnowledgeBase, targets: Collection[Predicate]) -> dict[Predicate, tuple[str, ...]]:
    """Return the inferred argument types of `targets` and of the binary facts in `kb`.

    `targets` and predicates named like ratings relate a user to an item. Another predicate is an attribute of the type
    that its name starts with, or else of the type whose ids overlap most with one of its columns.
    """
    binary = [predicate for predicate in kb.relations if predicate.arity == 2]
    ratings = [*targets, *(predicate for predicate in binary if is_rating_name(predicate.name))]
    types: dict[Predicate, tuple[str, ...]] = {predicate: (_USER, infer_item_type(predicate)) for predicate in ratings}
    id_columns = {id_type: [np.zeros(0, np.int64)] for argument_types in types.values() for id_type in argument_types}
    for predicate in (predicate for predicate in binary if predicate in types):
        for id_type, codes in zip(types[predicate], _hash_columns(kb, predicate), strict=True):
            id_columns[id_type].append(codes)
    ids_by_type = {id_type: np.unique(np.concatenate(parts)) for id_type, parts in id_columns.items()}
    for predicate in (
        predicate for predicate in binary if predicate not in types and not is_title_name(predicate.name)
    ):
        # The name prefix takes precedence over the overlap, because a user and an item may have the same id.
        scores = {
            (id_type, position): (predicate.name.startswith(id_type), np.isin(column, codes).mean())
            for id_type, codes in ids_by_type.items()
            for position, column in enumerate(_hash_columns(kb, predicate))
        }
        (id_type, position), best_score = max(scores.items(), key=lambda entry: entry[1])
        if any(best_score):
            types[predicate] = (predicate.name, id_type) if position else (id_type, predicate.name)
    return types


def _hash_columns(kb: KnowledgeBase, predicate: Predicate) -> list[NDArray[np.int64]]:
    """Return each column of `predicate` as hashes of its texts, so that differently quoted ids compare equal."""
    columns = []
    for column in kb.relations[predicate].columns:
        values, inverse = np.unique(column, return_inverse=True)
        columns.append(np.array([hash(text) for text in kb.symbols.to_texts(values)], np.int64)[inverse])
    return columns
