"""The goal of an HTTP request reads only item facts and the requesting user's facts, and has a timeout."""

import time

import pytest

import logicrec as lr
from logicrec.inference.engine import Engine
from logicrec.inference.errors import UnsupportedProgramError
from logicrec.logic.terms import Predicate
from logicrec.web.goal_sandbox import _TimedEngine
from logicrec.web.schema import ListRequest
from logicrec.web.service import RequestLimits, Service


def filter_items(model, goal, user="ann", timeout_seconds=30.0, **options):
    response = Service(model, "1", RequestLimits(goal_seconds=timeout_seconds)).recommend(
        ListRequest(user=user, where=goal, **options)
    )
    return sorted(item["item_id"] for item in response["items"])


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        (r"musicGenre(I,jazz), \+soldOut(I)", "m1"),
        ("musicPrice(I,P), P*2 < 30", "m1 m4"),
        ("cheap(I)", "m1 m4"),
        ("soldOut(I) ; musicGenre(I,pop)", "m2 m3 m4"),
        (r"musicGenre(I,G), \+member(G,[jazz,pop])", "m5"),
        (r"musicGenre(I,jazz), \+ (musicPrice(I,P), P > 15)", "m1"),
        ("wish(U,I)", "m4"),
        ("wish(User,Item) ; soldOut(Item)", "m2 m4"),
        ("likeMusic(U,J), musicGenre(J,G), musicGenre(I,G)", "m1 m2"),
        ("userCity(U,oslo), soldOut(I)", "m2"),
    ],
)
def test_goal_reads_item_facts_and_the_requesting_users_facts(shop_model, goal, expected):
    assert filter_items(shop_model, goal) == expected.split()


def test_cached_goal_is_evaluated_for_each_user(shop_client):
    for user, expected in [("ann", ["m4"]), ("dmitri", []), ("ann", ["m4"])]:
        response = shop_client.get("/recommend", params={"user": user, "where": "wish(U,I)"}).json()
        assert [item["item_id"] for item in response["items"]] == expected


@pytest.mark.parametrize(
    "goal",
    [
        "likeMusic(bobby,I)",
        "likeMusic(V,I)",
        "likeMusic(Bobby,I)",
        r"\+likeMusic(_,I)",
        "V = bobby, likeMusic(V,I)",
        "wish(U,J), wish(User,I)",
        "likedMusic(V,I)",
        "userCity(bobby,lima), musicGenre(I,_)",
        "friend(U,V), musicGenre(I,_)",
        "wish(bobby,I)",
        "wished(I)",
        "friendsPick(U,I)",
        "soldOut(I) ; wish(V,I)",
        r"musicGenre(I,_), \+ (soldOut(I) ; \+ (wish(V,I), cheap(I)))",
        "member(V,[bobby,carla]), likeMusic(V,I)",
    ],
)
def test_other_users_facts_are_rejected(shop_model, goal):
    with pytest.raises(lr.InputError, match="only the requesting user's facts"):
        filter_items(shop_model, goal)


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ("musicPopularity(I,Fans,_,_), Fans < 3", "counted over other users"),
        ("musicPopularIn(_,I,_)", "counted over other users"),
        ("likeMusicChance(V,I,_)", "counted over other users"),
        ("fans(I,1)", "plain rules"),
        ("endless(I)", "plain rules"),
        ("between(1,100000000,N), musicPrice(I,N)", "plain rules"),
        ("findall(V,likeMusic(V,I),[_])", "may combine facts only"),
        ("call(likeMusic,bobby,I)", "may combine facts only|plain rules"),
        ("musicPrice(I,P), Q is P**P", "`is`"),
        ("musicPrice(I,P), 9**(9**P) > 1", "simple comparisons"),
        ("musicPrice(I,P), " + "*".join("P" * 40) + " > 1", "16 arithmetic operations"),
        (",".join(["cheap(I)"] * 65), "64 literals"),
        ("musicGenra(I,jazz)", "did you mean musicGenre/2"),
    ],
    ids=lambda value: value[:40],
)
def test_counts_builtins_and_long_goals_are_rejected(shop_model, goal, cause):
    with pytest.raises(lr.InputError, match=cause):
        filter_items(shop_model, goal)


@pytest.mark.parametrize("loading", ["consult('{}')", "use_module('{}')", "(soldOut(I) ; consult('{}'))", "['{}']"])
def test_goal_cannot_load_files(shop_model, tmp_path, loading):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(lr.InputError):
        filter_items(shop_model, f"{loading.format(tmp_path / 'code.py')}, musicGenre(I,jazz)")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("goal", ["musicGenre(I,jazz)", "soldOut(I) ; cheap(I)"])
def test_goal_times_out(shop_model, goal):
    with pytest.raises(lr.LimitError, match="did not finish within"):
        filter_items(shop_model, goal, timeout_seconds=1e-9)


def test_timeout_is_checked_between_the_branches_of_a_disjunction(shop_model, monkeypatch):
    """The patched clock advances by one second on each call."""
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    with pytest.raises(lr.LimitError, match="did not finish within"):
        filter_items(
            shop_model,
            ";".join(f"musicPrice(I,{price})" for price in [5, 10, 20, 30] * 10),
            timeout_seconds=20,
            explain=False,
        )


@pytest.mark.parametrize("template", ["{}", "musicGenre(I,'Jazz') ; {}"])
def test_oversized_join_is_rejected_before_it_is_computed(example_model, template):
    with pytest.raises(lr.LimitError, match="3,375,000 groundings, and the limit is 2,000,000"):
        filter_items(
            example_model, template.format("musicGenre(I,_), musicGenre(_,_), musicGenre(_,_)"), "u17", target="music"
        )


def test_engine_of_a_request_never_delegates_to_problog(monkeypatch):
    """This guard is behind the static checks of a goal, so the test calls the engine directly."""

    def fail_on_call(*arguments, **keywords):
        raise RuntimeError("ProbLog was called")

    monkeypatch.setattr("logicrec.inference.problog.client.run_problog", fail_on_call)
    engine = Engine(lr.KnowledgeBase.parse("item(a). count(N) :- findall(X,item(X),L), length(L,N)."))
    with pytest.raises(UnsupportedProgramError, match="requires ProbLog"):
        _TimedEngine(engine, 30.0).relation(Predicate("count", 1))
    with pytest.raises(RuntimeError, match="ProbLog was called"):
        engine.relation(Predicate("count", 1))
