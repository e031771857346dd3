"""The display names of items, attribute values and users in reasons, and the masking of other users' data."""

import re
from collections.abc import Callable
from functools import lru_cache

from logicrec.data.catalog import Attribute, Domain
from logicrec.data.predicates import get_exact_predicate
from logicrec.explain.rule_format import Row, RuleFormatter
from logicrec.logic.constants import decode_constant
from logicrec.logic.terms import Predicate
from logicrec.relations.math.title_similarity import WORD_PATTERN, get_informative_title, is_name, tokenize_text
from logicrec.relations.registry import RelationRegistry

MIN_DISPLAYED_COUNT = 5
"""Reasons never state a smaller number of users."""
_CACHE_SIZE, _MAX_TITLE_LENGTH = 200_000, 80


def quote_title(domain: Domain, title: str) -> str:
    """Return `title`, truncated, in quotes because titles contain commas; `item TITLE` if `domain` has no titles."""
    if len(title) > _MAX_TITLE_LENGTH:
        title = f"{title[:_MAX_TITLE_LENGTH].rsplit(' ', 1)[0].rstrip(' ,:;-(')}..."
    return f'"{title}"' if domain.titles is not None else f"item {title}"


class DisplayNames:
    """Cached lookups of the titles, attribute values and words that sentences display for one catalog."""

    def __init__(self, registry: RelationRegistry) -> None:
        self.registry, self.catalog = registry, registry.catalog
        domains = self.catalog.domains.values()
        self.attributes: dict[Predicate, tuple[Attribute, Domain | None]] = {
            **{attribute.predicate: (attribute, None) for attribute in self.catalog.user_attributes},
            **{attribute.predicate: (attribute, domain) for domain in domains for attribute in domain.attributes},
        }
        self.attributes |= {get_exact_predicate(predicate): entry for predicate, entry in self.attributes.items()}
        self.contexts = {context.request: context.name for domain in domains for context in domain.contexts}
        self.decode_text = lru_cache(_CACHE_SIZE)(decode_constant)
        self.get_quoted_title = lru_cache(_CACHE_SIZE)(self._quote_title)
        self._get_title_words = lru_cache(_CACHE_SIZE)(self._split_title)
        self._get_attribute_names = lru_cache(_CACHE_SIZE)(self._list_attribute_names)
        self._get_rarest_values = lru_cache(_CACHE_SIZE)(self._list_rarest_values)

    def find_item_index(self, domain: str, symbol: str) -> int:
        """Return the index of the item whose constant is `symbol` in `domain`, or -1 if there is none."""
        items, code = self.catalog.domains[domain].items, self.catalog.symbols.find_code(symbol)
        return items.get_indices(code).item() if code >= 0 else -1  # type: ignore[arg-type]

    def is_user(self, symbol: str) -> bool:
        """Return whether `symbol` is a user's constant, or a compound term that contains one, as `pair(ann,bob)`."""
        parts = [symbol] if symbol[0] in "'\"" else re.findall(r"'(?:\\.|[^'\\])*'|[\w.]+", symbol)
        return any(self.catalog.users.find_index(decode_constant(part)) >= 0 for part in parts)

    def may_count_users(self, predicate: Predicate) -> bool:
        """Return whether clauses derive `predicate` from facts that are not declared to be about items alone."""
        engine, types = self.registry.engine, self.registry.base_engine.kb.settings.types
        user_type = self.catalog.user_type
        return any(
            user_type in types.get(dependency, (user_type,))
            for dependency in engine.program.find_descendants(predicate)
        )

    def _get_title(self, domain_name: str, symbol: str) -> str:
        """Return the title of the item `symbol`, or its id if it has none."""
        domain, item_index = self.catalog.domains[domain_name], self.find_item_index(domain_name, symbol)
        has_title = item_index >= 0 and domain.titles is not None and domain.titles[item_index] >= 0
        return domain.get_title(item_index) if has_title else decode_constant(symbol)

    def _quote_title(self, domain: str, symbol: str) -> str:
        """Return the title of the item constant `symbol` in `domain`, formatted by `quote_title`."""
        return quote_title(self.catalog.domains[domain], self._get_title(domain, symbol))

    def _split_title(self, domain: str, symbol: str) -> dict[str, str]:
        """Return `_split_words` of the title of the item constant `symbol` in `domain`."""
        return _split_words(self._get_title(domain, symbol))

    def _list_attribute_names(self, domain: str, symbol: str) -> list[str]:
        """Return the attribute values of the item `symbol` that are proper names, such as its artist."""
        item_index, names = self.find_item_index(domain, symbol), []
        for features in self.registry.item_features[domain].attributes.values():
            columns = features.get_columns(item_index)
            names += self.catalog.symbols.to_texts(features.values[columns[is_name(features, columns)]])
        return names

    def find_shared_names(self, domains: tuple[str, ...], *symbols: str) -> list[str]:
        """Return a name that the two items `symbols` of `domains` share, or else shared title and name words."""
        first_names, second_names = (
            [
                *self._get_attribute_names(domain, symbol),
                get_informative_title(self._get_title(domain, symbol), decode_constant(symbol)),
            ]
            for domain, symbol in zip(domains, symbols, strict=True)
        )
        full_matches = [name for name in second_names[:-1] if name in first_names]
        return full_matches[:1] or _intersect_words(
            _split_words(" ".join(first_names)), _split_words(" ".join(second_names))
        )

    def find_shared_words(self, domain: str, first: str, second: str) -> list[str]:
        """Return up to three words that occur in the titles of both items `first` and `second` of `domain`."""
        return _intersect_words(self._get_title_words(domain, first), self._get_title_words(domain, second))

    def _list_rarest_values(self, domain: str, predicate: Predicate, symbol: str) -> list[str]:
        """Return the values of the attribute `predicate` for the item `symbol`, rarest first."""
        features, item_index = (
            self.registry.item_features[domain].attributes[predicate],
            self.find_item_index(domain, symbol),
        )
        columns = features.get_columns(item_index)
        counted_values = sorted(
            zip(features.column_counts[columns].tolist(), features.values[columns].tolist(), strict=True)
        )
        return [self.decode_text(self.catalog.symbols[code]) for _, code in counted_values]

    def find_shared_values(self, domain: str, predicate: Predicate, first: str, second: str) -> list[str]:
        """Return the two rarest values of the attribute `predicate` that the items `first` and `second` share."""
        second_values = self._get_rarest_values(domain, predicate, second)
        return [value for value in self._get_rarest_values(domain, predicate, first) if value in second_values][:2]


def _split_words(text: str) -> dict[str, str]:
    """Return a mapping from each normalized word of `text` to its original form."""
    return {word: original for original in WORD_PATTERN.findall(text) for word in tokenize_text(original)}


def _intersect_words(first: dict[str, str], second: dict[str, str]) -> list[str]:
    """Return up to three words of both mappings; short words such as `the` only if there are no others."""
    shared = [original for word, original in second.items() if word in first]
    return ([word for word in shared if len(word) > 3] or shared)[:3]


def create_masker(pattern: RuleFormatter, names: DisplayNames, index: int) -> Callable[[Row], str | None] | None:
    """Return a function that masks column `index` of the rows of `pattern`, or `None` if the column needs no masking.

    The function returns the replacement text if a row's value is another user or a count below `MIN_DISPLAYED_COUNT`,
    and `None` otherwise.
    """
    types, user_index = pattern.types.get(index, set()), pattern.user
    if index == user_index or index in pattern.unbound_indices:
        return None
    if names.catalog.user_type in types:
        return lambda row: None if row[index] == row[user_index] else "someone else"
    if index == pattern.item or any(domain.item_type in types for domain in names.catalog.domains.values()):
        return None
    may_count_users = any(
        index in literal.args and names.may_count_users(literal.predicate) for literal in pattern.display_literals
    )

    def mask_value(row: Row) -> str | None:
        value = str(row[index])
        if may_count_users and re.fullmatch(r"\d(\.\d+)?", value) and float(value) < MIN_DISPLAYED_COUNT:
            return "a few"
        return "someone else" if not types and value != row[user_index] and names.is_user(value) else None

    return mask_value if may_count_users or not types else None
