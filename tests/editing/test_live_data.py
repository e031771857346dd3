"""Updates and erasures, compared with a fresh import of the equivalent tables."""

import re
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from logicrec.data.problog_writer import format_fact_lines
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

HEADER = "user_id,item_id,rating,date"
RATINGS = ["ann,mu129,5,2024-01-02", "ann,mu3,4,2024-01-01", "u2,mu135,1,2024-01-03", "u2,mu137,1,2001-01-01"]
ITEM = "n1,Brand New,Young Prairie Band,Folk"


@pytest.fixture
def directories(example_model_directory, example_settings, tmp_path):
    return copy_directory(example_model_directory, tmp_path), copy_directory(example_settings.parent, tmp_path)


def format_facts(kb, name):
    return [
        line.strip()
        for predicate, relation in kb.relations.items()
        if predicate.name == name
        for line in format_fact_lines(kb.symbols, predicate, relation)
    ]


def create_shop(tmp_path, *rows, items=None, header="user,item,rating,time", **options):
    """Import `rows`, save a one-rule model of them, and return the model directory and the fact directory."""
    ratings = write_lines(tmp_path / "ratings.csv", header, *rows)
    lr.import_tables({"shop": ratings}, items and {"shop": items}, output=tmp_path / "kb", scale=5, **options)
    rules = write_lines(tmp_path / "rules.pl", "0.1::likeShop(U,I) :- shopItem(I).")
    lr.load(rules, tmp_path / "kb" / "settings.pl").save(tmp_path / "model")
    return tmp_path / "model", tmp_path / "kb"


def read_matching_facts(directories, *names):
    """Return the facts named `names` of the model, after asserting that the fact directory holds the same."""
    kbs = lr.load(directories[0]).kb, lr.KnowledgeBase.load(directories[1] / "settings.pl")
    model_facts, imported_facts = ([line for name in names for line in format_facts(kb, name)] for kb in kbs)
    assert model_facts == imported_facts
    return model_facts


def test_an_update_applies_immediately_and_a_refresh_equals_a_new_import(example_model, directories, tmp_path):
    ratings = write_lines(tmp_path / "new.csv", HEADER, *RATINGS)
    items = write_lines(tmp_path / "items.csv", "item_id,title,artist,genre", ITEM.replace("Folk", "folk"))
    update = "update", *directories, "--ratings", f"music={ratings}", "--items", f"music={items}"
    assert "likeMusic/2 +3 -1" in run_cli(*update)
    model = lr.load(directories[0])
    history_path = write_lines(tmp_path / "history.csv", "item_id,rating,date", *(row[4:] for row in RATINGS[:2]))
    for item in example_model.recommend(history=history_path, target="music", n=3):
        assert model.explain("ann", item.item_id).probability == pytest.approx(item.probability, rel=0.2)
    new = model.explain("ann", "n1")
    assert new.rank < 40 and any("Young Prairie Band" in reason.text for reason in new.reasons)
    assert_problog_agrees(model, "ann", "n1")
    stored = read_matching_facts(directories, "likeMusic", "likeMusicTime", "musicGenre")
    assert {"0.2::likeMusic(u2,mu135).", "likeMusic(u2,mu137).", "musicGenre(n1,'Folk')."} <= set(stored)

    def read_data_files():
        versioned_names = ("journal.sqlite", "manifest.json", "inventory.json")
        files = (file for directory in directories for file in read_directory_files(directory).items())
        return sorted((path, data) for path, data in files if path.name not in versioned_names)

    expected_files = read_data_files()
    assert run_cli(*update).count("no fact changed") == 2
    assert read_data_files() == expected_files

    run_cli("update", directories[0], "--refresh")
    reimported_settings = import_example(
        tmp_path / "anew", extra_rows={"music_ratings": RATINGS, "music_items": [ITEM]}
    )
    assert_same_lists(lr.load(directories[0]), load_rules_with_facts(model, reimported_settings))
    assert_problog_agrees(lr.load(directories[0]), "ann", "n1")


@pytest.mark.slow
def test_statistics_change_only_on_refresh_and_retracting_undoes_an_update(last_event_model):
    sources = {
        "ratings": {"music": pd.DataFrame({"user": ["ann", "bob"], "item": ["mu5", "n1"], "rating": [5, 5]})},
        "items": {"music": pd.DataFrame({"id": ["n1"], "genre": ["Folk"]})},
        "users": pd.DataFrame({"id": ["cy"], "age": ["over 40"]}),
    }
    model = last_event_model.updated(**sources)
    probability = last_event_model.explain("u17", "mu5").probability
    assert model.explain("u17", "mu5").probability == pytest.approx(probability, rel=0.02)

    def get_popularity_fact(recommender):
        reasons = recommender.explain("u17", "mu5").reasons
        return next(fact for reason in reasons for fact in reason.facts if "Popularity" in fact)

    assert get_popularity_fact(last_event_model) == get_popularity_fact(model) != get_popularity_fact(model.refreshed())
    assert model.recommend("cy", target="music") and last_event_model.catalog.users.find_index("cy") < 0
    assert_same_lists(model.updated(**sources, retract=True), last_event_model)


def test_an_item_that_is_retracted_leaves_the_lists(example_model):
    raters = [row for row in format_facts(example_model.kb, "likeMusic") if ",mu5)" in row]
    model = example_model.updated(
        facts=lr.KnowledgeBase.parse(" ".join(raters)), items={"music": pd.DataFrame({"id": ["mu5"]})}, retract=True
    )
    listed = model.recommend("u17", 500, target="music")
    assert len(listed) > 100 and "mu5" not in [item.item_id for item in listed]
    assert_problog_agrees(model, "u17", listed[0].item_id)


def test_the_later_rating_wins_and_ids_stay_text(tmp_path):
    directories = create_shop(tmp_path, "u,7,5,10", "u,007,4,20", "v,7,3,30")
    new = write_lines(
        tmp_path / "new.csv", "user,item,rating,time", "u,7,1,5", "u,007,2,40", "u,007,1,35", "x). y(,7,1,"
    )
    for _ in range(2):
        with pytest.warns(LogicrecWarning, match="no time"):
            lr.update(*directories, ratings=new)
        assert read_matching_facts(directories, "likeShop", "likeShopTime") == [
            *("likeShop(u,7).", "0.6::likeShop(v,7).", "0.4::likeShop(u,'007').", "0.2::likeShop('x). y(',7)."),
            *("likeShopTime(u,7,10).", "likeShopTime(v,7,30).", "likeShopTime(u,'007',40)."),
            "likeShopTime('x). y(',7,40).",
        ]


@pytest.mark.parametrize(
    ("row", "pair"), [("u,7", "'7' .* '007'"), ("U,007", "'U' .* 'u'"), ("u,12.0", "'12.0' .* '12'")]
)
def test_an_id_that_a_spreadsheet_may_have_changed_causes_a_warning(tmp_path, row, pair):
    model, _ = create_shop(tmp_path, "u,007,5,10", "v,12,5,11")
    with pytest.warns(LogicrecWarning, match=pair):
        lr.update(model, ratings=write_lines(tmp_path / "new.csv", "user,item", row, "v,007"))


def test_new_ratings_come_last_where_there_are_no_times(tmp_path):
    directories = create_shop(tmp_path, "u,a,5", "u,b,5", header="user,item,rating")
    lr.update(*directories, ratings=write_lines(tmp_path / "new.csv", "user,item,rating,time", "u,d,5,9", "u,c,5,8"))
    assert [term.item for term in lr.load(directories[0]).formula("u").terms()] == list("abcd")


def test_repeated_purchases_are_distinguished_by_time(tmp_path):
    directories = create_shop(
        tmp_path, "u,a,5,10,calm", "u,b,5,20,sad", header="user,item,rating,time,mood", repeats=True, context="mood"
    )
    new = write_lines(tmp_path / "new.csv", "user,item,rating,time,mood", "u,a,5,10,calm", "u,a,4,30,Sad", "u,a,1,15,")
    for _ in range(2):
        lr.update(*directories, ratings=new)
        domain = lr.load(directories[0]).get_domain()
        assert domain.items.texts[domain.histories.items].tolist() == list("aaba")
    assert read_matching_facts(directories, "likeShop") == ["likeShop(u,a).", "likeShop(u,b)."]
    assert domain.histories.ratings.tolist() == [1, 0.2, 1, 0.8]
    assert "likeShopMood(u,a,sad)." in read_matching_facts(directories, "likeShopMood")
    lr.update(
        *directories, ratings=write_lines(tmp_path / "back.csv", "user,item,time", "u,a,15", "u,b,20"), retract=True
    )
    assert read_matching_facts(directories, "likeShop", "likeShopTime") == [
        "likeShop(u,a).", "likeShopTime(u,a,10).", "likeShopTime(u,a,30).",
    ]  # fmt: skip


def test_numbers_are_assigned_to_the_bins_of_the_import(tmp_path):
    rows = [f"i{n},{n * 2.5},{1950 + 2 * n}" for n in range(1, 31)]
    directories = create_shop(tmp_path, "u,i1,5,1", items=write_lines(tmp_path / "items.csv", "id,price,year", *rows))
    before = set(read_matching_facts(directories, "shopPrice", "shopYear"))
    duplicate_items = write_lines(tmp_path / "twins.csv", "id,price,year,colour", *(f"n{row[1:]},red" for row in rows))
    with pytest.warns(LogicrecWarning, match="colour"):
        lr.update(*directories, items=duplicate_items)
    assert set(read_matching_facts(directories, "shopPrice", "shopYear")) - before == {
        fact.replace("(i", "(n") for fact in before
    }
    lr.update(*directories, items=write_lines(tmp_path / "later.csv", "id,price,year", "i1,,2031-05-06"))
    assert [fact for fact in read_matching_facts(directories, "shopPrice", "shopYear") if "(i1," in fact][1:] == [
        "shopYear(i1,'2030s')."
    ]


def test_bad_input_changes_nothing(directories, tmp_path):
    before = [read_directory_files(directory) for directory in directories]
    good, bad = (
        write_lines(tmp_path / "a.csv", HEADER, *RATINGS),
        write_lines(tmp_path / "b.csv", HEADER, "u1,mo2,9,2024-01-01"),
    )
    for arguments, cause in [
        (("--ratings", f"music={good}", "--ratings", f"movie={bad}"), "b.csv:2"),
        (("--ratings", good), "which domain"),
        (("--ratings", f"musik={good}"), "musik"),
        (("--facts", write_lines(tmp_path / "c.pl", "p(a).", "q(X) :- p(X).")), "c.pl:2"),
        ((tmp_path, "--ratings", f"music={good}"), "neither a model"),
    ]:
        assert cause in run_cli("update", *directories, *arguments, expected_status=2)
    assert [read_directory_files(directory) for directory in directories] == before


def test_two_writers_lose_no_update(tmp_path):
    directories = create_shop(tmp_path, "u,a,5,10")

    def add_facts(number):
        lr.update(*directories, facts=lr.KnowledgeBase.parse(f"likeShop(w{number},a). stock({number})."))

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(add_facts, range(6)))
    for kb in (lr.load(directories[0]).kb, lr.KnowledgeBase.load(directories[1] / "settings.pl")):
        assert (len(format_facts(kb, "likeShop")), len(format_facts(kb, "stock"))) == (7, 6)


def test_manual_edits_of_fact_files_survive_an_update_and_block_an_import(tmp_path):
    _, kb = create_shop(tmp_path, "u,a,5,10", "v,a,5,11")
    with (kb / "settings.pl").open("a") as file:
        file.write("% Mine.\n0.4 :: likeShop( 'w',\n  a ). kept(a).  % why\n")
    lr.update(kb, ratings=write_lines(tmp_path / "new.csv", "user,item,rating", "w,a,5"))
    assert (kb / "settings.pl").read_text().endswith("% Mine.\n kept(a).  % why\n")
    assert format_facts(lr.KnowledgeBase.load(kb / "settings.pl"), "likeShop")[-1] == "likeShop(w,a)."
    with pytest.raises(lr.InputError, match="edited"):
        lr.import_tables({"shop": tmp_path / "ratings.csv"}, output=kb)


def find_files_containing(word, *directories):
    pattern = re.compile(rb"(?<![a-z0-9])" + word.encode() + rb"(?![0-9])")
    return [
        name
        for directory in directories
        for name, data in read_directory_files(directory).items()
        if pattern.search(data)
    ]


def test_an_erased_user_is_in_no_file_and_no_statistic(example_model, directories, tmp_path):
    model, kb = directories
    users_path = write_lines(tmp_path / "people.csv", "user_id,name", "u17,Quentin")
    run_cli(
        "update",
        *directories,
        "--users",
        users_path,
        "--facts",
        write_lines(tmp_path / "f.pl", "friend(u2,u17). friend(u2,u3)."),
    )
    run_cli("steer", model, "--add", "\\+likeMusic(u17,mu5).")
    with (kb / "settings.pl").open("a") as file:
        file.write("vip(U) :- friend(U,u17).\n")
    assert len(find_files_containing("u17", *directories)) > 5 and find_files_containing("Quentin", model)
    output = run_cli("forget", *directories, "--user", "u17")
    assert "logicrec learn" in output and "logicrec train" not in output
    assert find_files_containing("u17", *directories) == find_files_containing("Quentin", *directories) == []
    assert read_matching_facts(directories, "friend") == ["friend(u2,u3)."]
    reference_settings = import_example(tmp_path / "never", lambda name, row: row[0] != "u17")
    assert_same_lists(lr.load(model), load_rules_with_facts(example_model, reference_settings))
    assert_problog_agrees(lr.load(model), "u3", "mu5")
    assert "no user 'u17'" in run_cli("forget", *directories, "--user", "u17", expected_status=2)


def test_forgetting_a_user_leaves_the_item_with_the_same_id(tmp_path):
    directories = create_shop(tmp_path, "5,7,5,5", "7,5,4,20", "5,5,4,30")
    lr.update(*directories, facts=lr.KnowledgeBase.parse("soldOut(5)."))
    assert "soldOut/1" in " ".join(lr.forget(5, *directories)[str(directories[0])])
    assert read_matching_facts(directories, "likeShop", "likeShopTime", "soldOut") == [
        "0.8::likeShop(7,5).", "likeShopTime(7,5,20).", "soldOut(5).",
    ]  # fmt: skip
    assert "option(shop_scale,5)." in read_matching_facts(directories, "option")


def test_erasing_several_users_tolerates_an_unknown_id(tmp_path):
    directories = create_shop(tmp_path, "a b,7,5,5", "7,5,4,20", "8,5,4,30", "w,5,4,30")
    lr.update(*directories, facts=lr.KnowledgeBase.parse("vip('a b'). vip(w). stock(7)."))
    output = run_cli("forget", *directories, "--user", "a b", "--user", "nobody", "--user", 7, "--user", 8)
    assert output.count("no facts of the user") == output.count("no facts of the user 'nobody'") == 2
    assert read_matching_facts(directories, "likeShop", "vip", "stock") == [
        "0.8::likeShop(w,5).",
        "vip(w).",
        "stock(7).",
    ]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_neural_model_supports_updates_and_erasure(example_settings, tmp_path, preset):
    pytest.importorskip("torch")
    kb, directory = lr.KnowledgeBase.load(example_settings), tmp_path / "model"
    trained = lr.train(kb, "music", preset=preset, epochs=1, dimension=8, device="cpu", as_of="last-event")
    trained.save(directory)
    lr.update(
        directory, ratings={"music": write_lines(tmp_path / "new.csv", HEADER, *RATINGS[:2], "bob,n1,5,2024-01-01")}
    )
    assert lr.load(directory).explain("ann", "n1").probability > 0
    user = trained.catalog.users.get_text(trained.scorer.held_out["music"][0][-1])
    assert "neural.json" in map(str, find_files_containing(user, directory))
    assert "logicrec train" in run_cli("forget", directory, "--user", user)
    assert [name for name in find_files_containing(user, directory) if name.suffix != ".safetensors"] == []
    assert lr.load(directory).recommend("ann")
