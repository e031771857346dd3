"""Each derived relation, recomputed from the ratings by its definition in docs/relations.md."""

import random
from collections import Counter, defaultdict
from itertools import permutations, product
from math import exp, log1p, sqrt

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.sparse import random_array

import logicrec as lr
from logicrec.data.catalog_builder import build_catalog
from logicrec.inference.engine import Engine
from logicrec.logic.terms import Predicate
from logicrec.relations.math import affinity
from logicrec.relations.math.sparse_products import TopKFilter, multiply_top_k
from logicrec.relations.registry import RelationRegistry

RNG = random.Random(3)
USERS, SONGS, FILMS = [f"u{n}" for n in range(120)], [f"s{n}" for n in range(16)], [f"f{n}" for n in range(8)]


def generate_histories(items, max_length):
    times = iter(RNG.sample(range(10**9, 10**9 + 10**8), 2000))
    samples = {user: RNG.sample(items, RNG.randint(0, max_length)) for user in USERS}
    return {
        u: sorted((next(times), i, RNG.choice([0.0, 0.4, 0.8, 1.0])) for i in sample) for u, sample in samples.items()
    }


MUSIC, MOVIES = generate_histories(SONGS, 9), generate_histories(FILMS, 4)
TAGS = {song: set(RNG.sample("abcde", 2)) for song in SONGS}
TITLE_WORDS = {song: set(RNG.sample(["red", "sky", "old", "sea", "fox"], 2)) for song in SONGS}
FILM_WORDS = {
    film: {["red", "sea", "owl"][number % 3], ["sky", "fox"][number % 2]} for number, film in enumerate(FILMS)
}
STARS = {film: RNG.choice(["sky", "fox", "zed", "unknown"]) for film in FILMS}
JOBS = {user: RNG.choice(["cook", "clerk"]) for user in USERS}
MOODS = {(user, song): RNG.choice(["up", "down"]) for user in USERS for _, song, _ in MUSIC[user]}
LIKES = {user: [song for _, song, rating in history if rating >= 0.8] for user, history in MUSIC.items()}
RATERS = Counter(song for history in MUSIC.values() for _, song, _ in history)


def build_registry(extra="option(min_support,1)."):
    lines = ["base(likeMusic(user,music)). base(likeMovie(user,movie)). learn(likeMusic/2).", extra]
    lines += ["base(musicTag(music,tag)). base(movieStar(movie,star)). base(userJob(user,job)). base(hot(music))."]
    lines += ["base(likeMusicMood(user,music,mood)). base(userMood(user,mood)). context(likeMusicMood/3,userMood/2)."]
    for name, histories in (("Music", MUSIC), ("Movie", MOVIES)):
        lines += [f"{r}::like{name}({u},{i}). like{name}Time({u},{i},{t})." for u in USERS for t, i, r in histories[u]]
    lines += [f"musicTag({song},{tag})." for song in SONGS for tag in sorted(TAGS[song])]
    lines += [f"musicTitle({song},'{' '.join(sorted(TITLE_WORDS[song])).title()}')." for song in SONGS]
    lines += [f"movieTitle({film},'{' '.join(sorted(FILM_WORDS[film]))}')." for film in FILMS]
    lines += [f"movieStar({film},{star})." for film, star in STARS.items()]
    lines += [f"userJob({user},{job})." for user, job in JOBS.items()]
    lines += [f"likeMusicMood({user},{song},{mood})." for (user, song), mood in MOODS.items()]
    kb = lr.KnowledgeBase.parse("\n".join([*lines, "0.5::hot(s1). 0.4::hot(S) :- musicTag(S,a)."]))
    return RelationRegistry(Engine(kb), build_catalog(kb))


@pytest.fixture(scope="module")
def registry():
    return build_registry()


def get_rows(registry, name, key_count=2, column=0):
    """Return measure `column` of the relation `name` by its key arguments, or `True` if it has no measures."""
    columns = registry.relations[Predicate.parse(name)].columns
    key_tuples = zip(
        *(registry.catalog.symbols.to_texts(values_column) for values_column in columns[:key_count]), strict=True
    )
    values = columns[key_count + column].tolist() if len(columns) > key_count else [True] * len(columns[0])
    return dict(zip(key_tuples, values, strict=True))


def assert_links(actual, expected, rel=2**-8):
    assert actual
    assert actual == pytest.approx({key: value for key, value in expected.items() if value >= 2**-7}, rel=rel)


def count_neighbors(before, after, user_weight=lambda length: 1):
    counts = defaultdict(float)
    for history in MUSIC.values():
        for (index, (_, first, _)), (other_index, (_, second, rating)) in permutations(enumerate(history), 2):
            closeness = after(other_index - index) if other_index > index else before(index - other_index)
            counts[first, second] += user_weight(len(history)) * (1 if rating >= 0.8 else 0.5) * closeness
    return counts


def compute_steps():
    near = count_neighbors(lambda gap: gap**-0.8 / 2, lambda gap: gap**-0.8)
    return {(j, i): near[j, i] / (5 + sum(near[j, k] for k in SONGS)) for j, i in product(SONGS, SONGS)}


def compute_unit_vectors(values):
    sizes = Counter(value for entries in values.values() for value in entries)
    weights = {
        song: {value: log1p(len(SONGS) / (1 + sizes[value])) for value in entries} for song, entries in values.items()
    }
    return {
        song: {v: w / sqrt(sum(x * x for x in entries.values())) for v, w in entries.items()}
        for song, entries in weights.items()
    }


def compute_cosines(values):
    unit = compute_unit_vectors(values)
    return {(j, i): sum(w * unit[i].get(v, 0) for v, w in unit[j].items()) for j, i in permutations(SONGS, 2)}


def compute_content_cosines():
    return {pair: (value + compute_cosines(TITLE_WORDS)[pair]) / 2 for pair, value in compute_cosines(TAGS).items()}


def test_history_relations_match_the_ratings(registry):
    rated = {
        (u, i): (r, len(history) - index, history[-1][0] - t)
        for u, history in MUSIC.items()
        for index, (t, i, r) in enumerate(history)
    }
    assert get_rows(registry, "ratedMusic/5") == {pair: max(rating, 0.1) for pair, (rating, _, _) in rated.items()}
    assert get_rows(registry, "ratedMusic/5", column=1) == {
        pair: recency_rank for pair, (_, recency_rank, _) in rated.items()
    }
    days = {pair: 1 + seconds / 86400 for pair, (_, _, seconds) in rated.items()}
    assert get_rows(registry, "ratedMusic/5", column=2) == pytest.approx(days, abs=0.051)
    liked = {(user, song) for user, history in LIKES.items() for song in history}
    assert get_rows(registry, "ratedMusic/2").keys() == rated.keys()
    assert get_rows(registry, "likedMusic/2").keys() == get_rows(registry, "likedMusic/5").keys() == liked
    assert (
        get_rows(registry, "dislikedMusic/2").keys()
        == get_rows(registry, "dislikedMusic/5").keys()
        == rated.keys() - liked
    )
    assert get_rows(registry, "lastLikedMusic/2").keys() == {
        (user, history[-1]) for user, history in LIKES.items() if history
    }
    assert get_rows(registry, "musicHistory/2", 1) == {
        (user,): len(history) for user, history in MUSIC.items() if history
    }
    assert get_rows(registry, "knowsMusic/1", 1).keys() == {(user,) for user, history in MUSIC.items() if history}
    assert get_rows(registry, "newToMusic/1", 1).keys() == {(user,) for user, history in MUSIC.items() if not history}
    assert not get_rows(registry, "stranger/1", 1), "everyone has a job"


def test_popularity_measures_match_their_formulas(registry):
    times = [t for history in MUSIC.values() for t, _, rating in history if rating >= 0.8]
    fans, latest, trend = ({(song,): start for song in SONGS} for start in (1, 0.5, 0.1))
    for user, history in MUSIC.items():
        for time, song, _ in (row for row in history if row[2] >= 0.8):
            fans[song,] += 1
            latest[song,] += 0.5 ** LIKES[user][::-1].index(song)
            trend[song,] += exp(-5 * sum(other > time for other in times) / len(times))
    assert get_rows(registry, "musicItem/1", 1).keys() == fans.keys()
    for column, expected in enumerate((fans, latest, trend)):
        assert get_rows(registry, "musicPopularity/4", 1, column) == pytest.approx(expected, abs=5.1e-4)


def test_neighbor_counts_match_their_formulas(registry):
    close, far, never = (lambda gap: gap**-0.8), (lambda gap: gap**-0.3), (lambda gap: 0)
    assert_links(get_rows(registry, "musicNext/7"), count_neighbors(never, close))
    assert_links(get_rows(registry, "musicBefore/7"), count_neighbors(close, never))
    assert_links(get_rows(registry, "musicTogether/7"), count_neighbors(far, far, lambda length: length**-0.5))
    assert all(
        raters == RATERS[first] + 1 for (first, _), raters in get_rows(registry, "musicNext/7", column=1).items()
    )
    step = compute_steps()
    walks = {(j, i): 100 * sum(step[j, k] * step[k, i] for k in SONGS) for j, i in permutations(SONGS, 2)}
    assert_links(get_rows(registry, "musicTwoSteps/7"), walks)


def test_content_similarities_match_their_formulas(registry):
    assert_links(get_rows(registry, "musicSimilarTag/7"), compute_cosines(TAGS))
    assert_links(get_rows(registry, "musicSimilarTitle/7"), compute_cosines(TITLE_WORDS))
    similarities, step = defaultdict(float, compute_content_cosines()), compute_steps()
    for pair, value in get_rows(registry, "musicNext/7", column=3).items():
        assert value == pytest.approx(exp(similarities[pair]), abs=1 / 127)
    share = {
        (k, i): similarities[k, i] ** 2 / (0.001 + sum(similarities[k, o] ** 2 for o in SONGS))
        for k, i in product(SONGS, SONGS)
    }
    walks = {(j, i): 100 * sum(step[j, k] * share[k, i] for k in SONGS) for j, i in permutations(SONGS, 2)}
    assert_links(get_rows(registry, "musicStepThenSimilar/7"), walks)
    walks = {(j, i): 100 * sum(share[j, k] * step[k, i] for k in SONGS) for j, i in permutations(SONGS, 2)}
    assert_links(get_rows(registry, "musicSimilarThenStep/7"), walks)
    assert_links(get_rows(registry, "musicResembles/7"), compute_content_cosines())


def test_title_matches_are_weighted_cosines(registry):
    words = TITLE_WORDS | {film: FILM_WORDS[film] | ({star} - {"unknown"}) for film, star in STARS.items()}
    sizes = Counter(word for item_words in words.values() for word in item_words)
    weight = {word: log1p(len(words) / (1 + size)) ** 2 for word, size in sizes.items()}
    length = {item: sqrt(sum(map(weight.get, item_words))) for item, item_words in words.items()}
    cosine = {(f, s): sum(map(weight.get, words[f] & words[s])) / length[f] / length[s] for f in FILMS for s in SONGS}
    assert_links(get_rows(registry, "movieNamesakeInMusic/3"), {pair: c for pair, c in cosine.items() if c >= 0.25})


def test_attribute_index_excludes_placeholders(registry):
    sizes = Counter(STARS.values())
    assert sizes["unknown"]
    assert get_rows(registry, "movieWithStar/3") == {(s, film): sizes[s] for film, s in STARS.items() if s != "unknown"}


def test_regression_weights_match_least_squares(registry):
    def fit_weights(inputs, output, penalty, excluded_index=None):
        """Ridge regression is least squares with more rows. Inputs of positive weight are fitted again."""
        rows = np.vstack([inputs, sqrt(penalty) * np.eye(inputs.shape[1])])
        targets, fitted = np.append(output, np.zeros(inputs.shape[1])), np.zeros(inputs.shape[1])
        positive_inputs = [
            index for index in np.flatnonzero(np.linalg.lstsq(rows, targets)[0] > 0) if index != excluded_index
        ]
        fitted[positive_inputs] = nnls(rows[:, positive_inputs], targets)[0]
        return fitted

    rated = np.array([[any(song == i for _, i, _ in history) for song in SONGS] for history in MUSIC.values()], float)
    penalty, expected = 40 * sqrt(rated.sum() / len(SONGS)), {}
    for index, song in enumerate(SONGS):
        item_weights = fit_weights(np.delete(rated, index, 1), rated[:, index], penalty)
        expected |= {
            (other, song): 100 * weight
            for other, weight in zip(SONGS[:index] + SONGS[index + 1 :], item_weights, strict=True)
        }
    assert_links(get_rows(registry, "musicPredicts/7"), expected, rel=0.005)
    events = [(history[:index], history[index]) for history in MUSIC.values() for index in range(len(history))]
    inputs = np.array(
        [[sum(0.8**n * (row[1] == s) for n, row in enumerate(past[::-1])) for s in SONGS] for past, _ in events]
    )
    outputs = np.array(
        [[(song == s) * (1 if rating >= 0.8 else 0.5) for s in SONGS] for _, (_, song, rating) in events]
    )
    fitted = 100 * np.array([fit_weights(inputs, outputs[:, index], penalty, index) for index in range(len(SONGS))]).T
    expected = {(SONGS[j], SONGS[i]): fitted[j, i] for j, i in permutations(range(len(SONGS)), 2)}
    assert_links(get_rows(registry, "musicPredictsNext/7"), expected, rel=0.005)


def test_group_counts_sum_member_likes(registry):
    def check_relation(name, members):
        counts = defaultdict(float)
        for (group, user), weight in members.items():
            for song in LIKES[user]:
                counts[group, song] += weight / sqrt(len(LIKES[user]) + 1)
        assert_links(get_rows(registry, name), counts)
        sizes = Counter(group for group, _ in members)
        assert all(size == sizes[group] for (group, _), size in get_rows(registry, name, column=1).items())

    audiences = {(film, user): 1 / sqrt(len(history) + 1) for user, history in MOVIES.items() for _, film, _ in history}
    check_relation("movieToMusic/5", audiences)
    by_star = defaultdict(float)
    for (film, user), weight in audiences.items():
        by_star[STARS[film], user] += weight
    check_relation("movieStarToMusic/5", {key: sqrt(weight) for key, weight in by_star.items() if key[0] != "unknown"})
    check_relation("userJobToMusic/4", {(job, user): 1 for user, job in JOBS.items()})
    assert_links(get_rows(registry, "userMoodToMusic/4"), Counter((MOODS[u, s], s) for u in USERS for s in LIKES[u]))


def test_period_relations_match_their_formulas(registry):
    times = sorted(t for table in (MUSIC, MOVIES) for history in table.values() for t, _, _ in history)
    starts = [times[int((len(times) - 1) * n / 40)] for n in range(40)]
    assert get_rows(registry, "periodStart/2", 1) == {(f"period{n}",): start for n, start in enumerate(starts, 1)}

    def find_period(time):
        return sum(start <= time for start in starts)

    assert get_rows(registry, "lastRatedMovieIn/2").keys() == {
        (u, f"period{find_period(o[-1][0])}") for u, o in MOVIES.items() if o
    }
    active = Counter((u, f"period{find_period(time)}") for u, history in MOVIES.items() for time, _, _ in history)
    assert get_rows(registry, "ratedMovieIn/3") == active
    counts = defaultdict(float)
    for (time, song, rating), n in product([row for history in MUSIC.values() for row in history], range(1, 41)):
        counts[f"period{n}", song] += (rating >= 0.8) * 0.6 ** abs(find_period(time) - n)
    assert_links(get_rows(registry, "musicPopularIn/3"), counts)
    counts = defaultdict(float)
    for time, song, rating in (row for history in MUSIC.values() for row in history):
        for number in range(1, find_period(time) + 1):
            counts[f"period{number}", song] += (rating >= 0.8) * 0.5 ** (find_period(time) - number)
    assert_links(get_rows(registry, "musicPopularSince/3"), counts)


def test_era_is_the_cosine_of_period_histograms(registry):
    times = sorted(t for history in MUSIC.values() for t, _, _ in history)
    starts = [times[int((len(times) - 1) * n / 40)] for n in range(40)]
    histograms = {song: np.full(40, 0.01) for song in SONGS}
    for time, song, _ in (row for history in MUSIC.values() for row in history):
        histograms[song] += 0.6 ** abs(np.arange(1, 41) - sum(start <= time for start in starts))
    unit = {song: history / np.linalg.norm(history) for song, history in histograms.items()}
    actual = get_rows(registry, "musicNext/7", column=4)
    assert actual == pytest.approx({(j, i): exp(unit[j] @ unit[i]) for j, i in actual}, abs=1 / 127)


def test_affinity_is_the_cosine_in_the_leading_singular_directions(monkeypatch):
    monkeypatch.setattr(affinity, "DIMENSIONS", 3)
    monkeypatch.setattr(affinity, "ITERATIONS", 300)

    def normalize_degrees(rows):
        rows = np.array(rows, float)
        return rows / np.sqrt(np.outer(1 + rows.sum(1), 1 + rows.sum(0)))

    items = SONGS + FILMS
    rated = normalize_degrees([[any(i == row[1] for row in MUSIC[u] + MOVIES[u]) for i in items] for u in USERS])
    described = normalize_degrees(
        [[v in TAGS.get(i, {STARS.get(i)}) for i in items] for v in [*"abcde", "sky", "fox", "zed"]]
    )
    _, singular_values, basis = np.linalg.svd(np.vstack([rated, described]))
    embeddings = basis[:3].T * singular_values[:3] ** 2
    unit = dict(zip(items, embeddings / np.linalg.norm(embeddings, axis=1)[:, None], strict=True))
    for star in set(STARS.values()) - {"unknown"}:
        weights = {
            f: sqrt(0.1 + sum(f == row[1] for history in MOVIES.values() for row in history))
            for f in FILMS
            if STARS[f] == star
        }
        mean = sum(weight * unit[film] for film, weight in weights.items())
        unit[star] = mean / np.linalg.norm(mean)
    registry = build_registry()
    for name in ("musicNext/7", "movieToMusic/5", "movieStarToMusic/5"):
        actual = get_rows(registry, name, column=2)
        assert actual == pytest.approx({(j, i): exp(unit[j] @ unit[i]) for j, i in actual}, abs=0.01)


def test_probability_relation_holds_answer_probabilities(registry):
    expected = {
        (s,): 1 - (1 - 0.5 * (s == "s1")) * (1 - 0.4 * ("a" in TAGS[s])) for s in SONGS if s == "s1" or "a" in TAGS[s]
    }
    assert get_rows(registry, "hotChance/2", 1) == pytest.approx(expected)


def test_min_support_excludes_links_with_fewer_users():
    registry = build_registry("option(min_support,7).")
    users = Counter((j[1], i[1]) for h in MUSIC.values() for index, j in enumerate(h) for i in h[index + 1 :])
    assert (
        get_rows(registry, "musicNext/7").keys()
        == {pair for pair, count in users.items() if count >= 7}
        != users.keys()
    )
    users = Counter((film, song) for user in USERS for _, film, _ in MOVIES[user] for song in LIKES[user])
    assert (
        get_rows(registry, "movieToMusic/5").keys()
        == {pair for pair, count in users.items() if count >= 7}
        != users.keys()
    )


@pytest.mark.parametrize("most", [1, 3, 7, 50])
def test_top_k_product_breaks_ties_by_column_index(most):
    left, right = (random_array((30, 30), density=0.3, format="csr", rng=seed).sign() for seed in (1, 2))
    expected = (left @ right).toarray()
    for row in expected:
        row[np.argsort(-row, kind="stable")[most:]] = 0
    assert np.array_equal(multiply_top_k(left, right, TopKFilter(most, np.ones(30))).toarray(), expected)
