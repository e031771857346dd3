"""Embedding indices of items and attribute values, and users' histories in all domains as token sequences."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logicrec.common.arrays import Array, Indices, Mask
from logicrec.data.catalog import Attribute, Catalog, Domain, Queries
from logicrec.data.histories import Histories, compute_offsets
from logicrec.logic.constants import decode_constant

MAX_FEATURES = 16
"""The maximum number of features per item or user. The rarest are kept, as they are the most informative."""
_USER_FEATURE_SUPPORT_FACTOR = 10
"""The vector of a user's attribute value learns from all ratings of its users, so it needs more of them."""
RowNames = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class TokenSequences:
    """Sequence `s` is the rows `offsets[s]:offsets[s + 1]`: the start token, then its ratings, oldest first."""

    offsets: Indices
    tokens: Indices
    liked: Mask


class SupportMasks(NamedTuple):
    """For each row of the three embedding tables, whether it has at least the minimum number of distinct users."""

    tokens: Mask
    item_features: Mask
    user_features: Mask


def order_domains_for_ties(catalog: Catalog, target: str) -> list[str]:
    """Return the domain names with `target` last: the order of ratings whose times are equal or missing."""
    return sorted(catalog.domains, key=lambda name: name == target)


class TokenIndex:
    """Maps items and attribute values to embedding rows.

    The tokens are the items of all domains, concatenated; `spans` has each domain's range. One more token, `start`,
    begins every history. A feature is an attribute value; feature indices start at 1, and 0 is padding.
    """

    def __init__(self, catalog: Catalog, targets: Sequence[str], trained_names: RowNames | None = None) -> None:
        """Index `catalog`. The features are those of `trained_names`, or else all values that occur at least twice."""
        self.catalog, self.targets, self.trained_names = catalog, tuple(targets), trained_names
        # Without times, other domains count as older, so that they can predict the targets.
        self.domains = sorted(catalog.domains.values(), key=lambda domain: domain.name in self.targets)
        ends = np.cumsum([len(domain.items) for domain in self.domains]).tolist()
        self.spans = {d.name: slice(end - len(d.items), end) for d, end in zip(self.domains, ends, strict=True)}
        self.start: int = ends[-1]
        item_attributes = [
            (attribute, self.spans[domain.name].start) for domain in self.domains for attribute in domain.attributes
        ]
        self.item_feature_names, self.item_features = self._index_features(
            item_attributes, self.start + 1, trained_names["item_features"] if trained_names else None
        )
        # The last row, at index -1, is for an unknown user.
        self.user_feature_names, self.user_features = self._index_features(
            [(attribute, 0) for attribute in catalog.user_attributes],
            len(catalog.users) + 1,
            trained_names["user_features"] if trained_names else None,
        )
        self._support_cache: dict[int, SupportMasks] = {}

    def get_support(self, min_support: int) -> SupportMasks:
        """Return which items and attribute values have enough raters for `min_support`."""
        if min_support not in self._support_cache:
            self._support_cache[min_support] = self._compute_support(min_support)
        return self._support_cache[min_support]

    def _compute_support(self, min_support: int) -> SupportMasks:
        """Count the distinct users of each item and feature, and apply the thresholds for `min_support`."""
        sizes = self.start + 1, len(self.item_feature_names) + 1, len(self.user_feature_names) + 1
        support = SupportMasks._make(np.full(size, min_support == 1) for size in sizes)
        if min_support == 1:
            return support
        histories = [(domain.histories, self.spans[domain.name].start) for domain in self.domains]
        users = np.concatenate([rated.history_indices for rated, _ in histories])
        tokens = np.concatenate([rated.items + first_token for rated, first_token in histories])
        user_counts = _count_users(tokens, users, sizes[0]) if self.catalog.repeats else np.bincount(tokens)
        support.tokens[: len(user_counts)] = user_counts >= min_support
        # A value of a supported item is supported, so only the ratings of the other items need counting.
        is_rare = ~support.tokens[tokens]
        features = self.item_features[tokens[is_rare]]
        user_counts = _count_users(features.ravel(), users[is_rare].repeat(features.shape[1]), sizes[1])
        support.item_features[user_counts >= min_support] = True
        support.item_features[self.item_features[support.tokens]] = True
        is_rater = np.bincount(users, minlength=len(self.user_features)) > 0
        user_counts = np.bincount(self.user_features[is_rater].ravel(), minlength=sizes[2])
        support.user_features[:] = user_counts >= _USER_FEATURE_SUPPORT_FACTOR * min_support
        # The start token and the padding rows hold nothing of any user.
        support.tokens[-1] = support.item_features[0] = support.user_features[0] = True
        return support

    def get_row_names(self) -> RowNames:
        """Return, for each embedding table, the id of the item, user or attribute value of each row."""
        return {
            "items": [f"{domain.predicate.name}:{text}" for domain in self.domains for text in domain.items.texts],
            "users": self.catalog.users.texts.tolist(),
            "item_features": self.item_feature_names,
            "user_features": self.user_feature_names,
        }

    def compute_digest(self, events: TokenSequences) -> str:
        """Return a SHA-256 hash of all the data that training on `events` reads."""
        digest = hashlib.sha256(json.dumps([self.get_row_names(), self.targets, self.catalog.repeats]).encode())
        for array in (events.tokens, events.liked, self.item_features, self.user_features):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def locate_item(self, token: int) -> tuple[Domain, int]:
        """Return the domain of `token` and the index of its item in that domain."""
        domain = next(domain for domain in self.domains if token < self.spans[domain.name].stop)
        return domain, token - self.spans[domain.name].start

    def get_user_features(self, queries: Queries) -> Indices:
        """Return the feature indices of each query's user. Attributes given in `queries` replace the stored ones."""
        features = self.user_features[queries.users]
        for predicate, facts in queries.facts.items():
            prefix, (query_indices, values) = f"{predicate.name}:", facts.columns[:2]
            feature_indices = {
                name: index for index, name in enumerate(self.user_feature_names, 1) if name.startswith(prefix)
            }
            features[query_indices] *= ~np.isin(features[query_indices], list(feature_indices.values()))
            symbols = self.catalog.symbols
            # A value that occurs in no fact has a code outside the symbol table.
            query_features = [
                feature_indices.get(prefix + decode_constant(symbols[code]), 0) if 0 <= code < len(symbols) else 0
                for code in values.tolist()
            ]
            features = np.hstack(
                [features, _build_feature_table(query_indices, np.array(query_features, np.int64), len(queries))]
            )
        return features

    def _index_features(
        self, attributes: Sequence[tuple[Attribute, int]], row_count: int, names: list[str] | None
    ) -> tuple[list[str], Indices]:
        """Return the feature names and a table of feature indices with `row_count` rows, one for each item or user.

        `attributes` pairs each attribute with the row of its first entity. If `names` is given, only those features
        count.
        """
        feature_indices = {name: index for index, name in enumerate(names or (), 1)}
        pairs = [np.zeros((2, 0), np.int64)]
        for attribute, first_row in attributes:
            codes, inverse, counts = np.unique(attribute.values, return_inverse=True, return_counts=True)
            value_names = [f"{attribute.predicate.name}:{text}" for text in self.catalog.symbols.to_texts(codes)]
            if names is None:
                # In order of first use, since the order of codes or of ids must carry no signal.
                for value in dict.fromkeys(inverse[counts[inverse] > 1].tolist()):
                    feature_indices.setdefault(value_names[value], len(feature_indices) + 1)
            row_features = np.array([feature_indices.get(name, 0) for name in value_names], np.int64)[inverse]
            pairs.append(np.stack([attribute.entity_indices + first_row, row_features])[:, row_features > 0])
        row_indices, features = np.concatenate(pairs, axis=1)
        return list(feature_indices), _build_feature_table(row_indices, features, row_count)

    def merge_histories(self, histories: Mapping[str, Histories], target: str | None = None) -> TokenSequences:
        """Merge each user's `histories` of all domains into one token sequence, ordered by time.

        Ratings without a time come last. Ties follow `order_domains_for_ties` if `target` is given, else token order.
        """
        user_count = len(next(iter(histories.values())))
        parts: list[tuple[Array, ...]] = [
            (
                np.arange(user_count),
                np.full(user_count, -np.inf),
                np.full(user_count, self.start),
                np.ones(user_count, bool),
            )
        ]
        for name in self.spans if target is None else order_domains_for_ties(self.catalog, target):
            if name in histories:
                rated, first_token = histories[name], self.spans[name].start
                parts.append(
                    (rated.history_indices, rated.times, rated.items + first_token, self.catalog.is_liked(rated))
                )
        user_indices, times, tokens, liked = map(np.concatenate, zip(*parts, strict=True))
        # Complex numbers sort by their real and then their imaginary part, and a stable sort merges the sorted parts
        # in linear time.
        keys = user_indices.astype(np.complex128)
        keys.imag = np.where(np.isnan(times), np.inf, times)
        order = np.argsort(keys, kind="stable")
        return TokenSequences(compute_offsets(user_indices, user_count), tokens[order], liked[order])


def _count_users(keys: Indices, users: Indices, key_count: int) -> Indices:
    """Return the number of distinct `users` that occur with each of `key_count` keys."""
    return np.bincount(np.unique(users * key_count + keys) % key_count, minlength=key_count)


def _build_feature_table(row_indices: Indices, features: Indices, row_count: int) -> Indices:
    """Return `row_count` zero-padded rows of the rarest `MAX_FEATURES` `features` paired with each of `row_indices`."""
    order = np.lexsort((features, np.bincount(features)[features], row_indices))
    row_indices, features = row_indices[order], features[order]
    columns = np.arange(len(row_indices)) - compute_offsets(row_indices, row_count)[row_indices]
    is_included = columns < MAX_FEATURES
    table = np.zeros((row_count, columns[is_included].max(initial=0) + 1), np.int64)
    table[row_indices[is_included], columns[is_included]] = features[is_included]
    return table
