import numpy as np
import pandas as pd
import pytest

import logicrec as lr
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.evaluation.protocols.cases import build_cases, build_training_facts
from logicrec.evaluation.protocols.holdout import SPLITS
from logicrec.model.rule_scorer import build_rule_catalog

DECLARATIONS = "base(likeMusic(user,music)). learn(likeMusic/2).\n"


def split_ratings(kb, name="last", share=0.2, seed=0):
    full_catalog = build_rule_catalog(kb, kb.settings.targets)
    domain = full_catalog.domains["music"]
    holdout = SPLITS[name](full_catalog, domain, share, np.random.default_rng(seed))
    training, catalog = build_training_facts(kb, full_catalog, holdout.remaining)
    return training, build_cases(full_catalog, domain, holdout, catalog)


def list_facts(kb, name):
    relation = next(candidate for predicate, candidate in kb.relations.items() if predicate.name == name)
    return list(zip(*map(kb.symbols.to_texts, relation.columns), strict=True))


def list_test_pairs(cases):
    users = cases.catalog.symbols.to_texts(cases.user_codes[cases.likes.history_indices])
    return set(zip(users, cases.domain.items.texts[cases.likes.items], strict=True))


def import_rows(text, **options):
    table = pd.DataFrame([row.split(",") for row in text.split()], columns=["user", "item", "rating", "timestamp"])
    return lr.KnowledgeBase.from_frames({"music": table}, **options)


@pytest.fixture(scope="module")
def example(example_settings):
    return lr.KnowledgeBase.load(example_settings)


@pytest.mark.parametrize("name", SPLITS)
def test_no_fact_of_a_tested_like_is_left(example, name):
    before = format_knowledge_base(example)
    training, cases = split_ratings(example, name)
    tested, left = list_test_pairs(cases), set(list_facts(training, "likeMusic"))
    assert len(tested) > 100 and not tested & left and tested <= set(list_facts(example, "likeMusic"))
    assert {row[:2] for row in list_facts(training, "likeMusicTime")} == left
    assert format_knowledge_base(example) == before


def test_a_time_split_leaves_nothing_later_in_any_domain(example):
    training, cases = split_ratings(example, "time")
    times = {row[:2]: float(row[2]) for row in list_facts(example, "likeMusicTime")}
    latest = max(
        float(row[2]) for name in ("Music", "Movie", "Book") for row in list_facts(training, f"like{name}Time")
    )
    assert latest < min(times[pair] for pair in list_test_pairs(cases))
    assert len(list_facts(training, "likeMusic")) / len(times) == pytest.approx(0.8, abs=0.01)


def test_cold_splits_leave_the_tested_users_or_items_no_rating(example):
    for side, name in enumerate(("cold-users", "cold-items")):
        training, cases = split_ratings(example, name)
        assert not {pair[side] for pair in list_test_pairs(cases)} & {
            pair[side] for pair in list_facts(training, "likeMusic")
        }
        assert list_facts(training, "likeMovie") == list_facts(example, "likeMovie")
    assert cases.allowed.sum() == pytest.approx(30, abs=2) and cases.allowed[cases.likes.items].all()


def test_equal_times_keep_file_order_and_later_dislikes_go_too():
    training, cases = split_ratings(import_rows("u,9,5,100 u,2,5,100 u,5,5,100 u,7,1,200 v,5,5,1"))
    assert list_test_pairs(cases) == {("u", "5")}
    assert list_facts(training, "likeMusic") == [("u", "9"), ("u", "2"), ("v", "5")]
    assert cases.domain.items.find_index("7") < 0


@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
def test_a_pair_rated_twice_is_never_in_both_train_and_test():
    imported = import_rows("u,a,1,10 u,b,5,15 u,a,5,20 v,a,5,1")
    facts = "0.9::likeMusic(u,a). likeMusic(u,b). 0.9::likeMusic(u,a). likeMusic(v,a). likeMusicTime(u,b,15)."
    written = lr.KnowledgeBase.parse(f"{DECLARATIONS}{facts} likeMusicTime(u,a,10). likeMusicTime(u,a,20).")
    for kb in (imported, written):
        training, cases = split_ratings(kb)
        assert list_test_pairs(cases) == {("u", "a")}
        assert ("u", "a") not in {
            row[:2] for name in ("likeMusic", "likeMusicTime") for row in list_facts(training, name)
        }


def test_only_the_held_out_time_of_a_repeat_is_removed():
    times = "".join(f"likeMusicTime(u,{item},{time}). " for item, time in ("a1", "b2", "a3", "a3"))
    training, cases = split_ratings(
        lr.KnowledgeBase.parse(f"{DECLARATIONS}option(repeats,on). likeMusic(u,a). likeMusic(u,b). {times}")
    )
    assert list_test_pairs(cases) == {("u", "a")}
    assert list_facts(training, "likeMusicTime") == [("u", "a", "1"), ("u", "b", "2"), ("u", "a", "3")]


def test_the_context_of_a_tested_like_moves_from_the_facts_to_the_query():
    kb = lr.KnowledgeBase.parse(
        f"{DECLARATIONS}base(likeMusicMood(user,music,mood)). base(userMood(user,mood)). "
        "context(likeMusicMood/3,userMood/2). likeMusic(u,a). likeMusic(u,b). likeMusic(v,b). "
        "likeMusicMood(u,a,calm). likeMusicMood(u,b,sad)."
    )
    training, cases = split_ratings(kb)
    assert list_facts(training, "likeMusicMood") == [("u", "a", "calm")]
    assert [kb.symbols.to_texts(relation.columns[1]) for relation in cases.queries.facts.values()] == [["sad"]]


def test_derived_ratings_lose_the_facts_behind_them_or_are_refused():
    facts = "stars(u,a,5). stars(u,b,5). stars(v,b,4). stars(v,c,1). likeMusic(U,I) :- stars(U,I,S), S > 3."
    training, _ = split_ratings(lr.KnowledgeBase.parse(DECLARATIONS + facts))
    assert list_facts(training, "stars") == [("u", "a", "5"), ("v", "b", "4"), ("v", "c", "1")]
    with pytest.raises(lr.InputError, match="cannot be held out"):
        split_ratings(
            lr.KnowledgeBase.parse(DECLARATIONS + "fan(a,u). fan(b,u). fan(b,v). likeMusic(U,I) :- fan(I,U).")
        )


def test_likes_of_items_that_no_one_else_rated_are_counted_and_not_tested():
    _, cases = split_ratings(import_rows("u,a,5,1 u,b,5,2 v,b,5,1 v,z,5,2"))
    assert (list_test_pairs(cases), cases.untestable_count) == ({("u", "b")}, 1)
