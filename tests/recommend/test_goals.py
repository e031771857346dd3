"""`where` accepts any goal. The expected items are computed from the example's tables."""

import pandas as pd
import pytest

import logicrec as lr
from logicrec.common.errors import LogicrecWarning
from tests.editing.steering_tools import EXAMPLE

ITEMS = pd.read_csv(EXAMPLE / "music_items.csv").set_index("item_id")
RATED = pd.read_csv(EXAMPLE / "music_ratings.csv").query("user_id == 'u17'").item_id
JAZZ, FOLK = ITEMS.genre == "Jazz", ITEMS.genre == "Folk"
HAS_RATED_ARTIST = ITEMS.artist.isin(ITEMS.artist[RATED])


def filter_items(model, goal):
    return {item.item_id for item in model.recommend("u17", 500, target="music", where=goal, explain=False)}


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("musicGenre(I,'Jazz') ; musicGenre(I,'Folk')", JAZZ | FOLK),
        ("musicGenre(I,G), (G = 'Jazz' ; G = 'Folk')", JAZZ | FOLK),
        ("member(G,['Jazz','Folk']), musicGenre(I,G)", JAZZ | FOLK),
        ("musicGenre(I,G), \\+member(G,['Jazz','Folk'])", ~(JAZZ | FOLK)),
        ("\\+ (musicGenre(I,'Jazz') ; musicGenre(I,'Folk'))", ~(JAZZ | FOLK)),
        ("\\+ \\+ musicGenre(I,'Jazz')", JAZZ),
        ("musicGenre(I,'Folk') ; \\+musicGenre(I,'Jazz')", ~JAZZ),
        ("musicArtist(I,A), \\+ (ratedMusic(U,J), musicArtist(J,A))", ~HAS_RATED_ARTIST),
        ("musicGenre(I,'Jazz') ; ratedMusic(U,J), musicArtist(J,A), musicArtist(I,A)", JAZZ | HAS_RATED_ARTIST),
        ("forall(musicGenre(I,G), G = 'Jazz')", JAZZ),
        ("findall(G, musicGenre(I,G), Genres), Genres = ['Jazz']", JAZZ),
    ],
)
def test_goal_filters_items(example_model, goal, expected):
    assert filter_items(example_model, goal) == set(ITEMS.index[expected]) - set(RATED) != set()


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ("musicGenre(I,Jazz)", "Jazz in musicGenre.* is a variable; write 'Jazz'"),
        ("musicGenre(I,'Jazz') ; musicGenra(I,'Folk')", "did you mean musicGenre/2"),
        ("musicGenre(I,'Jazz') ; consult(facts)", "cannot load files"),
        ("musicGenre(I,'Jazz'), 3", "3 is not a callable goal"),
        ("musicGenre(I,'Jazz'). musicGenre(I,'Folk')", "by commas"),
    ],
)
def test_invalid_goal_error_names_the_cause(example_model, goal, cause):
    with pytest.raises(lr.InputError, match=cause):
        filter_items(example_model, goal)


@pytest.mark.parametrize("value", ["jazz", "'Jaz'"])
def test_unknown_value_warning_suggests_the_closest_value(example_model, value):
    with pytest.warns(LogicrecWarning, match="did you mean 'Jazz'"):
        assert not filter_items(example_model, f"musicGenre(I,{value})")


def test_goal_over_uncertain_facts_uses_the_exact_probability(tmp_path):
    """Item a has 1 - 0.6 * 0.6. The two proofs of b share one fact, so they give 0.4 together."""
    (tmp_path / "model.pl").write_text(
        "likeMusic(u17,z). musicKind(a,x). musicKind(b,x). musicKind(b,y). musicKind(c,x)."
        " 0.4::tag(a,x). 0.4::tag(a,y). 0.4::tag(b,x). 0.5::tag(c,x). 0.1::likeMusic(U,I) :- musicKind(I,_)."
    )
    assert filter_items(lr.load(tmp_path / "model.pl"), "tag(I,_), musicKind(I,_)") == {"a", "c"}


def test_a_veto_that_a_private_mark_disables_is_reported(example_model):
    steered = example_model.with_rules("\\+likeMusic(U,I) :- userAge(U,'under 25'), musicGenre(I,'Folk').")
    with pytest.warns(LogicrecWarning, match="this own veto is not used.*userAge"):
        steered.with_private(attributes="userAge")


def test_history_item_with_an_ambiguous_domain_is_rejected(tmp_path):
    (tmp_path / "model.pl").write_text(
        "likeMusic(u,a). likeBook(u,5). likeMovie(u,5). 0.1::likeMusic(U,a) :- likeBook(U,5)."
    )
    model = lr.load(tmp_path / "model.pl")
    with pytest.raises(lr.InputError, match="'5' is in book and movie"):
        model.recommend(history=["5", "a"])
    assert model.recommend(history={"book": ["5"]})[0].probability == pytest.approx(0.1)
