"""Ids, numbers and warnings in a request's filters."""

import pytest

PROGRAM = r"""
base(likeMusic(user,music)). base(musicPrice(music,price)). base(userAge(user,age)). learn(likeMusic/2).
likeMusic(17,1). likeMusic(18,1). userAge(18,'under 25'). userAge_exact(18,19).
musicPrice(17,'under 10'). musicPrice(23305,'under 10'). musicPrice(7,'10 and over').
musicPrice_exact(17,5). musicPrice_exact(23305,9.99). musicPrice_exact(7,18).
soldOut('23305'). soldOut(nosuch). hidden('17',"7"). hidden(secretuser,secretitem).
0.1::likeMusic(U,I) :- musicPrice(I,_).
"""


@pytest.fixture(scope="module")
def client(start_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("filters")
    (directory / "model.pl").write_text(PROGRAM)
    with start_server(directory / "model.pl") as client:
        yield client


@pytest.mark.parametrize(
    ("filters", "expected_items", "expected_warnings"),
    [
        ({"where": "I \\= '23305'"}, {"17", "7"}, None),
        ({"where": "member(I,[\"7\",'17'])"}, {"17", "7"}, None),
        ({"where": "\\+hidden(U,I)"}, {"17", "23305"}, None),
        ({"where": "musicPrice(I,P), P*2 < 30"}, {"17", "23305"}, None),
        ({"where": "\\+soldOut(I)"}, {"17", "7"}, ["soldOut/1 has 1 unknown music id: 'nosuch'"]),
        ({"deny": ["7", "07"]}, {"17", "23305"}, ["the deny list has 1 unknown item id: '07'"]),
    ],
)
def test_filters_apply_and_warn_each_caller(client, filters, expected_items, expected_warnings):
    for _ in range(2):
        body = client.post("/recommend", json={"user": "17", **filters}).json()
        assert {item["item_id"] for item in body["items"]} == expected_items
        assert body.get("warnings") == expected_warnings


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ("musicPrice(I,Cheap)", "a variable that occurs once"),
        ("musicPrice(I,_), userAge_exact(_,A), A < 20", "must be U"),
        ("hidden(_,I)", "must be U"),
    ],
)
def test_invalid_goals_are_rejected(client, goal, cause):
    response = client.post("/recommend", json={"user": "17", "where": goal})
    assert response.status_code == 400
    assert cause in response.text
