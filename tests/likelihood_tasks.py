"""Generated tasks with a rare target, for the objective `likelihood`."""

import numpy as np
from accuracy_tasks import format_facts

from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.learning.likelihood import LikelihoodOptions, learn_likelihood_theory

CITATION_SETTINGS = """
learn(cites/2). base(cites(reader,paper)). base(studies(reader,topic)). base(covers(paper,topic)).
base(venue(paper,venue)). base(senior(reader)). base(short(paper)).
mode(studies(+,-)). mode(covers(+,-)). mode(covers(+,+)). mode(venue(+,c)). mode(senior(+)). mode(short(+)).
"""


def learn_for_likelihood(text, deadline=None, **options):
    """Return the theory learned from the program `text`, with `options` as `LikelihoodOptions`."""
    kb = KnowledgeBase.parse(text)
    target, modes = kb.settings.targets[0], kb.settings.modes
    return learn_likelihood_theory(Engine(kb), target, modes, LikelihoodOptions(**options), deadline)


def generate_citations(size, seed=0, topic_weight=0.15, venue_weight=0.1):
    """Return the facts, the examples and each example's true probability, for `size` readers and `size` papers.

    Each shared topic causes a citation with `topic_weight`, and a senior reader and venue v1 do with `venue_weight`.
    """
    generator = np.random.default_rng(seed)
    studies, covers = generator.random((2, size, 20)) < 0.08
    senior, short = generator.random((2, size)) < 0.4
    venues = generator.integers(5, size=size)
    shared_counts = studies.astype(int) @ covers.T
    probabilities = 1 - 0.998 * (1 - topic_weight) ** shared_counts * (1 - venue_weight * np.outer(senior, venues == 1))
    labels = generator.random((size, size)) < probabilities
    facts = (
        format_facts("studies(r{},t{}).", zip(*studies.nonzero(), strict=True))
        + format_facts("covers(p{},t{}).", zip(*covers.nonzero(), strict=True))
        + format_facts("venue(p{},v{}).", enumerate(venues))
        + format_facts("senior(r{}).", np.flatnonzero(senior))
        + format_facts("short(p{}).", np.flatnonzero(short))
    )
    examples = format_facts("{:.1f}::cites(r{},p{}).", ((label, *pair) for pair, label in np.ndenumerate(labels)))
    return facts, examples, {f"cites(r{r},p{p})": value for (r, p), value in np.ndenumerate(probabilities)}
