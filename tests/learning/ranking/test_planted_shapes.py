"""Each shape of the multi-domain paper's equations, planted in noisy generated ratings and recovered."""

import random

import pytest

import logicrec as lr

USERS, ITEMS = 1500, 40
DOMAINS = ("Music", "Movie", "Book")
SETTINGS = """
base(likeMusic(user,music)). base(likeMovie(user,movie)). base(likeBook(user,book)).
base(musicGenre(music,genre)). base(movieGenre(movie,genre)). base(bookGenre(book,genre)).
base(musicArtist(artist,music)). base(userJob(user,job)). base(userMood(user,mood)).
learn(likeMusic/2).
"""


def format_item_id(domain, number):
    return f"{domain.lower()}{number}"


def get_genre(name):
    return int(name.lstrip("abcdefghijklmnopqrstuvwxyz")) % 8


class GeneratedUser:
    def __init__(self, rng):
        self.rng = rng
        self.job, self.mood = f"job{rng.randrange(5)}", rng.choice(["good", "bad", "calm"])
        noise = {name: rng.sample(range(ITEMS), rng.randint(1, 6)) for name in DOMAINS}
        self.ratings = {name: {format_item_id(name, n): 1.0 for n in numbers} for name, numbers in noise.items()}

    def likes_genre(self, domain, number):
        return any(get_genre(name) == number for name in self.ratings[domain])

    def rate(self, name, probability=0.8, rating=1.0):
        if self.rng.random() < probability:
            self.ratings["Music"].pop(name, None)
            self.ratings["Music"][name] = rating

    def rate_genre(self, number, **options):
        self.rate(format_item_id("Music", number + 8 * self.rng.randrange(ITEMS // 8)), **options)


def generate_program(plant, extra="", users=USERS):
    rng, lines = random.Random(1), [SETTINGS, extra]
    for name in DOMAINS:
        lines += [f"{name.lower()}Genre({format_item_id(name, n)},{name.lower()}_g{n % 8})." for n in range(ITEMS)]
    lines += [f"musicArtist(artist{n // 4},music{n})." for n in range(ITEMS)]
    for user in range(users):
        person = GeneratedUser(rng)
        plant(person)
        lines += [f"userJob(u{user},{person.job}).", f"userMood(u{user},{person.mood})."]
        for name, ratings in person.ratings.items():
            lines += [f"{rating}::like{name}(u{user},{item_id})." for item_id, rating in ratings.items()]
    return "\n".join(lines)


def learn_planted(plant, extra="", users=USERS):
    return lr.learn(lr.KnowledgeBase.parse(generate_program(plant, extra, users)))


def has_rule(model, *parts, veto=False):
    texts = [str(rule) for rule in model.rules if rule.head.negated == veto]
    return any(all(part in text for part in parts) for text in texts)


def plant_item_to_artist(person):
    if "book3" in person.ratings["Book"]:
        person.rate(f"music{8 + person.rng.randrange(4)}")


def plant_two_other_domains(person):
    if person.likes_genre("Movie", 1) and person.likes_genre("Book", 2):
        person.rate("music5")


def plant_genre_to_genre(person):
    if person.likes_genre("Movie", 4):
        person.rate_genre(6)


def plant_item_to_item(person):
    if "movie7" in person.ratings["Movie"]:
        person.rate("music9")


def plant_user_attribute(person):
    if person.job == "job2":
        person.rate_genre(3)


def plant_item_in_context(person):
    person.rate("music1", probability=0.3)
    person.rate(f"music{person.rng.randrange(3, ITEMS)}", probability=1)
    if "music1" in person.ratings["Music"] and person.mood == "calm":
        person.rate("music2", probability=0.9)


def plant_recency(person):
    person.rate("music11", probability=0.3)
    if list(person.ratings["Music"])[-1] == "music11":
        person.rate("music30")
    else:
        person.ratings["Music"] = {"music11": 1.0, **person.ratings["Music"]}


@pytest.mark.parametrize(
    ("plant", "parts"),
    [
        (plant_item_to_artist, ["likedBook(U,book3)", "musicArtist(artist2,I)"]),
        (plant_two_other_domains, ["likeMusic(U,music5)", "movieGenre(Movie,movie_g1)", "bookGenre(Book,book_g2)"]),
        (plant_genre_to_genre, ["likedMovie(U,Movie), movieGenre(Movie,movie_g4)", "musicGenre(I,music_g6)"]),
        (plant_item_to_item, ["likeMusic(U,music9) :- likedMovie(U,movie7)"]),
        (plant_user_attribute, ["userJob(U,job2)", "musicGenre(I,music_g3)"]),
        (plant_item_in_context, ["likeMusic(U,music2)", "likedMusic(U,music1)", "userMood(U,calm)"]),
        (plant_recency, ["likeMusic(U,music30) :- lastLikedMusic(U,music11)"]),
    ],
)
@pytest.mark.slow
def test_a_planted_rule_with_constants_is_recovered(plant, parts):
    model = learn_planted(plant)
    assert has_rule(model, *parts), model.text
    users = set(model.catalog.users.texts)
    assert not any(arg in users for rule in model.rules for goal in (rule.head, *rule.body) for arg in goal.args)


def test_a_chain_through_like_minded_users_is_recovered():
    def plant_pattern(person):
        # Forty weak regularities, and none of them within the constants that these modes allow.
        person.rate(f"music{(int(next(iter(person.ratings['Movie']))[5:]) * 7) % ITEMS}")

    model = learn_planted(plant_pattern, "mode(likeMovie(+,-)). mode(likeMovie(-,+)). mode(likeMusic(+,+)).")
    assert has_rule(model, "likedMovie(U,Movie,", "movieToMusic(Movie,I,")
    assert model.recommend(history={"movie": ["movie3"]})[0].item_id == "music21"


def test_a_veto_is_learned_from_dislikes_and_explains_why_not():
    def plant_pattern(person):
        person.rate_genre(3)
        if person.rng.random() < 0.3:
            person.ratings["Movie"]["movie7"] = 0.2
            person.ratings["Music"].update({name: 0.2 for name in person.ratings["Music"] if get_genre(name) == 3})

    model = learn_planted(plant_pattern)
    assert has_rule(model, "dislikedMovie(U,movie7)", "musicGenre(I,music_g3)", veto=True), model.text
    happy, sad = (
        model.explain(None, "music11", history={"music": ["music7"], "movie": [("movie7", rating)]})
        for rating in (1.0, 0.2)
    )
    assert happy.rank <= 5
    assert sad.probability < happy.probability / 5
    assert "movie7" in sad.vetoes[0].text


def test_modes_without_a_grammar_are_the_entire_search_space():
    def plant_pattern(person):
        plant_genre_to_genre(person)
        plant_user_attribute(person)

    model = learn_planted(plant_pattern, "mode(likeMovie(+,-)). mode(movieGenre(+,c)). mode(musicGenre(+,c)).")
    assert has_rule(model, "movieGenre(Movie,movie_g4)", "musicGenre(I,music_g6)")
    read = {goal.name for rule in model.rules for goal in rule.body}
    assert read <= {"likedMovie", "movieGenre", "musicGenre", "musicItem", "knowsMusic", "newToMusic"}


@pytest.mark.slow
def test_custom_modes_and_background_rules_extend_a_grammar():
    def plant_pattern(person):
        if person.job in ("job1", "job3"):
            person.rate("music4", probability=0.5)

    extra = """grammar(default). base(creative(user)). mode(creative(+)).
               creative(U) :- userJob(U,job1). creative(U) :- userJob(U,job3)."""
    model = learn_planted(plant_pattern, extra)
    assert has_rule(model, "likeMusic(U,music4) :- creative(U)"), model.text
    top_item = model.recommend(history=["music7"], context={"job": "job3"})[0]
    assert top_item.item_id == "music4"
    assert any("creative(someone_new)" in reason.facts for reason in top_item.reasons)


def test_a_fact_of_three_arguments_is_a_condition():
    users, visits = iter(range(USERS)), []

    def plant_pattern(person):
        city, season = person.rng.randrange(3), person.rng.randrange(2)
        visits.append(f"visit(u{next(users)},city{city},season{season}).")
        if (city, season) == (1, 0):
            person.rate("music4")

    facts = generate_program(plant_pattern, "base(visit(user,city,season)). mode(visit(+,c,c)).")
    model = lr.learn(lr.KnowledgeBase.parse("\n".join([facts, *visits])))
    assert has_rule(model, "likeMusic(U,music4) :- visit(U,city1,season0)"), model.text


def test_a_dozen_users_are_enough_for_a_rule_without_exceptions():
    lines = [SETTINGS, "mode(likeMovie(+,-)). mode(movieGenre(+,c)). mode(musicGenre(+,c))."]
    lines += [f"movieGenre(movie{n},{['western', 'noir'][n % 2]})." for n in range(4)]
    lines += [f"musicGenre(music{n},{['country', 'jazz'][n % 2]})." for n in range(6)]
    for user in range(12):
        lines += [f"0.8::likeMovie(u{user},movie{user % 4})."]
        lines += [f"likeMusic(u{user},music{n})." for n in random.Random(user).sample(range(user % 2, 6, 2), 2)]
    model = lr.learn(lr.KnowledgeBase.parse("\n".join(lines)))
    for movie, genre_name in enumerate(("western", "noir")):
        recommendations = model.recommend(history={"movie": [f"movie{movie}"]}, n=3)
        assert {item.item_id for item in recommendations} == {f"music{n}" for n in range(movie, 6, 2)}
        assert genre_name in recommendations[0].reasons[0].text


def test_a_background_rule_over_the_target_cannot_see_the_held_out_likes():
    extra = "base(echo(user,music)). mode(echo(+,+)). echo(U,I) :- likeMusic(U,I)."
    assert not has_rule(learn_planted(lambda person: None, extra), "echo")


def test_noise_gives_no_rule_with_constants():
    model = learn_planted(lambda person: None)
    assert not any(
        isinstance(arg, str)
        for rule in model.rules
        for g in (rule.head, *rule.body)
        if not g.is_infix
        for arg in g.args
    )


@pytest.mark.slow
def test_a_veto_on_the_absence_of_a_mood_is_recovered():
    def plant_pattern(person):
        person.ratings["Music"].pop("music1", None)
        is_pleased = person.mood == "good" or person.rng.random() < 0.02
        person.rate("music1", probability=0.5, rating=1.0 if is_pleased else 0.2)
        person.ratings["Music"] = dict(
            person.rng.sample(list(person.ratings["Music"].items()), len(person.ratings["Music"]))
        )

    model = learn_planted(plant_pattern, users=300)
    assert has_rule(model, "likeMusic(U,music1) :- \\+userMood(U,good)", veto=True), model.text
    lists = {mood: model.recommend(history=["music7"], context={"mood": mood}) for mood in ("good", "bad")}
    assert lists["good"][0].item_id == "music1"
    assert "music1" not in [item.item_id for item in lists["bad"]]
