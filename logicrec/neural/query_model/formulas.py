"""A query that was given as a formula, converted to the tensors that a network reads."""

from collections.abc import Sequence

import numpy as np

from logicrec.common.errors import InputError, LimitError, UnknownIdError
from logicrec.data.catalog import Domain, Queries
from logicrec.logic.formula import Formula, Term
from logicrec.neural.query_model.network import QueryNetwork, Windows

MAX_CONJOINED_TERMS = 16
"""How many distinct terms a formula with `∧` may have."""
Rating = tuple[int, bool]
"""A term as the network reads it: the item's token, and whether it is liked."""
Disjuncts = list[tuple[Rating, ...]]


def convert_to_disjuncts(network: QueryNetwork, formula: Formula, domain: Domain) -> Disjuncts:
    """Return `formula` in disjunctive normal form over the tokens of `network`, ordered by each disjunct's newest term.

    Terms that name no domain belong to `domain`.

    Raises:
        InputError: If `formula` has `∧` and the network has no AND module.
        LimitError: If it has `∧` and more than `MAX_CONJOINED_TERMS` distinct terms.
        UnknownIdError: If a term names an unknown item.
    """
    token_index = network.token_index
    ages = {term: age for age, term in enumerate(formula.terms())}
    if not formula.is_linear and network.config.is_paper:
        raise InputError(f"preset={network.config.preset!r} has no AND network, so it cannot answer a formula with ∧")
    if not formula.is_linear and len(ages) > MAX_CONJOINED_TERMS:
        raise LimitError(
            f"a neural model accepts at most {MAX_CONJOINED_TERMS} distinct terms in a formula with ∧, not {len(ages)}"
        )

    def convert_term(term: Term) -> Rating:
        term_domain = domain if term.domain is None else token_index.catalog.get_domain(term.domain)
        if (index := term_domain.items.find_index(term.item)) < 0:
            raise UnknownIdError(f"{term} names an item that {term_domain.name} does not have")
        return token_index.spans[term_domain.name].start + index, term.liked

    ratings = {term: convert_term(term) for term in ages}
    if formula.is_linear:
        history: Disjuncts = [(ratings[term],) for term in formula.iterate_terms()]
        return history if token_index.catalog.repeats else list(dict.fromkeys(history))
    ordered = sorted(formula.disjuncts(), key=lambda terms: (ages[terms[-1]], -len(terms)))
    return [tuple(map(ratings.__getitem__, terms)) for terms in ordered]


def has_conjunction(disjuncts: Disjuncts) -> bool:
    """Whether any of `disjuncts` has more than one term."""
    return any(len(terms) > 1 for terms in disjuncts)


def get_window_length(network: QueryNetwork, disjuncts: Disjuncts) -> int:
    """Return how many disjuncts the network reads: `config.history`, or with `∧` all of them and the start token."""
    return len(disjuncts) + 1 if has_conjunction(disjuncts) else network.config.history


def encode_formulas(network: QueryNetwork, formulas: Sequence[Disjuncts], query: Queries, length: int) -> Windows:
    """Return the newest `length` disjuncts of each formula, all with the user of the single `query`."""
    start, sizes = (network.token_index.start, True), np.array([len(formula) for formula in formulas])
    length = min(length, sizes.max() + 1)
    width = max((len(terms) for formula in formulas for terms in formula[-length:]), default=1)
    padded = [([(start,)] * length + formula[-length:])[-length:] for formula in formulas]
    table = np.array([[(terms * width)[:width] for terms in formula] for formula in padded], np.int64)
    present = np.arange(length) >= length - 1 - sizes[:, None]
    users, features = (
        np.repeat(rows, len(formulas), axis=0) for rows in (query.users, network.token_index.get_user_features(query))
    )
    return Windows(*map(network.to_tensor, (table[..., 0], table[..., 1] > 0, present, users, features)))
