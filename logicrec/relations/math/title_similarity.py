"""Bag-of-words vectors of item titles and names (such as an artist's), for matching items across domains."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from logicrec.common.placeholders import is_placeholder
from logicrec.data.catalog import Domain
from logicrec.relations.math.features import FeatureMatrix, build_incidence_matrix, normalize_sparse_rows
from logicrec.relations.math.sparse_products import TopKFilter, multiply_top_k

WORD_PATTERN = re.compile(r"[^\W_]+")
_LETTERS = frozenset(ascii_lowercase)
_MAX_NAME_FRACTION, _MAX_NAME_ITEMS = 0.02, 10
"""A value is a name if it is on at most this share of the items, or on this many."""
_MAX_ITEMS_PER_WORD, _MAX_MATCHES, _MIN_COSINE = 500, 25, 0.25


class WordMatrix(NamedTuple):
    """A binary item-by-word matrix, and the column index of each word."""

    matrix: csr_array
    """Owners by words, as zeros and ones."""
    columns: dict[str, int]


def tokenize_text(text: str) -> list[str]:
    """Return the distinct case-folded words of `text`. Single letters, as in `a.k.a.` or `it's`, are left out."""
    return [word for word in dict.fromkeys(WORD_PATTERN.findall(text.casefold())) if word not in _LETTERS]


def _build_word_matrix(texts: Sequence[str], initial_columns: dict[str, int]) -> WordMatrix:
    """Return the words of `texts`. Words in `initial_columns` keep their column index, and others are appended."""
    words, columns = [tokenize_text(text) for text in texts], dict(initial_columns)
    column_indices = np.array([columns.setdefault(word, len(columns)) for word in chain.from_iterable(words)], np.int64)
    rows = np.repeat(np.arange(len(texts)), [len(text_words) for text_words in words])
    return WordMatrix(build_incidence_matrix(rows, column_indices, (len(texts), len(columns))), columns)


def get_informative_title(title: str, item_id: str) -> str:
    """Return `title`, or `""` if it is a placeholder or repeats `item_id`, since ids carry no signal."""
    return "" if title == item_id or is_placeholder(title) else title


def build_title_words(domain: Domain) -> WordMatrix:
    """Return the word matrix of the titles of the items of `domain`."""
    titles = np.full(len(domain.items), "", object)
    if domain.titles is not None:
        item_indices = np.flatnonzero(domain.titles >= 0)
        texts = domain.items.symbols.to_texts(domain.titles[item_indices])
        titles[item_indices] = list(map(get_informative_title, texts, domain.items.texts[item_indices]))
    return _build_word_matrix(titles.tolist(), {})


def is_name(features: FeatureMatrix, columns: NDArray[Any] | slice) -> NDArray[np.bool_]:
    """Return, for each of `columns`, whether its attribute value is rare enough to count as a name."""
    return features.column_counts[columns] <= max(_MAX_NAME_FRACTION * features.matrix.shape[0], _MAX_NAME_ITEMS)


def add_name_words(titles: WordMatrix, attributes: Iterable[FeatureMatrix], domain: Domain) -> WordMatrix:
    """Return `titles` extended by the words of each item's names: its rare values among `attributes`."""
    matrix, columns = titles
    for features in attributes:
        names = np.flatnonzero(is_name(features, slice(None)))
        name_words, columns = _build_word_matrix(domain.items.symbols.to_texts(features.values[names]), columns)
        widened = csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], len(columns)))
        matrix = (widened + features.matrix[:, names] @ name_words).sign()
    return WordMatrix(matrix, columns)


def compute_name_cosines(source: WordMatrix, target: WordMatrix) -> csr_array:
    """Return the largest cosines between the word vectors of `source` items (rows) and `target` items (columns).

    Only words that occur in at most `_MAX_ITEMS_PER_WORD` target items contribute to a dot product.
    """
    target_columns = np.array([target.columns.get(word, -1) for word in source.columns], np.int64)
    shared, item_count = np.flatnonzero(target_columns >= 0), source.matrix.shape[0] + target.matrix.shape[0]
    source_counts, target_counts = (
        np.bincount(words.matrix.indices, minlength=len(words.columns)) for words in (source, target)
    )
    rare = shared[target_counts[target_columns[shared]] <= _MAX_ITEMS_PER_WORD]
    source_counts[shared] = target_counts[target_columns[shared]] = (
        source_counts[shared] + target_counts[target_columns[shared]]
    )
    left, right = (
        normalize_sparse_rows(words.matrix @ diags_array(np.log1p(item_count / (1 + sizes)), shape=(len(sizes),) * 2))
        for words, sizes in ((source, source_counts), (target, target_counts))
    )
    top_k = TopKFilter(_MAX_MATCHES, np.ones(right.shape[0]))
    cosines = multiply_top_k(left[:, rare], csr_array(right[:, target_columns[rare]].T), top_k)
    cosines.data[cosines.data < _MIN_COSINE] = 0
    cosines.eliminate_zeros()
    return cosines
