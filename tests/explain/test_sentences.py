"""The sentences of reasons: the text for each kind of rule, and that its claims are true of the data."""

import csv
import re
from collections import defaultdict
from pathlib import Path

import pytest

import logicrec as lr

EXAMPLE = Path(__file__).parents[2] / "examples" / "three_domains"
NUMBERS = ("One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
LONG = "The Very Long and Thoroughly Unabridged History of Everything That Ever Happened, in Four Volumes"
FACTS = f"""
base(movieStar(movie,star)). option(min_support,1).
base(likeMusic(user,music)). base(likeMovie(user,movie)). base(likeToy(user,toy)). learn(likeMusic/2).
base(musicArtist(music,artist)). base(musicGenres(music,genres)). base(movieGenre(movie,genre)).
base(userAge(user,age)).
musicTitle(a,'Revolver, The'). musicTitle(b,'Abbey Road'). musicTitle(c,'Long ROAD Home'). musicTitle(d,'{LONG}').
movieTitle(h,'Help!'). movieGenre(h,comedy). movieStar(h,'The Beatles'). userAge(ann,young). userAge(bob,young).
musicArtist(a,'The Beatles'). musicArtist(b,'The Beatles'). musicArtist(c,x). musicArtist(d,y).
musicGenres(a,rock). musicGenres(b,rock). musicGenres(c,folk). musicGenres(d,folk).
likeMusic(ann,d). 0.2::likeMusic(ann,c). likeMusic(ann,a). likeMovie(ann,h). likeToy(ann,t7).
likeMusic(bob,c). likeMusic(bob,b). likeMovie(bob,h). onSale(b).
"""


@pytest.fixture(scope="module")
def arities(tmp_path_factory):
    (path := tmp_path_factory.mktemp("words") / "model.pl").write_text(f"{FACTS} likeMusic(U,I) :- onSale(I).")
    return dict(sorted(lr.load(path).registry.definitions))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            "likeMusic(U,I) :- likedMusic(U,J), musicArtist(J,A), musicArtist(I,A)",
            'You liked "Revolver, The", and this is also by The Beatles.',
        ),
        (
            "likeMusic(U,I) :- likeMusic(U,J), musicGenres(J,G), musicGenres(I,G)",
            'You liked "Revolver, The", and this shares its genre (rock).',
        ),
        (
            "likeMusic(U,I) :- ratedMusic(U,J,...), musicNext(J,I,...)",
            'You rated "Long ROAD Home", and someone rated this soon after it.',
        ),
        (
            "likeMusic(U,I) :- ratedMusic(U,J), musicSimilarTitle(J,I,...)",
            'You rated "Long ROAD Home", and this also has "Road" in its title.',
        ),
        (
            "likeMusic(U,I) :- likedMovie(U,M), movieGenre(M,G), movieGenreToMusic(G,I,...)",
            'You liked the movie "Help!" (genre: comedy), and someone who picked that genre liked this.',
        ),
        (
            "likeMusic(U,I) :- likedMovie(U,M), movieGenre(M,comedy), musicGenres(I,rock)",
            'You liked the movie "Help!" (genre: comedy), which points to this one\'s genre, rock.',
        ),
        (
            "likeMusic(U,I) :- userAge(U,A), userAgeToMusic(A,I,...)",
            "Your age is young, and someone with that age liked this.",
        ),
        (
            "likeMusic(U,I) :- likedMovie(U,M), movieNamesakeInMusic(M,I,...)",
            'You liked the movie "Help!", and this has a name or words in common with it (The Beatles).',
        ),
        ("likeMusic(U,b) :- likedToy(U,t7)", "In toy you liked item t7, which points to this."),
        ("likeMusic(U,b) :- dislikedMusic(U,c)", 'You gave a lower rating to "Long ROAD Home", which points to this.'),
        ("likeMusic(U,b) :- likeMusic(U,c)", 'You rated "Long ROAD Home", which points to this.'),
        ("likeMusic(U,b) :- likedMusic(U,d)", f'You liked "{LONG[:71]}...", which points to this.'),
        ("likeMusic(U,b) :- knowsMusic(U)", "A rule points to this."),
        ("likeMusic(U,I) :- musicPopularity(I,...)", "Every item starts with some chance."),
        ("likeMusic(U,I) :- onSale(I)", '"on sale" holds for this.'),
        (
            r"\+likeMusic(U,I) :- dislikedMusic(U,c), musicGenres(I,rock)",
            'You gave a lower rating to "Long ROAD Home", which counts against this one\'s genre, rock.',
        ),
        (r"\+likeMusic(U,I) :- userAge(U,young)", "Your age is young, which counts against every item."),
    ],
    ids=lambda value: value[:70],
)
def test_rule_is_rendered_as_the_expected_sentence(tmp_path, arities, rule, expected):
    """In a rule, `...` stands for the numbers of a derived relation."""

    def append_measures(match):
        return f"{match[1]}({match[2]}{',_' * (arities[match[1]] - len(match[2].split(',')))})"

    rule = re.sub(r"(\w+)\(([^()]*),\.\.\.\)", append_measures, rule)
    (tmp_path / "facts.pl").write_text(FACTS)
    (tmp_path / "rules.pl").write_text(f"0.5::{rule}.\n0.01::likeMusic(U,I) :- musicItem(I).")
    explained = lr.load(tmp_path / "rules.pl", tmp_path / "facts.pl").explain("ann", "b")
    assert (*explained.vetoes, *explained.reasons)[0].text == expected


def test_every_computed_link_has_a_phrase(example_model):
    links = [entry for entry in example_model.registry.definitions.values() if entry.compute and len(entry.types) == 2]
    assert {link.family.name for link in links if not link.family.describe} == {"chance"}


def read_table(name):
    return csv.DictReader((EXAMPLE / f"{name}.csv").read_text().splitlines())


def test_claims_of_reasons_are_true_of_the_example_tables(last_event_model, example_settings, tmp_path):
    # Learning need not keep a rule for each kind of claim.
    counting = "0.001::likeMusic(U,I) :- ratedMusic(U,J,_,_,_), musicNext(J,I,_,_,_,_,_)."
    (tmp_path / "rules.pl").write_text(f"{last_event_model.text}\n{counting}")
    model = lr.load(tmp_path / "rules.pl", example_settings)
    items, raters, fans = {}, defaultdict(dict), defaultdict(set)
    for domain in ("music", "movie", "book"):
        items |= {row["item_id"]: row for row in read_table(f"{domain}_items")}
        for row in read_table(f"{domain}_ratings"):
            raters[row["item_id"]][row["user_id"]] = row["date"]
            fans[row["item_id"]] |= {row["user_id"]} if int(row["rating"]) >= 4 else set()

    def find_supporters(link, source, item):
        both = raters[source].keys() & raters[item].keys()
        if "after" in link or "before" in link:
            first, second = (source, item) if "after" in link else (item, source)
            return [user for user in both if raters[first][user] <= raters[second][user]]
        return both & fans[item] if "who rated it" in link else both

    checked = defaultdict(int)
    for user in (f"u{number}" for number in range(1, 600, 12)):
        for recommendation in (item for target in ("music", "movie") for item in model.recommend(user, target=target)):
            item = recommendation.item_id
            for reason in (*recommendation.reasons, *recommendation.vetoes):
                text, read = reason.text, re.findall(rf"\({user},((?:mu|mo|bo)\d+)\)", reason.rule.split(":-")[1])
                claims = re.findall(r'ou (liked|rated|gave a lower rating to|last liked) (?:the \w+ )?"(.*?)"', text)
                assert [title for _, title in claims] == [items[item_id]["title"] for item_id in read], text
                for (verb, _), source in zip(claims, read, strict=True):
                    assert user in raters[source]
                    assert (user in fans[source]) == verb.endswith("liked"), text
                    checked[verb] += 1
                if link := re.search(r"(?:at least (\d+)|some) people (rated .*|who rated it)", text):
                    assert len(find_supporters(link[2], read[0], item)) >= int(link[1] or 2), text
                    checked["counted" if link[1] else "link"] += 1
                if count := re.match(r"(\d+) people like this", text):
                    assert int(count[1]) == len(fans[item])
                    checked["fans"] += 1
                if shared := re.search(r"also by (.*?)\.|shares its \w+ \((.*?)\)", text):
                    assert (shared[1] or shared[2]) in set(items[item].values()) & set(items[read[-1]].values()), text
                    checked["shared"] += 1
                if more := re.search(r"(\w+) more of your ratings", text):
                    rated = {item_id for fact in reason.facts for item_id in re.findall(rf"\({user},([mb]\w+)", fact)}
                    count = int(more[1]) if more[1].isdecimal() else NUMBERS.index(more[1]) + 1
                    assert count == len(rated - set(read)), text
                    checked["more"] += 1
                assert not re.search(r"often|most|usually|holds for|[a-z][A-Z]|\{", text), text
    assert min(checked[kind] for kind in ("liked", "rated", "counted", "link", "fans", "shared", "more")) >= 10, checked
