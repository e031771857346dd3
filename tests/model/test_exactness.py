"""The probabilities and reasons of a rule model, compared with stock ProbLog and with the general engine."""

import math
import random
from pathlib import Path

import numpy as np
import pytest
from oracles import run_stock_problog

import logicrec as lr
from logicrec.inference.paths.planner import plan_path
from logicrec.logic.parsing import parse_rules

BODIES = [
    "likedMusic(U,J), artist(J,A), artist(I,A)",
    "likedMusic(U,J), artist(J,A), artist(I,A), \\+old(I)",
    "likedMusic(U,J), artist(J,A), artist(I,A), J \\== I",
    "likedMusic(U,J), likedMusic(V,J), likedMusic(V,I)",
    "lastLikedMusic(U,J), musicNext(J,I,_,_,_,_,_)",
    "dislikedMusic(U,J), artist(J,a1), artist(I,a2)",
    "likedMusic(U,m1), likedMusic(U,J), old(J), musicItem(I)",
    "mood(U,M), suits(M,I)",
    "\\+mood(U,good), old(I)",
    "cheerful(U), artist(I,_)",
    "friend(U,V), likedMusic(V,I)",
    "likeMusic(U,J), artist(J,A), artist(I,A)",
    "likeMusic(U,m2), hot(I)",
    "likedMusic(U,J), hot(J), musicItem(I)",
    "likedMusic(U,J,R,N,_), N =< 2, artist(J,A), musicWithArtist(A,I,S), P is 1-exp(-0.3*R**2.0*N**(-0.7)*S)",
    "ratedMusic(U,J,R,_,_), musicTogether(J,I,C,_,A,_,_), musicPopularity(I,F,_,_), musicHistory(U,H), "
    "P is max(2.0e-09,1-exp(-0.2*R*C**1.5*A**2.0*F**(-0.5)*H**(-0.3)))",
    "hotChance(I,C), knowsMusic(U), P is 1-exp(-0.5*C)",
]


def build_random_model(seed, tmp_path):
    rng, users, items = random.Random(seed), [f"u{n}" for n in range(4)], [f"m{n}" for n in range(6)]
    facts = ["base(likeMusic(user,music)). base(artist(music,artist)). base(mood(user,mood)). base(hot(music))."]
    facts += ["base(friend(user,user)). learn(likeMusic/2). cheerful(U) :- mood(U,good)."]
    facts += [f"{rng.choice([0.2, 0.8, 1.0])}::likeMusic({u},{i})." for u in users for i in rng.sample(items, 3)]
    facts += [f"artist({item},a{rng.randrange(3)}). suits({rng.choice(['good', 'bad'])},{item})." for item in items]
    facts += [f"mood({user},{rng.choice(['good', 'bad'])}). friend({user},{rng.choice(users)})." for user in users]
    facts += [f"old({item}). 0.6::hot({other})." for item, other in zip(rng.sample(items, 3), items, strict=False)]
    rules = ["0.05::likeMusic(U,I)."]
    for body in rng.sample(BODIES, 4):
        weight = "P" if "P is" in body else rng.choice([0.1, 0.5, 0.9])
        rule = f"{weight}::{rng.choice(['', '', chr(92) + '+'])}likeMusic(U,I) :- {body}."
        rules.append(
            rule.replace(",I", ",m4").replace("(I", "(m4").replace("== I", "== m4") if rng.random() < 0.2 else rule
        )
    (tmp_path / "rules.pl").write_text("\n".join(rules))
    (tmp_path / "facts.pl").write_text("\n".join(facts))
    return lr.load(tmp_path / "rules.pl", tmp_path / "facts.pl")


def assert_exact(model, item, **request):
    explained = model.explain(item=item, **request)
    (answer,) = run_stock_problog(model.export(item=item, **request)).values()
    assert explained.probability == pytest.approx(answer, rel=1e-6)
    assert sum(reason.share for reason in explained.reasons) == pytest.approx(1)
    return explained


@pytest.mark.parametrize("seed", range(25))
def test_random_rule_sets_equal_stock_problog(seed, tmp_path):
    model = build_random_model(seed, tmp_path)
    history = [("m1", 1.0), ("m0", 0.2), ("m2", 0.8)]
    requests = [
        {"user": "u1"},
        {"user": "u2", "history": history},
        {"user": None, "history": history, "context": {"mood": "good"}},
        {"user": None, "query": "Pos(u,m1) & Neg(u,m0) | Pos(u,m2) | Pos(u,m3)"},
    ]
    for request in requests:
        recommendations = model.recommend(**request)
        assert len(recommendations) >= 2
        for item in (recommendations[0], recommendations[-1]):
            assert assert_exact(model, item.item_id, **request).probability == pytest.approx(item.probability, rel=1e-9)


@pytest.mark.parametrize(
    "body",
    [
        "tag(U,m1,fun), musicItem(I)",
        "tag(U,J,fun), artist(J,A), artist(I,A)",
        "tag(U,I,dull)",
        "\\+tag(U,m1,fun), artist(I,a0)",
        "said(fun,U,J,5), tag(U,m2,dull), artist(J,A), artist(I,A)",
        "likedMusic(U,J,0.8,_,_), artist(J,A), artist(I,A)",
        "likedMusic(U,J,_,1,_), artist(J,A), artist(I,A)",
    ],
)
def test_a_fact_about_the_user_with_further_constants_is_a_path(body, tmp_path):
    rng, users, items = random.Random(0), [f"u{n}" for n in range(8)], [f"m{n}" for n in range(4)]
    facts = ["base(likeMusic(user,music)). base(artist(music,artist)). learn(likeMusic/2)."]
    facts += [f"artist({item},a{number % 2})." for number, item in enumerate(items)]
    for user in users:
        facts += [
            f"{rating}::likeMusic({user},{item})."
            for rating, item in zip((0.8, 1.0), rng.sample(items, 2), strict=True)
        ]
        facts += [f"tag({user},{item},{rng.choice(['fun', 'dull'])})." for item in items]
        facts += [f"said({rng.choice(['fun', 'dull'])},{user},{item},{rng.choice([4, 5])})." for item in items]
    (tmp_path / "model.pl").write_text("\n".join([*facts, f"0.1::likeMusic(U,I). 0.4::likeMusic(U,I) :- {body}."]))
    model = lr.load(tmp_path / "model.pl")
    plan_path(model.rules[-1])
    probabilities = [
        assert_exact(model, item.item_id, user=user).probability for user in users for item in model.recommend(user)
    ]
    assert max(probabilities) - min(probabilities) > 0.1


def test_a_learned_model_equals_stock_problog(example_model):
    for user, target in (("u17", "music"), ("u3", "movie"), ("u40", "music")):
        recommendations = example_model.recommend(user, n=150, target=target, explain=False)
        for item in (recommendations[0], recommendations[-1]):
            assert assert_exact(example_model, item.item_id, user=user, target=target).probability == pytest.approx(
                item.probability
            )
    assert_exact(example_model, "mu5", user=None, history={"book": ["bo3", ("bo9", 1)]})


def test_paths_equal_the_general_engine_for_every_item(example_model):
    catalog, domain = example_model.catalog, example_model.get_domain("music")
    users, items = np.arange(0, 600, 20), domain.items.codes
    examples = (np.repeat(catalog.users.codes[users], len(items)), np.tile(items, len(users)))
    expected = example_model.registry.engine.probabilities(
        [r for r in example_model.rules if r.head.name == "likeMusic"], examples
    )
    queries = catalog.build_queries(users)
    assert example_model.scorer.probabilities(queries, domain).ravel() == pytest.approx(expected, rel=1e-6)
    expected = expected.reshape(len(users), -1)
    expected[queries.histories["music"].history_indices, queries.histories["music"].items] = 0
    best = example_model.scorer.find_top_items(queries, domain, 40, np.ones(len(items), bool), True)[1]
    assert best == pytest.approx(-np.sort(-expected)[:, :40], rel=1e-6)


def test_a_share_is_what_its_rule_adds_and_its_facts_are_in_the_export(example_model):
    item = example_model.recommend("u17", target="music")[0]
    program = example_model.export("u17", item.item_id)
    passed = math.prod(veto.factor for veto in item.vetoes)
    for reason in item.reasons[:3]:
        assert all(f"\n{fact}.\n" in program for fact in reason.facts if not fact.startswith("\\+"))
        (without,) = run_stock_problog(program.replace(f"{reason.source}\n", "")).values()
        assert 1 - math.log1p(-without / passed) / math.log1p(-item.probability / passed) == pytest.approx(
            reason.share, rel=1e-5
        )


def test_an_export_holds_the_rules_and_no_finished_score(example_model):
    exported = set(map(str, parse_rules(example_model.export("u17", "mu5").split("query(")[0])))
    assert {str(rule) for rule in example_model.rules if rule.head.name == "likeMusic"} <= exported


def test_two_history_literals_need_one_conjunction_or_a_whole_history(tmp_path):
    (tmp_path / "model.pl").write_text(
        "base(likeMusic(user,music)). learn(likeMusic/2). "
        "likeMusic(x,a). likeMusic(x,b). likeMusic(x,c). likeMusic(x,d). "
        "0.1::likeMusic(U,d) :- likedMusic(U,a). 0.5::likeMusic(U,d) :- likedMusic(U,a), likedMusic(U,b)."
    )
    model = lr.load(tmp_path / "model.pl")
    formulas = {
        "Pos(u,a) | Pos(u,b)": 0.55,
        "Pos(u,a) & Pos(u,b) | Pos(u,c)": 0.55,
        "Pos(u,a) | Pos(u,b) & Pos(u,c)": 0.1,
    }
    for formula, expected in formulas.items():
        assert assert_exact(model, "d", user=None, query=formula).probability == pytest.approx(expected)


def test_printed_rules_with_the_facts_are_the_model(example_model, example_settings, tmp_path):
    (tmp_path / "rules.pl").write_text(example_model.text)
    loaded = lr.load(tmp_path / "rules.pl", example_settings)
    assert loaded.recommend_all().equals(example_model.recommend_all())


def test_printed_rules_need_no_settings_file(example_model, example_settings, tmp_path):
    (tmp_path / "rules.pl").write_text(example_model.text)
    facts = sorted(path for path in Path(example_settings).parent.glob("*.pl") if path.name != "settings.pl")
    loaded = lr.load(tmp_path / "rules.pl", *facts)
    for target in example_model.targets:
        actual, expected = (model.recommend("u17", target=target) for model in (loaded, example_model))
        assert [item.item_id for item in actual] == [item.item_id for item in expected]
        assert [item.probability for item in actual] == pytest.approx([item.probability for item in expected], rel=1e-6)


@pytest.mark.parametrize("settings", ["", "base(enjoys(user,item)). base(by(artist,item))."])
@pytest.mark.parametrize("target", [None, "enjoys/2"])
def test_hand_written_rules_need_no_declared_target(settings, target, tmp_path):
    (tmp_path / "facts.pl").write_text(f"{settings} 0.8::enjoys(ann,a). by(x,a). by(x,b). by(y,c).")
    (tmp_path / "rules.pl").write_text("0.5::enjoys(U,I) :- enjoys(U,J), peer(J,I). peer(J,I) :- by(A,J), by(A,I).")
    recommendations = lr.load(tmp_path / "rules.pl", tmp_path / "facts.pl", target=target).recommend("ann")
    assert [(item.item_id, item.probability) for item in recommendations] == [("b", pytest.approx(0.4))]
