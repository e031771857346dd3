"""Tables of id pairs, from `--relation` to typed facts."""

import pytest
from click.testing import CliRunner

import logicrec as lr
from logicrec.cli import main
from logicrec.common.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

RATINGS = "user,item / 1,1 / 1,2 / 2,2 / 2,3 / 3,1"


@pytest.fixture
def import_pairs(write_table, tmp_path):
    def run_import(name, table, **options):
        relations, output = {name: write_table(table)}, tmp_path / "kb"
        summary = lr.import_tables({"movie": write_table(RATINGS)}, relations=relations, output=output, **options)
        return (output / "relations.pl").read_text().split(), summary.notes[-1]

    return run_import


def test_forget_erases_a_user_from_both_arguments_and_leaves_items(write_table, tmp_path):
    friends, sequels = write_table("user_id,friend_id / 1,2 / 2,1 / 2,3"), write_table("movie_id,sequel / 1,2")
    arguments = ["import", "--ratings", f"movie={write_table(RATINGS)}", "-o", str(tmp_path / "kb")]
    arguments += ["--relation", f"friend={friends}", "--relation", f"sequelOf={sequels}"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    settings = (tmp_path / "kb/settings.pl").read_text().split()
    assert {"base(friend(user,user)).", "base(sequelOf(movie,movie))."} <= set(settings)
    lr.forget("1", tmp_path / "kb")
    assert (tmp_path / "kb/relations.pl").read_text().split() == ["friend(2,3).", "sequelOf(1,2)."]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert (tmp_path / "kb/relations.pl").read_text().split() == ["friend(2,3).", "sequelOf(1,2)."]


def test_the_summary_accounts_for_every_row(import_pairs):
    table = "id,user,friend,date / a,1,2,2024-01-01 / b,1,2, / c,1,1, / d,2,, / e,2,3, / f,2,9,"
    facts, note = import_pairs("friend", table, min_user_ratings=2)
    assert facts == ["friend(1,2).", "friend(2,9)."]
    assert note.endswith(
        "kept 2 of 6 rows as friend(user,user); left out: 1 with an empty id, 1 that pair an id with itself,"
        " 1 repeated, 1 of removed users or items"
    )


def test_ambiguous_types_are_refused_and_can_be_given(import_pairs):
    with pytest.raises(InputError, match="--relation link:user,user=FILE"):
        import_pairs("link", "source,target / 1,2")
    assert import_pairs("link:movie,user", "source,target / 1,1")[1].endswith("1 row as link(movie,user)")


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("Friend", "user,friend / 1,2", "cannot name a relation"),
        ("likeMovie", "user,friend / 1,2", "another meaning"),
        ("option", "user,friend / 1,2", "another meaning"),
        ("friend:user", "user,friend / 1,2", "two types"),
        ("friend", "user,friend,note / 1,2,x", "--ignore"),
    ],
)
def test_a_bad_relation_is_refused(import_pairs, name, table, message):
    with pytest.raises(InputError, match=message):
        import_pairs(name, table)
