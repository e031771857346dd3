"""Every relation and learned rule rests on `min_support` distinct users, recomputed here from generated ratings."""

import random
from collections import defaultdict
from itertools import permutations, product

import pytest

import logicrec as lr
from logicrec.data.catalog_builder import build_catalog
from logicrec.inference.engine import Engine
from logicrec.relations.registry import RelationRegistry

DECLARATIONS = """
base(likeMusic(user,music)). base(likeMovie(user,movie)). learn(likeMusic/2).
base(musicArtist(music,artist)). base(movieStar(movie,star)). base(userJob(user,job)). base(friend(user,user)).
base(likeMusicMood(user,music,mood)). base(userMood(user,mood)). context(likeMusicMood/3,userMood/2).
"""
USERS = [f"u{number}" for number in range(60)]
ARTISTS = {f"s{number}": f"a{number % 30}" for number in range(70)}
STARS = {f"f{number}": f"star{number % 12}" for number in range(30)}
JOBS = {user: f"job{number % 6}" for number, user in enumerate(USERS)}
CONTENT_KINDS = {
    "item",
    "has",
    "similar",
    "similarTitle",
    "resembles",
    "namesake",
    "chance",
    "trendingWith",
    "sharesWords",
}


def build_registry(text):
    kb = lr.KnowledgeBase.parse(text)
    return RelationRegistry(Engine(kb), build_catalog(kb))


def get_rows(registry, definition):
    """Return the numbers of each row of a relation, by its key arguments."""
    columns, key_count = registry.relations[definition.predicate].columns, len(definition.types)
    texts = [registry.catalog.symbols.to_texts(column) for column in columns[:key_count]]
    rows = zip(*texts, *(column.tolist() for column in columns[key_count:]), strict=True)
    return {row[:key_count]: row[key_count:] for row in rows}


def get_rows_by_name(registry, name):
    return get_rows(registry, next(entry for entry in registry.definitions.values() if entry.name == name))


def format_ratings(domain, histories, repeats=False):
    """With `repeats`, each history of `(item, is_like)` pairs happens twice."""
    for number, (user, history) in enumerate(histories.items()):
        yield from (f"{1.0 if is_like else 0.2}::like{domain}({user},{item})." for item, is_like in history)
        for step, (item, _) in enumerate(history * (1 + repeats)):
            yield f"like{domain}Time({user},{item},{10**9 + 1000 * number + step})."


def generate_histories(generator, items, max_length):
    samples = {user: generator.sample(list(items), generator.randint(1, max_length)) for user in USERS}
    return {user: [(item, generator.random() < 0.8) for item in sample] for user, sample in samples.items()}


def select_supported(key_user_pairs, min_support):
    users = defaultdict(set)
    for key, user in key_user_pairs:
        users[key].add(user)
    assert min(map(len, users.values())) < min_support <= max(map(len, users.values())), "the data must test both cases"
    return {key for key, members in users.items() if len(members) >= min_support}


@pytest.mark.parametrize(
    ("options", "min_support"), [("", 2), ("option(repeats,on).", 2), ("option(min_support,3).", 3)]
)
def test_each_relation_holds_exactly_the_links_with_enough_users(options, min_support):
    generator, repeats = random.Random(1), "repeats" in options
    music, movies = generate_histories(generator, ARTISTS, 9), generate_histories(generator, STARS, 4)
    friends = {user: generator.sample(USERS, 6) for user in USERS}
    moods = {(user, item): generator.choice(["up", "down"]) for user in USERS for item, _ in music[user]}
    facts = [*format_ratings("Music", music, repeats), *format_ratings("Movie", movies, repeats)]
    facts += [f"musicArtist({item},{artist})." for item, artist in ARTISTS.items()]
    facts += [f"movieStar({item},{star})." for item, star in STARS.items()]
    facts += [f"userJob({user},{job})." for user, job in JOBS.items()]
    facts += [f"friend({user},{friend})." for user in USERS for friend in friends[user]] * 2
    facts += [f"likeMusicMood({user},{item},{mood})." for (user, item), mood in moods.items()] * 2
    registry = build_registry("\n".join([DECLARATIONS, options, *facts]))

    likes = [(user, item) for user in USERS for item, is_like in music[user] if is_like]
    ordered_pairs = [
        ((first, second), user)
        for user, history in music.items()
        for index, (first, _) in enumerate(history)
        for second, _ in history[index + 1 :]
    ]
    reversed_pairs = [(pair[::-1], user) for pair, user in ordered_pairs]
    contributions = {
        "musicNext": ordered_pairs,
        "musicBefore": reversed_pairs,
        "musicTogether": ordered_pairs + reversed_pairs,
        "musicLately": ordered_pairs + reversed_pairs,
        "musicAlongside": ordered_pairs + reversed_pairs,  # Each history is one visit.
        "movieToMusic": [((movie, item), user) for user, item in likes for movie, _ in movies[user]],
        "movieStarToMusic": [((STARS[movie], item), user) for user, item in likes for movie, _ in movies[user]],
        "musicArtistToMusic": [((ARTISTS[other], item), user) for user, item in likes for other, _ in music[user]],
        "userJobToMusic": [((JOBS[user], item), user) for user, item in likes],
        "userMoodToMusic": [((moods[user, item], item), user) for user, item in likes],
        "friendToMusic": [((u, item), user) for user, item in likes for u in USERS if user in friends[u] and u != user],
    }
    expected = {name: select_supported(pairs, min_support) for name, pairs in contributions.items()}
    steps, popular_items = expected["musicTogether"], select_supported([like[::-1] for like in likes], min_support)
    expected["musicTwoSteps"] = {(a, d) for (a, b), (c, d) in product(steps, steps) if b == c and a != d}
    expected["musicStepThenSimilar"] = {
        (a, c) for (a, b), c in product(steps, ARTISTS) if ARTISTS[b] == ARTISTS[c] and c not in (a, b)
    }
    expected["musicSimilarThenStep"] = {pair[::-1] for pair in expected["musicStepThenSimilar"]}
    for name, keys in expected.items():
        assert get_rows_by_name(registry, name).keys() == keys, name
    for name in ("musicPopularIn", "musicPopularSince"):
        assert {item for _, item in get_rows_by_name(registry, name)} == popular_items
    popularity = get_rows_by_name(registry, "musicPopularity")
    assert {item for (item,), numbers in popularity.items() if numbers != (1, 0.5, 0.1)} == popular_items
    supported_items = select_supported([(item, user) for user in USERS for item, _ in music[user]], min_support)
    for name in ("musicTrend", "musicDemand", "musicInterest", "musicTraits"):
        rows = get_rows_by_name(registry, name)
        assert len({numbers for (item,), numbers in rows.items() if item not in supported_items}) == 1, name

    kinds = {entry.name: entry.family.name for entry in registry.definitions.values() if entry.compute}
    separately_tested = {"popularIn", "popularSince", "popularity", "periodStart", "predicts", "predictsNext"}
    separately_tested |= {"trend", "demand", "interest", "traits", "afterwards", "suggests", "sameAudience"}
    assert set(kinds.values()) == {kinds[name] for name in expected} | separately_tested | CONTENT_KINDS


@pytest.mark.parametrize("name", ["musicPredicts", "musicPredictsNext"])
def test_the_regressions_link_no_items_that_one_user_alone_rated_together(name):
    generator = random.Random(2)
    groups = [[f"{letter}{number}" for number in range(6)] for letter in "ab"]
    histories = {f"u{n}": [(item, True) for item in generator.sample(groups[n % 2], 3)] for n in range(160)}
    histories |= {"ann": [("a0", True), ("rare", True)], "bob": [("b0", True), ("rare", True)]}
    facts = "\n".join([DECLARATIONS, *format_ratings("Music", histories), "likeMovie(u1,f1)."])
    assert ("a0", "rare") in get_rows_by_name(build_registry(f"{facts} option(min_support,1)."), name)
    links = get_rows_by_name(build_registry(facts), name)
    assert links
    assert links.keys() <= {pair for group in groups for pair in permutations(group, 2)}


@pytest.mark.parametrize("name", ["musicAfterwards", "musicSuggests", "musicSameAudience"])
def test_links_as_of_now_join_no_items_that_one_user_alone_rated_together(name):
    pairs = [*[("a", "b"), ("b", "c"), ("d", "e"), ("f", "g"), ("h", "i")] * 6, ("a", "c")]
    facts = [
        f"likeMusic(u{number},{item}). likeMusicTime(u{number},{item},{10**9 + 86_400 * day})."
        for number, pair in enumerate(pairs)
        for day, item in enumerate(pair)
    ]
    text = "\n".join([DECLARATIONS, *facts, "likeMovie(u1,f1)."])
    assert ("a", "c") in get_rows_by_name(build_registry(f"{text} option(min_support,1)."), name)
    links = get_rows_by_name(build_registry(text), name)
    assert ("a", "b") in links
    assert not links.keys() & {("a", "c"), ("c", "a")}


def test_no_number_depends_on_which_pair_of_items_a_single_user_rated():
    """Exchanging the second items of two users keeps every item's own counts, and changes only one-user pairs."""

    def compute_relations(second_items, options):
        histories = {f"u{n}": [(item, True), (f"p{n % 3}", True)] for n, item in enumerate("abcd" * 6)}
        histories |= {"ann": [("a", True), (second_items[0], True)], "bob": [("b", True), (second_items[1], True)]}
        facts = [f"musicArtist({item},x). musicTitle({item},'red {item * 3}')." for item in "abcd"]
        facts += [f"likeMusic({user},{item})." for user, history in histories.items() for item, _ in history]
        registry = build_registry("\n".join([DECLARATIONS, options, *facts, "likeMovie(u1,f1)."]))
        names = ("Next", "Together", "TwoSteps", "SimilarArtist", "SimilarTitle", "StepThenSimilar", "Popularity")
        return {name: get_rows_by_name(registry, f"music{name}") for name in names}

    unsafe = "option(min_support,1)."
    assert compute_relations("cd", unsafe)["SimilarTitle"] != compute_relations("dc", unsafe)["SimilarTitle"]
    relations = compute_relations("cd", "")
    assert all(relations.values())
    assert relations == compute_relations("dc", "")


def test_each_period_holds_ratings_of_two_users():
    histories = {user: [(f"s{number}", True) for number in range(30)] for user in USERS[:5]}
    registry = build_registry("\n".join([DECLARATIONS, *format_ratings("Music", histories), "likeMovie(u1,f1)."]))
    user_periods = get_rows_by_name(registry, "ratedMusicIn")
    periods = get_rows_by_name(registry, "periodStart")
    assert len(periods) > 1
    assert all(sum(period == key for _, key in user_periods) >= 2 for (period,) in periods)


def test_an_item_with_one_rater_is_reached_through_its_attributes_only():
    generator = random.Random(4)
    lines = ["base(likeMusic(user,music)). base(musicArtist(music,artist)). learn(likeMusic/2)."]
    lines += [f"musicArtist(s{number},a{number // 5})." for number in range(100)]
    for user in range(200):
        lines += [f"likeMusic(u{user},s{5 * (user % 20) + offset})." for offset in generator.sample(range(5), 3)]
    lines += ["likeMusic(ann,x). likeMusic(ann,y). likeMusic(ann,z). musicArtist(x,b). musicArtist(z,a3)."]
    model = lr.learn(lr.KnowledgeBase.parse("\n".join(lines)))
    assert "z" in [item.item_id for item in model.recommend(history=["s15"], n=5)]
    probabilities = {item.item_id: item.probability for item in model.recommend(history=["x"], n=200)}
    assert probabilities["y"] == probabilities["z"] == min(probabilities.values())


def generate_friends_program(modes):
    """Users form groups of five friends with a common taste. Ann's only friend is Bob."""
    generator = random.Random(5)
    lines = ["base(likeMusic(user,music)). base(friend(user,user)). base(userCity(user,city)). learn(likeMusic/2)."]
    for user in range(100):
        group = user // 5
        lines += [f"friend(u{user},u{other})." for other in range(5 * group, 5 * group + 5) if other != user]
        lines += [f"likeMusic(u{user},s{6 * group + offset})." for offset in generator.sample(range(6), 4)]
        lines += [f"userCity(u{user},c{group})."]
    lines += ["friend(ann,bob). likeMusic(ann,s0). likeMusic(bob,secret). userCity(ann,oslo). userCity(bob,oslo)."]
    return lr.KnowledgeBase.parse("\n".join([*lines, "musicTitle(unrated,'Unrated').", modes]))


FRIEND_MODES = "mode(friend(+,-)). mode(likeMusic(+,+))."


@pytest.mark.parametrize(
    ("modes", "relation"),
    [
        (FRIEND_MODES, "friendToMusic"),
        ("shape(like(U,I), [friend(U,V), liked(V,I)]).", "friendToMusic"),
        ("mode(userCity(+,-)). mode(userCity(-,+)). mode(likeMusic(+,+)).", "userCityToMusic"),
        ("base(pick(user,music)). mode(pick(+,+)). pick(U,I) :- friend(U,V), likeMusic(V,I).", None),
        ("mode(friend(+,-)). mode(likeMusic(+,c)).", None),
    ],
)
def test_the_likes_of_a_single_contact_do_not_reach_a_list(modes, relation):
    model = lr.learn(generate_friends_program(modes))
    assert model.explain("ann", "secret").probability == model.explain("ann", "unrated").probability
    predicates = {literal.name for rule in model.rules for literal in rule.body}
    assert relation is None or relation in predicates


def test_min_support_1_reads_single_contacts_until_a_recount_with_the_default():
    model = lr.learn(generate_friends_program(FRIEND_MODES), min_support=1)
    assert model.recommend("ann")[0].item_id == "secret"
    # A model of format 1 has rules and counts of support 1, and no option.
    del model.kb.settings.options["min_support"]
    model.registry.min_support = 2
    refreshed = model.refreshed()
    assert refreshed.explain("ann", "secret").probability == refreshed.explain("ann", "unrated").probability


def test_a_reason_names_contacts_without_naming_one():
    model = lr.learn(generate_friends_program(FRIEND_MODES))
    assert model.recommend("u1")[0].reasons[0].text == "Some people among your contacts liked this."


@pytest.mark.parametrize(("options", "expected"), [("", []), ("option(min_support,1).", ["someone rated"])])
def test_no_sentence_credits_one_customers_purchases_to_other_people(tmp_path, options, expected):
    (tmp_path / "shop.pl").write_text(
        f"base(likeMusic(user,music)). learn(likeMusic/2). option(repeats,on). {options}"
        "likeMusic(ann,aaa). likeMusic(ann,bbb). likeMusic(ann,ccc)."
        "0.5::likeMusic(U,I) :- likedMusic(U,J), musicTogether(J,I,_,_,_,_,_).".replace(").", "). ")
    )
    texts = [reason.text for item in lr.load(tmp_path / "shop.pl").recommend("ann", n=1) for reason in item.reasons]
    assert len(texts) == len(expected)
    assert all(phrase in text and "people" not in text for phrase, text in zip(expected, texts, strict=True))
