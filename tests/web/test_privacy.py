"""Nothing that is served names another user, counts fewer than five people, or is a ProbLog export."""

import json
import re

import pytest

from logicrec.web.schema import ItemRequest
from logicrec.web.service import RequestLimits, Service
from tests.web.shop import OTHER_USERS


def list_reasons(response):
    return [reason for item in response.get("items", [response]) for reason in (*item["reasons"], *item["vetoes"])]


def test_reasons_do_not_name_other_users(shop_client, shop_model):
    unredacted = json.dumps(shop_model.recommend("ann").to_json())
    assert all(name in unredacted for name in OTHER_USERS)
    paths = [
        "/recommend?user=ann&ratings=true",
        "/rules",
        "/model",
        *(f"/explain?user=ann&item=m{n}" for n in range(6)),
    ]
    for response in map(shop_client.get, paths):
        assert response.status_code == 200
        assert not any(name in response.text for name in OTHER_USERS), response.text


def test_reasons_do_not_count_other_users(shop_client, shop_model):
    unredacted = shop_model.explain("ann", "m3").reasons
    assert [reason.instances for reason in unredacted if "friend" in reason.rule] in ([2], [1, 1])
    assert any("fans(m3,1)" in reason.facts for reason in unredacted)
    redacted = shop_client.get("/explain?user=ann&item=m3").json()["reasons"]
    assert [reason["instances"] for reason in redacted if "friend" in reason["rule"]] == [1]
    assert [reason["facts"] for reason in redacted if "fans" in reason["rule"]] == [["fans(m3,a_few)"]]
    assert sum(reason["share"] for reason in redacted) == pytest.approx(1)
    assert not any(re.search(r"\b[1-4]\b", reason["text"]) for reason in redacted)


def test_disabled_rules_do_not_name_other_users(shop_model):
    number = 1 + next(index for index, rule in enumerate(shop_model.rules) if "friend(" in str(rule))
    response = Service(shop_model.switched_off(number), "1", RequestLimits()).explain(
        ItemRequest(user="ann", item="m3")
    )
    assert [entry["number"] for entry in response["switched_off"]] == [number]
    assert not any(name in json.dumps(response) for name in OTHER_USERS)


@pytest.mark.parametrize("fixture_name", ["example_client", "last_event_client"])
def test_learned_reasons_contain_no_other_user_and_no_small_count(request, fixture_name):
    example_client, counts = request.getfixturevalue(fixture_name), []
    for user in (f"u{number}" for number in range(1, 600, 25)):
        response = example_client.get("/recommend", params={"user": user, "target": "music", "n": 100})
        assert set(re.findall(r"\bu\d+\b", response.text)) == {user}
        for reason in list_reasons(response.json()):
            counts += map(int, re.findall(r"(\d+) people", reason["text"]))
            assert not any(re.search(r"[(,][\d.]+[,)]", fact) for fact in (reason["rule"], *reason["facts"]))
    # The example's last horizon has too few likes for a rule as of now to state a count.
    assert len(counts) > 100 or fixture_name == "example_client"
    assert min(counts, default=5) == 5


def test_rare_context_values_are_not_listed(example_client, shop_client):
    assert example_client.get("/model").json()["context"] == {"age": ["25 to 40", "over 40", "under 25"]}
    assert shop_client.get("/model").json()["context"] == {}


def test_exports_and_the_models_files_are_not_served(example_client):
    assert example_client.get("/explain?user=u17&item=mu1&format=problog").status_code == 422
    assert "query(" not in example_client.get("/explain?user=u17&item=mu1").text
    for path in ("/export?user=u17&item=mu1", "/rules.pl", "/static/rules.pl", "/model/rules.pl"):
        assert example_client.get(path).status_code == 404
