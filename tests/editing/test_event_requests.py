"""Histories, formulas and HTTP requests take the event types that an update takes, with the same meaning."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import InputError
from logicrec.logic.formula import Event, Pos, parse_formula
from logicrec.web.schema import ListRequest
from logicrec.web.service import RequestLimits, Service

START = 1_776_000_000
EVENTS = [("P101", "view"), ("P102", "purchase"), ("P103", "purchase"), ("P102", "return"), ("P104", "View")]


def get_scores(recommender, *arguments, **options):
    return {
        item.item_id: item.probability for item in recommender.recommend(*arguments, n=100, explain=False, **options)
    }


def list_matches(recommender, goal, **options):
    return sorted(get_scores(recommender, where=goal, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"history": EVENTS},
        {"history": [(*event, START + index) for index, event in enumerate(EVENTS)][::-1]},
        {"history": [Event(*event) for event in EVENTS]},
        {"history": pd.DataFrame(EVENTS, columns=["item_id", "event"])},
        {"query": " | ".join(f"Event(u,{item},{event})" for item, event in EVENTS)},
    ],
    ids=["tuples", "times", "terms", "table", "formula"],
)
def test_a_request_states_events_and_their_likes(shop_recommender, options):
    assert list_matches(shop_recommender, "viewProduct(U,I,_)", **options) == ["P101", "P104"]
    assert list_matches(shop_recommender, "purchaseProduct(U,I,_,_,_)", **options) == ["P102", "P103"]
    assert list_matches(shop_recommender, "likeProduct(U,I)", **options) == ["P103"]


def test_a_history_scores_as_the_same_events_in_an_update(shop_recommender):
    last_time = shop_recommender.catalog.domains["product"].histories.times.max()
    rows = [(*event, last_time - 10 + index) for index, event in enumerate(EVENTS)]
    log = pd.DataFrame([("new", *row) for row in rows], columns=["user_id", "item_id", "event", "timestamp"])
    updated = shop_recommender.updated(log)  # The update also moves now and the trends.
    assert get_scores(updated, history=rows) == pytest.approx(get_scores(updated, "new"))


def test_the_formula_of_a_user_has_their_events(shop_recommender):
    recommender = shop_recommender.with_rules(
        "0.3::likeProduct(U,I) :- viewProduct(U,I,_). 0.2::likeProduct(U,I) :- purchaseProduct(U,I,_,_,Q), Q > 1."
        " 0.5::\\+likeProduct(U,I) :- returnProduct(U,I,_,_,_), purchaseProduct(U,I,_,_,_)."
    )
    for user in recommender.catalog.users.texts[::15]:
        formula = parse_formula(str(recommender.formula(user)))
        assert any(isinstance(term, Event) for term in formula.terms())
        assert get_scores(recommender, user, query=formula) == pytest.approx(get_scores(recommender, user))


def test_a_history_replaces_the_stored_events(shop_recommender):
    assert list_matches(shop_recommender, "viewProduct(U,I,_)", user="c1")
    assert not list_matches(shop_recommender, "viewProduct(U,I,_)", user="c1", history=["P101"])


def test_disliked_and_returned_items_are_hidden_like_rated_ones(tmp_path):
    rows = [(user, item, "purchase") for user in ("ann", "bob") for item in "abcde"]
    rows += [("eve", *event) for event in [("a", "dislike"), ("b", "purchase"), ("b", "return"), ("c", "skip")]]
    kb = lr.KnowledgeBase.from_frames(pd.DataFrame(rows, columns=["user_id", "item_id", "event"]))
    recommender = lr.learn(kb, time_limit=0)
    assert sorted(item.item_id for item in recommender.recommend("eve", 3)) == list("cde")
    assert sorted(recommender.recommend_all(3, explain=False).item_id) == list("cde")
    assert sorted(get_scores(recommender, "eve", include_seen=True)) == list("abcde")
    assert sorted(get_scores(recommender, history=[("c", "dislike")])) == list("abde")
    assert sorted(recommender.explain("eve", item).rank for item in "cde") == [1, 2, 3]
    assert "disliked or returned" in recommender.explain("eve", "a").verdict


def test_event_terms_round_trip():
    formula = Event("a b", "add to cart", "music") & Pos("c") | Event("d", "view")
    assert parse_formula(str(formula)) == formula != parse_formula(str(formula).replace("view", "click"))
    assert parse_formula("event(d,view)") == Event("d", "view")
    assert parse_formula("Event(ann,d,view)").user == "ann"


@pytest.mark.parametrize("options", [{"history": [("P101", "veiw")]}, {"query": "Event(u,P101,veiw)"}])
def test_an_unknown_event_type_is_refused(shop_recommender, options):
    with pytest.raises(InputError, match=r"no event type 'veiw'.*view"):
        shop_recommender.recommend(**options)


@pytest.mark.parametrize("value", [1, True])
def test_1_is_a_like_in_a_domain_of_likes(shop_recommender, value):
    assert get_scores(shop_recommender, history=[("P101", value)]) == get_scores(shop_recommender, history=["P101"])


def test_http_requests_take_events_and_read_only_their_own(shop_recommender):
    service = Service(shop_recommender, "1", RequestLimits())

    def list_views(goal="viewProduct(U,I,_)", **body):
        response = service.recommend(ListRequest.model_validate({"where": goal, "n": 100, **body}))
        return {item["item_id"] for item in response["items"]}

    assert list_views(history=[{"item_id": item, "event": event} for item, event in EVENTS]) == {"P101", "P104"}
    viewed = {event["item_id"] for event in service.get_history("c1")["events"] if event["event"] == "view"}
    assert list_views(user="c1") == viewed
    changes = {"without": [{"item_id": min(viewed), "event": "view"}], "adding": [{"item_id": "P148", "event": "view"}]}
    assert list_views(user="c1", **changes) == viewed - {min(viewed)} | {"P148"}
    assert service.description["domains"][0]["events"]["return"] == "negative"
    with pytest.raises(InputError, match="only the requesting user's facts"):
        list_views("viewProduct(c2,I,_)", user="c1")
