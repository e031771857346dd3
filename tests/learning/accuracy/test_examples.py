import random

import pytest
from accuracy_tasks import format_facts, learn_from_text

from logicrec.common.errors import InputError, LimitError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.engine import Engine
from logicrec.learning.accuracy.examples import collect_examples
from logicrec.learning.accuracy.fact_source import FactSource

TYPES = "learn(t/2). base(t(x,y)). base(p(x)). base(q(y)).\n"


def collect_labels(text, seed=0):
    kb = KnowledgeBase.parse(text)
    examples = collect_examples(FactSource(Engine(kb)), kb.settings.targets[0], random.Random(seed))
    rows = list(zip(*map(kb.symbols.to_constants, examples.table), strict=True))
    assert len(set(rows)) == len(rows)
    return dict(zip(rows, examples.labels.tolist(), strict=True))


@pytest.mark.filterwarnings("ignore:uncertain facts are stated more than once")
def test_duplicate_examples_combine_by_noisy_or():
    labels = collect_labels(TYPES + "0.5::t(a,b). 0.0::t(a,c). 0.5::t(a,b). t(d,d). p(e).")
    assert labels == pytest.approx({("a", "b"): 0.75, ("a", "c"): 0, ("d", "d"): 1})


def test_a_target_may_be_derived():
    labels = collect_labels(TYPES + "0.5::p(a). 0.4::q(b). t(X,Y) :- p(X), q(Y). 0.0::t(c,c).")
    assert labels == pytest.approx({("a", "b"): 0.2, ("c", "c"): 0})


def test_auto_adds_every_typed_combination():
    labels = collect_labels(TYPES + "example_mode(auto). 0.7::t(a,1). 0.0::p(b). q(Y) :- r(Y). r(2).")
    assert labels == pytest.approx({("a", "1"): 0.7, ("a", "2"): 0, ("b", "1"): 0, ("b", "2"): 0})


def test_balance_draws_as_many_new_examples_as_are_stated():
    text = TYPES + "example_mode(balance).\n" + format_facts("t(x{0},y{0}).", range(20))
    labels = collect_labels(text)
    assert sorted(labels.values()) == [0] * 20 + [1] * 20
    assert labels == collect_labels(text)
    assert labels != collect_labels(text, seed=1)
    assert len(collect_labels(TYPES + "example_mode(balance). t(a,b). t(a,c). t(d,b).")) == 4


def test_too_many_combinations_are_refused_but_can_be_balanced():
    text = "learn(t/8). base(t(x,x,x,x,x,x,x,x)).\n" + format_facts("t({0},{0},{0},{0},{0},{0},{0},{0}).", range(1000))
    with pytest.raises(LimitError, match=r"1,000 of type x.*limit is 2,000,000.*example_mode\(balance\)"):
        learn_from_text(text + "example_mode(auto).")
    assert len(collect_labels(text + "example_mode(balance).")) == 2000


def test_a_target_without_facts_is_refused():
    with pytest.raises(InputError, match=r"no examples.*t/2"):
        learn_from_text(TYPES + "p(a). q(b). example_mode(auto).")


def test_auto_combines_the_values_of_a_target_that_only_problog_can_derive():
    program = "learn(t/2). base(t(x,y)). example_mode(auto). t(x(N),y(N)) :- between(1,3,N)."
    assert learn_from_text(program).examples == 9
