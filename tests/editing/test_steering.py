"""Custom rules, disabled rules and privacy marks."""

import json
import re

import pytest

import logicrec as lr
from logicrec.editing.rule_listing import list_rules
from logicrec.logic.parsing import parse_rules
from logicrec.model.model import Model
from logicrec.model.rule_set import Steering
from logicrec.model.rule_signature import compute_signature
from tests.editing.steering_tools import (
    assert_problog_agrees,
    assert_same_lists,
    copy_directory,
    import_example,
    load_rules_with_facts,
    read_directory_files,
    run_cli,
    write_lines,
)
from tests.oracles import run_stock_problog

VETO = "\\+likeMusic(U,I) :- soldOut(I)."
JAZZ = "0.3::likeMusic(U,I) :- musicGenre(I,'Jazz')."


def recommend_music(model, user="u17", n=10):
    return model.recommend(user, n, target="music")


def find_rule_number(model, reason):
    return next(rule.number for rule in list_rules(model.scorer) if rule.rule == reason.source)


def test_custom_rules_and_vetoes_follow_the_noisy_or_and_are_labelled(example_model):
    first, second = recommend_music(example_model)[:2]
    half = f"0.5::\\+likeMusic(U,{second.item_id})."
    model = example_model.with_rules(f"{VETO} soldOut({first.item_id}). {half}", JAZZ)
    assert first.item_id not in [item.item_id for item in recommend_music(model, n=500)]
    assert model.explain("u17", second.item_id).probability == pytest.approx(second.probability / 2)
    assert [veto["kind"] for veto in model.explain("u17", first.item_id).to_json()["vetoes"][-1:]] == ["own"]
    jazz = recommend_music(model)[0]
    assert jazz.probability == pytest.approx(1 - 0.7 * (1 - example_model.explain("u17", jazz.item_id).probability))
    assert (jazz.reasons[0].kind, jazz.reasons[1].kind != "own") == ("own", True)
    assert model.recommend_all(1, users=["u17"], target="music").reason[0].startswith("Own rule")
    for item in (first, second, jazz):
        assert_problog_agrees(model, "u17", item.item_id)
    assert recommend_music(example_model)[0] == first
    assert recommend_music(
        model.without_rules(VETO, "likeMusic(A,B) :- musicGenre(B,'Jazz')", half)
    ) == recommend_music(example_model)


def test_adding_a_rule_again_replaces_its_probability(example_model):
    model = example_model.with_rules(JAZZ).with_rules(JAZZ).with_rules(JAZZ.replace("0.3", "0.2"))
    assert [rule.probability for rule in model.steering.rules] == [0.2]


def test_custom_rules_may_read_helper_rules_and_uncertain_or_absent_facts(example_model):
    item = recommend_music(example_model)[0]
    model = example_model.with_rules("\\+likeMusic(U,I) :- gone(I). gone(I) :- soldOut(I). base(soldOut(music)).")
    assert recommend_music(model)[0].probability == pytest.approx(item.probability)
    assert_problog_agrees(model, "u17", item.item_id)
    stock = lr.KnowledgeBase.parse(f"0.25::soldOut({item.item_id}).")
    model = model.updated(facts=stock)
    explained = model.explain("u17", item.item_id)
    assert explained.probability == pytest.approx(0.75 * item.probability)
    assert explained.vetoes[-1].kind == "own"
    assert_problog_agrees(model, "u17", item.item_id)
    assert recommend_music(model.updated(facts=stock, retract=True))[0].probability == pytest.approx(item.probability)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (VETO, "soldOut/1, which has no facts"),
        ("0.1::likeMusik(U,I) :- musicItem(I).", "did you mean likeMusic/2"),
        ("0.1::likeBook(U,I) :- bookItem(I).", "likeBook/2 is neither"),
        ("0.1::likeMusic(U,I) :- musicGenra(I,x).", "did you mean musicGenre/2"),
        ("0.1::likeMusic(U,I) :- musicGenre(I,Jazz).", "write 'Jazz'"),
        ("1.5::likeMusic(U,I) :- musicItem(I).", "1.5"),
        ("option(threshold,0.2).", "is a setting"),
        (":- use_module('x.py').", "x.py"),
    ],
)
def test_an_invalid_rule_reports_its_location_and_changes_nothing(example_model_directory, tmp_path, rule, cause):
    before = read_directory_files(example_model_directory)
    output = run_cli(
        "steer", example_model_directory, "--add", write_lines(tmp_path / "own.pl", "% mine", rule), expected_status=2
    )
    assert "own.pl:2" in output and cause in output
    assert read_directory_files(example_model_directory) == before


def test_a_custom_rule_reads_the_context_of_a_request(example_model, tmp_path):
    rule = "0.5::likeMusic(U,I) :- userMood(U,calm), musicGenre(I,'Jazz'). base(userMood(user,mood))."
    example_model.with_rules(rule).save(tmp_path / "model")
    model = lr.load(tmp_path / "model")
    assert recommend_music(model) == recommend_music(example_model)
    (item,) = model.recommend("u17", 1, target="music", context={"mood": "calm"})
    assert item.probability == pytest.approx(0.5 + 0.5 * example_model.explain("u17", item.item_id).probability)
    (answer,) = run_stock_problog(model.export("u17", item.item_id, context={"mood": "calm"})).values()
    assert answer == pytest.approx(item.probability)


def test_a_disabled_rule_does_not_score_but_appears_in_explanations(example_model):
    item = recommend_music(example_model)[0]
    reason = item.reasons[0]
    number = find_rule_number(example_model, reason)
    model = example_model.switched_off(number)
    explained = model.explain("u17", item.item_id)
    assert not item.vetoes
    assert 1 - explained.probability == pytest.approx((1 - item.probability) ** (1 - reason.share))
    assert f"Rule {number} is switched off, and would have fired: {reason.text}" in explained.verdict
    assert explained.to_json()["switched_off"][0]["number"] == number
    assert f"% Switched off, and so not below: {reason.source}" in model.export("u17", item.item_id)
    assert_problog_agrees(model, "u17", item.item_id)
    target_rules = [rule for rule in parse_rules(model.text) if rule.head.name.startswith("likeM")]
    assert target_rules == model.rules != example_model.rules
    assert recommend_music(model.switched_on(number)) == recommend_music(example_model)
    with pytest.raises(lr.InputError, match="no rule 999"):
        model.switched_off(999)


def test_a_signature_ignores_weights_variable_names_and_literal_order():
    one, same, other = parse_rules("0.2::l(U,I) :- a(U,J), b(J,I). l(A,B) :- b(C,B), a(A,C). l(U,I) :- a(U,J), b(I,J).")
    assert compute_signature(one) == compute_signature(same) != compute_signature(other)


def test_steering_survives_learning_again_and_extending(example_model, example_model_directory, tmp_path):
    directory, (first, second, *_) = copy_directory(example_model_directory, tmp_path), recommend_music(example_model)
    old = next(rule for rule in list_rules(example_model.scorer) if rule.rule == first.reasons[0].source)
    rules = f"{VETO} soldOut({first.item_id}). 0.1::likeMovie(U,I) :- movieGenre(I,'Western')."
    marks = "--private-item", f"music={second.item_id}", "--private-attribute", "userAge"
    run_cli("steer", directory, "--add", rules, "--off", old.number, *marks)
    assert re.search(r"Own rules\n.*soldOut(?s:.*)Switched off(?s:.*)attribute userAge", run_cli("rules", directory))
    settings = import_example(tmp_path / "fewer", lambda name, row: row[0] != "u2")

    def assert_steering_applies():
        model = lr.load(directory)
        assert not {first.item_id, second.item_id} & {item.item_id for item in recommend_music(model, n=500)}
        assert "userAge" not in (directory / "rules.pl").read_text()
        listed = json.loads(run_cli("rules", directory, "--format", "json"))
        disabled_rules = [rule for rule in listed if rule["is_off"]]
        assert disabled_rules and all(
            rule["outline"] == old.outline and rule["rule"] != old.rule for rule in disabled_rules
        )
        return [rule["target"] for rule in listed if rule["is_own"]]

    assert VETO in run_cli("learn", settings, "-t", "music", "-o", directory)
    assert assert_steering_applies() == ["likeMusic/2"]
    run_cli("learn", settings, "-t", "movie", "--extend", directory, "-o", directory, "--time-limit", 0)
    assert assert_steering_applies() == ["likeMusic/2", "likeMovie/2"]
    assert "No own rule" in run_cli("steer", directory, "--clear")
    assert second.item_id in [item.item_id for item in recommend_music(lr.load(directory))]


def test_saving_a_new_model_over_a_steered_one_keeps_the_steering(example_model, tmp_path):
    first, second = recommend_music(example_model)[:2]
    example_model.with_rules(f"{VETO} soldOut({first.item_id}).").with_private(items=second.item_id).save(
        tmp_path / "m"
    )
    with (tmp_path / "m" / "own.pl").open("a") as file:
        file.write(f"% Added by hand.\n{JAZZ}")
    example_model.save(tmp_path / "m")
    model = lr.load(tmp_path / "m")
    assert not {first.item_id, second.item_id} & {item.item_id for item in recommend_music(model, n=500)}
    assert recommend_music(model)[0].reasons[0].kind == "own"
    model.without_rules(JAZZ).save(tmp_path / "m")
    assert len(lr.load(tmp_path / "m").steering.rules) == 1


@pytest.fixture(scope="module")
def settings_without_private_data(tmp_path_factory):
    """The example without two albums, the books, and the directors."""
    directory = tmp_path_factory.mktemp("never")

    def is_public_row(name, row):
        return not {"mu5", "mu129"} & set(row)

    return import_example(directory, is_public_row, ("music", "movie"), ignore="director")


PRIVATE = {"items": {"music": ["mu5", "mu129"]}, "attributes": "movieDirector", "domains": "book"}
MARKS = "privateItem(music,mu5). privateItem(mu129). privateAttribute(movieDirector/2). privateDomain(book)."


def test_lists_equal_those_of_data_that_never_held_the_private_facts(
    example_model, settings_without_private_data, tmp_path
):
    example_model.with_private(**PRIVATE).save(tmp_path / "model")
    model = lr.load(tmp_path / "model")
    assert_same_lists(model, load_rules_with_facts(model, settings_without_private_data))
    output_text = json.dumps(recommend_music(model, n=500).to_json()) + model.text + model.export("u17", "mu83")
    assert not re.search(r"mu5\b|mu129|Tidal Kite\b(?! I)|(liked|rated)Book\(|movieDirector\(", output_text)
    assert_problog_agrees(model, "u17", "mu83")
    with pytest.raises(lr.InputError):
        model.recommend("u17", target="music", where="privateItem(music,I)")
    assert_same_lists(model.with_public(**PRIVATE), example_model)


def test_marks_in_the_settings_hold_for_learning(example_settings, settings_without_private_data, tmp_path):
    marked = lr.learn(lr.KnowledgeBase.load(example_settings, write_lines(tmp_path / "marks.pl", MARKS)), "music")
    marked.save(tmp_path / "model")
    other = lr.learn(lr.KnowledgeBase.load(settings_without_private_data), "music")
    assert marked.text == other.text
    assert_same_lists(lr.load(tmp_path / "model"), other)
    with pytest.raises(lr.InputError, match="the settings make"):
        marked.with_public(domains="book")


def test_a_rule_can_mark_items_and_an_update_obeys_it(example_model, example_settings, tmp_path):
    rules = write_lines(tmp_path / "rules.pl", example_model.text)
    marks = write_lines(tmp_path / "marks.pl", "privateItem(music,I) :- musicGenre(I,'Folk').")
    model = lr.load(rules, example_settings, marks)
    model = model.updated(items={"music": write_lines(tmp_path / "new.csv", "id,genre", "n1,Folk", "n2,Jazz")})
    with pytest.warns(lr.LogicrecWarning, match="no fact of musicGenre/2 has 'Folk'"):
        assert not model.recommend("u17", target="music", where="musicGenre(I,'Folk')")
    assert [model.get_domain("music").items.find_index(item) >= 0 for item in ("n1", "n2")] == [False, True]


def test_a_negated_private_attribute_does_not_start_to_fire(example_model):
    model = example_model.with_rules("0.5::likeMusic(U,mu5) :- \\+userAge(U,'over 40').")

    def does_rule_fire(recommender, user):
        return any(
            reason.source.startswith("0.5::likeMusic(U,mu5)") for reason in recommender.explain(user, "mu5").reasons
        )

    assert not does_rule_fire(model, "u1") and does_rule_fire(model, "u2")
    hidden = model.with_private(attributes="userAge")
    assert not does_rule_fire(hidden, "u1") and not does_rule_fire(hidden, "u2")


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({"attributes": "genre"}, "musicGenre or movieGenre"),
        ({"items": {"book": "mu5"}}, "no book item mu5"),
        ({"domains": "books"}, "did you mean book"),
        ({"domains": ["music", "movie"]}, "nothing left"),
    ],
)
def test_a_mark_that_matches_nothing_is_rejected(example_model, marks, cause):
    with pytest.raises(lr.InputError, match=cause):
        example_model.with_private(**marks)


@pytest.mark.parametrize("mark", ["privateAtribute(userAge).", "private_item(mu5).", "privateDomain(book,x)."])
def test_a_misspelled_mark_in_the_settings_is_rejected(example_settings, tmp_path, mark):
    with pytest.raises(lr.InputError, match="marks nothing as private"):
        lr.learn(lr.KnowledgeBase.load(example_settings, write_lines(tmp_path / "marks.pl", mark)), "music")


@pytest.mark.parametrize("name", ["age", "userAge"])
def test_a_private_context_is_ignored_with_a_warning(example_model, name):
    model = example_model.with_private(attributes="userAge")
    with pytest.warns(lr.LogicrecWarning, match="which is private"):
        assert (
            model.recommend("u17", target="music", context={name: "over 40"}).to_json()
            == recommend_music(model).to_json()
        )
    with pytest.raises(lr.InputError, match="not a user attribute or context"):
        model.recommend("u17", target="music", context={"height": "tall"})


def test_a_goal_on_a_private_attribute_names_the_cause(example_model):
    with pytest.raises(lr.InputError, match="musicArtist/2, which is private"):
        example_model.with_private(attributes="musicArtist").recommend("u17", target="music", where="musicArtist(I,_)")


def test_private_titles_and_targets(example_model, tmp_path):
    example_model.with_private(attributes="musicTitle", domains="movie").save(tmp_path / "model")
    model = lr.load(tmp_path / "model")
    assert model.targets == ("music",)
    assert all(item.title == item.item_id for item in recommend_music(model))
    assert "Tidal Kite" not in json.dumps(recommend_music(model).to_json())
    assert model.with_public(domains="movie").targets == ("music", "movie")


def test_a_neural_model_reads_nothing_private(example_settings, settings_without_private_data, tmp_path):
    pytest.importorskip("torch")

    from logicrec.api.training import build_training_catalog

    trained = lr.train(lr.KnowledgeBase.load(example_settings), ["book", "music"], epochs=1, dimension=8, device="cpu")
    trained.with_private(**PRIVATE).save(tmp_path / "model")
    model, kb = lr.load(tmp_path / "model"), lr.KnowledgeBase.load(settings_without_private_data)
    assert model.targets == ("music",)
    assert_same_lists(
        model,
        lr.Recommender(Model(kb, trained.scorer.rebuild(kb, build_training_catalog(kb, None)[0], Steering(), 1))),
        explain=False,
    )
    assert (model.scorer.network.questions == trained.scorer.network.questions[2:]).all()
    assert not re.search(r"mu5\b|mu129|,book\)", json.dumps(recommend_music(model, n=20).to_json()))
    output_text = [
        reason.text for item in model.recommend(query="Pos(u,mu20) | Pos(u,mo35,movie)") for reason in item.reasons
    ]
    names = {text.partition(";")[0] for text in output_text if text.startswith("You")}
    assert names == {'You liked "Distant Prairie"', 'You liked the movie "Young Orchard"'}
    with pytest.raises(lr.InputError, match="no rules"):
        model.with_rules(JAZZ)
    run_cli("train", example_settings, "--target", "music", "-o", tmp_path / "model", "--epochs", 1, "--dimension", 8)
    assert list(lr.load(tmp_path / "model").catalog.domains) == ["music", "movie"]
