"""The responses of the HTTP routes, compared with the Python API and with the example's tables."""

import csv
from datetime import datetime
from pathlib import Path

import pytest

import logicrec as lr
from logicrec.web import schema
from logicrec.web.service import RequestLimits, Service

EXAMPLE = Path(__file__).parents[2] / "examples" / "three_domains"


def read_table(name):
    return list(csv.DictReader((EXAMPLE / f"{name}.csv").read_text().splitlines()))


def assert_same_list(response, expected):
    assert response.status_code == 200, response.text
    items = schema.Recommendations.model_validate(response.json()).items
    assert [(item.item_id, item.title) for item in items] == [(item.item_id, item.title) for item in expected] != []
    assert [item.probability for item in items] == pytest.approx([item.probability for item in expected], rel=1e-9)
    for actual_item, expected_item in zip(items, expected, strict=True):
        assert [(reason.text, reason.rule) for reason in actual_item.reasons] == [
            (reason.text, reason.rule) for reason in expected_item.reasons
        ]
        assert [reason.share for reason in actual_item.reasons] == pytest.approx(
            [reason.share for reason in expected_item.reasons]
        )


@pytest.mark.parametrize(
    "options",
    [
        {"user": "u17"},
        {"user": "u17", "n": 50},
        {"user": "u17", "where": "musicGenre(I,'Jazz')"},
        {"user": "u17", "allow": ["mu1", "mu2", "mu3"], "deny": ["mu2"]},
        {"user": "u17", "include_seen": True},
        {"user": "u17", "unexpected": 0.5},
        {"user": "u17", "explain": False},
        {"history": ["mu129", "mo3"]},
        {"query": "Pos(mu129) & Neg(mu3)"},
    ],
)
def test_get_and_post_match_the_python_api(example_client, example_model, options):
    options = {"target": "likeMusic/2", **options}
    expected = example_model.recommend(**options)
    assert_same_list(example_client.get("/recommend", params=options), expected)
    assert_same_list(example_client.post("/recommend", json=options), expected)


def test_history_accepts_ratings_times_and_context(example_client, example_model):
    history = [{"item_id": "mu129", "rating": 5, "time": 2e9}, {"item_id": "mu3", "rating": 1, "time": 1e9}]
    expected = example_model.recommend(history=[("mu3", 1, 1e9), ("mu129", 5, 2e9)], target="music")
    assert_same_list(example_client.post("/recommend", json={"history": history, "target": "music"}), expected)
    expected = example_model.recommend(history=[], context={"age": "over 40"}, target="music")
    assert_same_list(example_client.get("/recommend?history=&context=age=over 40&target=music"), expected)


def test_without_equals_a_history_that_lacks_the_rating(example_client, example_model):
    history = {
        name: [
            (row["item_id"], int(row["rating"]), datetime.fromisoformat(f"{row['date']}T00:00Z").timestamp())
            for row in read_table(f"{name}_ratings")
            if row["user_id"] == "u17"
        ]
        for name in ("music", "movie", "book")
    }
    latest = history["music"].pop()[0]
    expected = example_model.recommend("u17", history=history, target="music")
    assert_same_list(example_client.get(f"/recommend?user=u17&target=music&without={latest}"), expected)
    assert expected[0].probability != example_model.recommend("u17", target="music")[0].probability


def test_explain_returns_the_rank_and_the_ratings_of_each_reason(example_client, example_model):
    third = example_model.recommend("u17", target="movie")[2]
    response = schema.Explanation.model_validate(example_client.get(f"/explain?user=u17&item={third.item_id}").json())
    assert (response.domain, response.rank, response.verdict) == ("movie", 3, "It is number 3 of the top 10.")
    assert response.probability == pytest.approx(third.probability)
    history = {
        (rating["domain"], rating["item_id"]) for rating in example_client.get("/history?user=u17").json()["ratings"]
    }
    assert (
        set() < {(rating.domain, rating.item_id) for reason in response.reasons for rating in reason.ratings} <= history
    )


def test_history_route_returns_the_table_rows(example_client):
    actual = [
        rating for rating in example_client.get("/history?user=u17").json()["ratings"] if rating["domain"] == "movie"
    ]
    rows = [row for row in read_table("movie_ratings") if row["user_id"] == "u17"]
    assert [(rating["item_id"], rating["liked"]) for rating in actual] == [
        (r["item_id"], int(r["rating"]) >= 4) for r in rows
    ]


def test_search_ignores_word_order_case_and_accents(example_client, shop_client):
    items = example_client.get("/items", params={"q": "PRAIRIE dist", "domain": "music", "n": 100}).json()["items"]
    expected = {row["item_id"] for row in read_table("music_items") if row["title"].startswith("Distant Prairie")}
    assert {result["item_id"] for result in items} == expected != set()
    assert example_client.get("/users?q=u17").json()["users"][0]["user_id"] == "u17"
    for query, item in {"amelie": "m5", "[bold": "m3", "evil(": "m4"}.items():
        assert [result["item_id"] for result in shop_client.get("/items", params={"q": query}).json()["items"]] == [
            item
        ]


def test_rules_health_and_model_routes(example_client, example_model):
    assert [rule["rule"] for rule in example_client.get("/rules").json()["rules"]] == list(
        map(str, example_model.rules)
    )
    assert {rule["target"] for rule in example_client.get("/rules?target=movie").json()["rules"]} == {"likeMovie/2"}
    health = example_client.get("/health").json()
    assert health["version"] == example_client.get("/recommend?user=u17&target=music").headers["Model-Version"]
    assert (health["status"], health["stale"]) == ("ok", False)
    music = example_client.get("/model").json()["domains"][0]
    assert example_client.get(
        "/recommend", params={"user": "u17", "target": "music", "where": music["example_goal"]}
    ).json()["items"]


def test_openapi_describes_all_routes_and_parameters(example_client):
    paths = example_client.get("/openapi.json").json()["paths"]
    assert set(paths) == {
        "/recommend",
        "/similar",
        "/audience",
        "/explain",
        "/rules",
        "/items",
        "/users",
        "/history",
        "/model",
        "/health",
        "/metrics",
    }
    assert {parameter["name"] for parameter in paths["/recommend"]["get"]["parameters"]} == set(
        schema.ListRequest.model_fields
    )


def test_warnings_are_returned_only_with_the_request_that_caused_them(example_client):
    parameters = {"history": ["mu1", "nope"], "target": "music", "where": "musicGenre(I,jazz)"}
    for _ in range(2):
        value_warning, id_warning = example_client.get("/recommend", params=parameters).json()["warnings"]
        assert "did you mean 'Jazz'" in value_warning
        assert "'nope'" in id_warning
    assert "warnings" not in example_client.get("/recommend?user=u17&target=music").json()


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/recommend?user=nobody&target=music", 404, "no user 'nobody'"),
        ("/recommend?history=nope&target=music", 404, "items of the history are unknown"),
        ("/explain?user=u17&item=nope", 404, "no item 'nope'"),
        ("/history?user=nobody", 404, "no user"),
        ("/recommend?user=u17", 400, "several targets"),
        ("/recommend?user=u17&target=likeMusik/2", 400, "did you mean likeMusic/2"),
        ("/recommend?target=music", 400, "is required"),
        ("/recommend?user=u17&user=u18&target=music", 400, "user is given twice"),
        ("/recommend?target=music&query=Pos(", 400, ""),
        ("/recommend?target=music&query=" + "(" * 3000, 400, ""),
        ("/recommend?target=music&user=u17&where=" + "(" * 900, 400, ""),
        ("/recommend?target=music&history=mu1&without=mu1", 400, "require `user`"),
        ("/recommend?user=u17&target=music&n=101", 400, "limit is 100"),
        ("/recommend?user=u17&target=music&n=0", 422, "n: "),
        ("/recommend?user=u17&target=music&wehre=x", 422, "wehre: "),
        ("/recommend?user=u17&target=music&context=age", 422, "NAME=VALUE"),
        ("/recommend?user=u17&target=music&unexpected=nan", 422, "unexpected: "),
        ("/items?n=1000", 422, "n: "),
        ("/items?domain=musik", 400, "musik is not a rating predicate"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_invalid_url_is_rejected_with_its_cause(example_client, path, status, cause):
    response = example_client.get(path)
    assert response.status_code == status
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[]",
        b"\xff\xfe",
        b"[" * 100_000,
        rb'{"target": "music", "user": "\ud800"}',
        rb'{"target": "music", "user": "u17", "\ud800": 1}',
        b'{"target": "music", "history": [{"item_id": "mu1", "rating": NaN}]}',
        b'{"target": "music", "history": [{"item_id": "mu1", "rating": 11}]}',
        b'{"target": "music", "history": [null]}',
    ],
    ids=lambda body: repr(body[:60]),
)
def test_invalid_body_is_rejected(example_client, body):
    response = example_client.post("/recommend", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert isinstance(response.json()["detail"], str)


def test_neural_model_is_served_with_influences(example_settings):
    model = lr.train(lr.KnowledgeBase.load(example_settings), "likeMusic/2", epochs=1, dimension=8)
    service = Service(model, "1", RequestLimits())
    service.warm_up()
    response = schema.Recommendations.model_validate(service.recommend(schema.ListRequest(user="u17", ratings=True)))
    assert [item.item_id for item in response.items] == [item.item_id for item in model.recommend("u17")]
    assert {reason.kind for item in response.items for reason in item.reasons} == {"influence"}
    assert any(reason.ratings for item in response.items for reason in item.reasons)
    assert service.rules == []
