"""`23305`, `'23305'` and `"23305"` are one id in a model. The expected lists follow from the small programs here."""

import re
import warnings
from itertools import cycle
from pathlib import Path

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from tests.editing.steering_tools import assert_problog_agrees, run_cli
from tests.oracles import run_stock_problog

pytestmark = pytest.mark.filterwarnings("error::logicrec.common.errors.LogicrecWarning")
ID_FORMATS = ("{}", "'{}'", '"{}"')
ID_FORMAT_PAIRS = list(zip(ID_FORMATS, (*ID_FORMATS[1:], ID_FORMATS[0]), strict=True))
TYPES = "base(likeMusic(user,music)). base(musicGenre(music,genre)). learn(likeMusic/2).\n"
RULE = "0.3::likeMusic(U,I) :- likeMusic(U,J), musicGenre(J,G), musicGenre(I,G).\n"
ALL_ITEMS = {"23305", "7", "007", "17"}
VETOES = [
    "\\+likeMusic(U,I) :- soldOut(I). soldOut(ITEM).",
    "\\+likeMusic(U,I) :- soldOut(I). soldOut(ITEM). base(soldOut(music)).",
    "\\+likeMusic(U,I) :- soldOut(I). soldOut(ITEM). base(soldOut(item)).",
    "\\+likeMusic(U,I) :- hidden(U,I). hidden(USER,ITEM).",
    "\\+likeMusic(U,I) :- hidden(U,I). hidden(USER,ITEM). base(hidden(user,music)).",
    "\\+likeMusic(U,I) :- blocked(_,_,I). blocked(a,b,ITEM).",
    "\\+likeMusic(U,I) :- gone(I). gone(X) :- soldOut(X). soldOut(ITEM).",
    "\\+likeMusic(U,I) :- musicGenre(I,_), I = ITEM.",
    "\\+likeMusic(USER,ITEM).",
]


def make_facts(id_format):
    """User 17 and item 17 share a number, and the title of item 7 is the text of another item's id."""
    items = [id_format.format(number) for number in (1, 23305, 7, 17)] + ["'007'"]
    genres = "".join(f"musicGenre({item},jazz). " for item in items)
    likes = f"likeMusic({id_format.format(17)},{items[0]}). likeMusic({id_format.format(18)},{items[1]})."
    return f"{genres}{likes} musicTitle({items[2]},'23305').\n"


def fill_ids(text, id_format):
    return text.replace("ITEM", id_format.format(23305)).replace("USER", id_format.format(17))


def load_text(directory, text):
    (directory / "model.pl").write_text(text)
    return lr.load(directory / "model.pl")


def list_items(model, **options):
    return {item.item_id for item in model.recommend(17, explain=False, **options)}


@pytest.mark.parametrize(("veto", "id_formats"), list(zip(VETOES, cycle(ID_FORMAT_PAIRS))))
def test_a_veto_holds_in_any_spelling(veto, id_formats, tmp_path):
    stored, used = id_formats
    program, veto = TYPES + make_facts(stored) + RULE, fill_ids(veto, used)
    load_text(tmp_path, program).with_rules(veto).save(tmp_path / "saved")
    for model in (lr.load(tmp_path / "saved"), load_text(tmp_path, program + veto)):
        assert list_items(model) == ALL_ITEMS - {"23305"}
        assert model.explain(17, 7).item.title == "23305"
    assert_problog_agrees(model, 17, 23305)


@pytest.mark.parametrize(
    "clauses",
    [
        "0.5::\\+likeMusic(U,I) :- member(I,[ITEM]).",
        "0.5::\\+likeMusic(U,I) :- banned(L), member(I,L). banned([ITEM]).",
        "0.5::\\+likeMusic(U,I) :- flag(pair(U,I)). flag(pair(USER,ITEM)).",
        "0.5::\\+likeMusic(U,I) :- gone(I). gone(I) :- musicGenre(I,pop) ; I = ITEM.",
    ],
)
def test_ids_in_lists_structures_and_general_clauses(clauses, tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE + fill_ids(clauses, "'{}'"))
    probabilities = {item.item_id: item.probability for item in model.recommend(17, explain=False)}
    assert probabilities == pytest.approx({**dict.fromkeys(ALL_ITEMS, 0.3), "23305": 0.15})
    assert list(run_stock_problog(model.export(17, 23305)).values()) == pytest.approx([0.15])


@pytest.mark.parametrize(("stored", "used"), ID_FORMAT_PAIRS)
@pytest.mark.parametrize("types", [TYPES, ""])
def test_a_goal_holds_in_any_spelling(types, stored, used, tmp_path):
    facts = "soldOut(ITEM). hidden(USER,ITEM). gone(I) :- musicGenre(I,_), I = ITEM."
    model = load_text(tmp_path, types + make_facts(stored) + RULE + fill_ids(facts, used))
    goals = ["I \\= ITEM", "I \\== ITEM", "\\+member(I,[ITEM])", "\\+soldOut(I)", "\\+hidden(U,I)", "\\+gone(I)"]
    for goal in [*goals, "\\+hidden(USER,I)", "U = USER, \\+ (I = ITEM ; musicGenre(I,_), fail)"]:
        for id_format in ID_FORMATS:
            assert list_items(model, where=fill_ids(goal, id_format)) == ALL_ITEMS - {"23305"}, goal
    assert list_items(model, where="I = 007") == list_items(model, where='I = "007"') == {"007"}
    assert list_items(model, where="I = '7'") == {"7"}


@pytest.mark.parametrize("body", ["\\+ (stock(I,N), N > 0)", "\\+stock(I,2)"])
def test_a_veto_through_a_negation_is_called_with_the_item(body, tmp_path):
    clauses = f"stock(7,2). stock(17,0). soldOut(I) :- {body}. \\+likeMusic(U,I) :- soldOut(I)."
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE + clauses)
    assert list_items(model) == {"7"}
    assert_problog_agrees(model, 17, 23305)


def test_the_catalog_has_each_id_once(tmp_path):
    """Ratings and attributes that spell an id in two ways give the catalog of the consistent program."""
    program = TYPES + make_facts("{}") + "likeMusic('18',\"7\"). musicGenre('23305',pop).\n"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Three ratings are too few to learn from.
        learned = lr.learn(lr.KnowledgeBase.parse(program))
    for model in (learned, load_text(tmp_path, program + RULE)):
        assert sorted(model.catalog.domains["music"].items.texts) == sorted({"1", *ALL_ITEMS})
        assert sorted(model.catalog.users.texts) == ["17", "18"]


def test_an_id_too_long_for_an_integer(tmp_path):
    item = "1234567890123456789012"
    model = load_text(tmp_path, f"{TYPES}{make_facts('{}')}{RULE}musicGenre('{item}',jazz).")
    assert item in list_items(model)
    assert list_items(model.with_rules(f"\\+likeMusic(U,I) :- soldOut(I). soldOut({item}).")) == ALL_ITEMS


def test_other_values_and_query_keep_the_distinction(tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE + "base(musicYear(music,year)). musicYear(7,17).")
    with pytest.warns(LogicrecWarning, match="no fact of musicYear/2 has '17'; did you mean 17"):
        assert not list_items(model, where="musicYear(I,'17')")
    (tmp_path / "query.pl").write_text(
        TYPES + "likeMusic(1,5). soldOut('5'). q :- likeMusic(1,I), soldOut(I). query(q)."
    )
    with pytest.warns(LogicrecWarning, match="different constants and will not match: 5 and '5'"):
        assert lr.query(tmp_path / "query.pl") == {"q": 0.0}


def test_a_custom_rule_keeps_its_text_and_label(tmp_path):
    rule = "0.2::likeMusic(U,I) :- musicGenre(I,jazz), I \\= '23305'."
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE).with_rules(rule)
    assert {reason.kind for reason in model.explain(17, 7).item.reasons} == {"rule", "own"}
    assert model.explain(17, 23305).probability == pytest.approx(0.3)
    assert not model.without_rules(rule).steering


def test_a_private_item_is_hidden_in_every_spelling(tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE)
    model = model.with_rules("0.5::likeMusic(U,I) :- sequel(_,I). sequel('23305',7).").with_private(items="23305")
    assert model.explain(17, 7).probability == pytest.approx(0.3)


def test_updates_add_and_retract_in_any_spelling(tmp_path):
    kb, model, facts = tmp_path / "kb", tmp_path / "model", tmp_path / "facts.pl"
    ratings = pd.DataFrame({"user": [17, 18], "item": [1, 23305]})
    items = pd.DataFrame({"item_id": ["1", *sorted(ALL_ITEMS)], "genre": "jazz"})
    lr.import_tables(ratings={"music": ratings}, items={"music": items}, output=kb)
    (tmp_path / "rules.pl").write_text(RULE)
    lr.load(tmp_path / "rules.pl", kb / "settings.pl").save(model)
    run_cli("steer", model, "--add", "\\+likeMusic(U,I) :- soldOut(I). soldOut('7').")
    for text, flags, expected in [
        ("soldOut(\"23305\"). likeMusic('17','17').", (), {"007"}),
        ("0.5::soldOut(23305).", (), {"007", "23305"}),
        ("soldOut('23305'). soldOut(7). likeMusic(\"17\",17).", ("--retract",), ALL_ITEMS),
    ]:
        facts.write_text(text)
        run_cli("update", model, kb, "--facts", facts, *flags)
        assert list_items(lr.load(model)) == expected
        lr.import_tables(ratings={"music": ratings}, items={"music": items}, output=kb)
        lr.load(tmp_path / "rules.pl", kb / "settings.pl").save(model)
        assert list_items(lr.load(model)) == expected
    assert not len(lr.KnowledgeBase.load(kb / "settings.pl").relations.get(("soldOut", 1), ()))


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        (
            "\\+likeMusic(U,I) :- soldOut(I). soldOut(nosuch). soldOut('7').",
            "soldOut/1 has 1 unknown music id: 'nosuch'",
        ),
        ("base(soldOut(music)). soldOut(nosuch).", "soldOut/1 has 1 unknown music id: 'nosuch'"),
        ("\\+likeMusic(U,I) :- hidden(U,I). hidden(23305,7).", "hidden/2 has 1 unknown user id: '23305'"),
        ("\\+likeMusic(U,I) :- member(I,[7,07,x]).", "has 2 unknown music ids: '07', 'x'"),
        ("\\+likeMusic(U,nosuch).", "has 1 unknown music id: 'nosuch'"),
        ("\\+likeMusic(U,I) :- musicGenre(I,Jaz).", "Jaz in .* occurs once.*did you mean jazz"),
    ],
)
def test_a_veto_that_matches_nothing_is_reported(clauses, message, tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE)
    with pytest.warns(LogicrecWarning, match=message):
        model.with_rules(clauses)


def test_unknown_ids_in_filters_are_named_on_each_request(tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE + "soldOut(nosuch). soldOut(7).")
    for options, message, expected in 2 * [
        ({"deny": [7, "nosuch", 17.0]}, "the deny list has 1 unknown item id: 'nosuch'", {"23305", "007"}),
        ({"allow": ["7", "07"]}, "the allow list has 1 unknown item id: '07'", {"7"}),
        ({"where": "\\+soldOut(I)"}, "soldOut/1 has 1 unknown music id: 'nosuch'", ALL_ITEMS - {"7"}),
        ({"where": "member(I,[7,nosuch])"}, "the goal has 1 unknown music id: 'nosuch'", {"7"}),
    ]:
        with pytest.warns(LogicrecWarning, match=message):
            assert list_items(model, **options) == expected


def test_a_list_may_hold_items_of_several_domains(example_model):
    assert "mu5" not in example_model.recommend_all(users=["u17"], deny=["mu5", "mo41"]).item_id.tolist()


@pytest.mark.parametrize(
    "goal",
    [
        "musicGenre(I,Jaz)",
        "\\+musicGenre(I,Jaz)",
        "musicGenre(I,Jaz) ; musicTitle(I,Jaz)",
        "member(I,[7,Jaz])",
        "findall(G,musicGenre(I,G),Jaz)",
    ],
)
def test_a_singleton_variable_in_a_goal_is_an_error(goal, tmp_path):
    model = load_text(tmp_path, TYPES + make_facts("{}") + RULE)
    with pytest.raises(lr.InputError, match=r"Jaz in .* a variable that occurs once"):
        list_items(model, where=goal)
    assert list_items(model, where="musicGenre(I,_Any)") == list_items(model, where="musicGenre(X,_)") == ALL_ITEMS


def test_an_item_that_only_a_head_names(tmp_path):
    program = Path(__file__).parent / "programs" / "head_constant.pl"
    assert re.search(r"1\. s1 +80\.0%", run_cli("recommend", program, "--user", "ann"))
    lr.load(program).save(tmp_path / "model")
    assert_problog_agrees(lr.load(tmp_path / "model"), "ann", "s1")
    assert lr.load(tmp_path / "model").refreshed().recommend("ann")[0].probability == pytest.approx(0.8)


@pytest.mark.parametrize(
    "rule",
    [
        "0.8::likeMusic(U,I) :- likeBook(U,dune), I = s1.",
        "0.8::likeMusic(U,I) :- likeBook(U,dune), member(I,[s1]).",
        "0.8::likeMusic(U,I) :- likeBook(U,dune), pick(I). pick(s1).",
        "0.8::likeMusic(U,I) :- likeBook(U,B), soundtrack(B,I). soundtrack(dune,s1).",
        "0.8::likeMusic(ann,s1) :- likeBook(_,dune).",
    ],
)
def test_items_that_only_a_body_supplies(rule, tmp_path):
    model = load_text(tmp_path, f"{rule} likeBook({'bob' if 'ann' in rule else 'ann'},dune).")
    assert [(item.item_id, item.probability) for item in model.recommend("ann")] == [("s1", pytest.approx(0.8))]
