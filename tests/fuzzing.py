"""Seeded mutation of the input of each parser. Any result is fine, and so is an `InputError`; nothing else is.

    python -m tests.fuzzing [ROUNDS] [FIRST_SEED] [READER ...]

What a reader accepts must also survive being written and read again.
"""

import gzip
import io
import random
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import logicrec as lr
from logicrec.data import fact_parser
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.inference.engine import Engine
from logicrec.logic.formula import parse_formula
from logicrec.recommend.filters import Goal

_COMMON_TOKENS = [
    *"()[]'\"\\,.;:|%-+*/ \t\n\r\0_0é周\ufeff\u2028²٣{}#=e",
    "''",
    '""',
    "1e999",
    "9" * 25,
    "007",
    "-0",
    "\\u",
]
_PROGRAM_TOKENS = [
    *_COMMON_TOKENS,
    ":-",
    "::",
    "\\+",
    "/*",
    "*/",
    "0x",
    "0'",
    ". ",
    " is ",
    "not",
    "->",
    "X",
    "_",
    "[]",
    "=..",
    "**",
]
_TABLE_TOKENS = [
    *_COMMON_TOKENS,
    "nan",
    "inf",
    "null",
    "N/A",
    "9999-99-99",
    "0001-01-01",
    "24:00",
    "Z",
    "$",
    "<b>",
    "&#0;",
    "1e18",
]
FACTS = ["0.8::l(u1,'A, (b). c').\nl(007,-3,1.5e3).\n1::m( a , \"s t\" ,2,x,y). % it's\nl('it\\'s',7).\nl(u2,b).\n"]
PROGRAMS = [
    "0.5::f(a). f(1/2). P::q(X) :- f(X), \\+g(X,[1,b|_]), P is max(0.1,2**(-1)), X \\= 'Don''t'. g(a,b).",
    "0.3::a; 0.7::b :- c. c :- findall(X,p(X),L), (L = [] ; not(d)). 0.8::\\+c :- a. query(c). evidence(a,true).",
    "base(l(user,item)). mode(l(+,c)). learn(l/2). option(negation,off). example_mode(auto). ratings(l/2). l(a,b).",
    "grammar(default). shape(l(U,I),[l(U,J),n(J,I)]). context(m/3,u/2). :- use_module(library(lists))."
    " t(_)::p(avg<X>).",
    "n(1). n(2.5). s(Z) :- n(X), n(Y), Z is X*Y-abs(X)//2 mod 3, Z >= -1. r(X,Y) :- n(X), n(Y), X < Y."
    " r(X,Z) :- r(X,Y), r(Y,Z).",
]
GOALS = [
    "g(I,jazz), \\+sold(I), price(I,P), P*2 < 30",
    "(g(I,'Folk') ; \\+ (l(U,J), g(J,G), g(I,G))), member(I,[a,b]), forall(price(I,P), P > 1)",
]
FORMULAS = ['Pos(u,a) | (Neg(u,\'b, c\',film) & Pos("d\\"")) -> ?', "pos(007) ∨ Neg(‘x y’) and Pos(_,'Don''t') → v?."]
RATINGS = [
    'user,item,rating,date\nu1,a,5,2020-01-02\nu2,"b, c",3.5,2020-01-03 10:00:00\nu1,007,1,2021-12-31T01:02:03Z\n',
    "Report\n\nuser;item;rating;time\n1;2;4,5;1600000000\n1;3;2;1600000001000\n2;2;1;1600000002\n",
    "1::2::5::978300760\n1::3::4::978300761\n2::3::1::978300762\n",
    '{"reviewerID": "A", "asin": "B", "overall": 5.0, "unixReviewTime": 1400000000}\n'
    '{"reviewerID": "C", "asin": "B"}\n',
    "user\titem\twhen\nu\ta\t13/02/2024\nv\ta\tMar 3, 2021 4:05 PM\n",
]
_PRICED_ITEM_ROWS = "".join(f"i{n},T{n},{n * 1.5},{1950 + 3 * n},{n}%\n" for n in range(16))
ITEMS = [
    "item,title,genre,artist\na,\"A &amp; <i>B</i>\",Rock|Pop,Various Artists\nb,=1+1,\"['x', 'y']\",AC/DC\n",
    f"id,title,price,year,share\n{_PRICED_ITEM_ROWS}",
    "{'asin': 'a', 'title': 'T', 'price': 1.5, 'categories': [['A', 'B']], 'brand': 'x', 'salesRank': {'A': 1}}\n",
    '{"parent_asin": "a", "title": "T", "price": "$3.00", "categories": ["A"], "details": {"Brand": "x"}}\n',
]


def mutate_sample(rng, samples, tokens):
    data = rng.choice(samples)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, other_sample = rng.randrange(len(data) + 1), rng.choice(samples)
        copied = other_sample[(offset := rng.randrange(len(other_sample))) : offset + rng.randint(1, 20)]
        replacement = rng.choice([rng.choice(tokens), rng.choice(tokens), copied, data[:0]])
        data = data[:start] + replacement + data[start + rng.choice([0, 0, 1, 1, 3, 12]) :]
    return data


def _try_round_trip(text):
    try:
        return format_knowledge_base(lr.KnowledgeBase.parse(text))
    except lr.InputError as error:
        return error.line, error.cause


def read_facts(text):
    with patch.object(fact_parser, "_MIN_SCANNED_CHARACTERS", 1):
        scanned = _try_round_trip(text)
    assert scanned == _try_round_trip(text)
    assert not isinstance(scanned, str) or _try_round_trip(scanned) == scanned


def read_program(text):
    kb = lr.KnowledgeBase.parse(text)
    assert _try_round_trip(written := format_knowledge_base(kb)) == written
    with suppress(lr.InputError):
        kb.check_settings()
    engine = Engine(kb, budget=1)
    engine.allows_problog = False
    for rule in kb.rules:
        with suppress(lr.InputError):
            engine.answers(rule.head.predicate)


@cache
def _load_model():
    with tempfile.TemporaryDirectory() as directory:
        text = "base(l(user,item)). base(g(item,genre)). learn(l/2). l(u,a). l(v,b). g(a,jazz). g(b,'Folk')."
        Path(directory, "facts.pl").write_text(f"{text} 0.6::sold(b). price(a,3). price(b,2.5).")
        Path(directory, "rules.pl").write_text("0.1::l(U,I) :- g(I,_).")
        model = lr.load(Path(directory, "rules.pl"), Path(directory, "facts.pl"))
    model.registry.engine.allows_problog = False
    return model


def read_goal(text):
    model = _load_model()
    Goal(text, model.registry, model.get_domain()).compute_mask(model.catalog.build_queries([0]))


def read_formula(text):
    formula = parse_formula(text)
    assert parse_formula(str(formula)) == formula


def _check_import(**tables):
    with tempfile.TemporaryDirectory() as directory:
        for name, data in tables.items():
            data = data if isinstance(data, bytes) else data.encode()
            tables[name] = Path(directory, name + ".gz" * data.startswith(b"\x1f\x8b"))
            tables[name].write_bytes(data)
        with patch("os.fsync"):
            str(
                lr.import_tables(
                    **{name: {"shop": path} for name, path in tables.items()}, output=Path(directory, "kb")
                )
            )
        try:
            lr.KnowledgeBase.load(Path(directory, "kb", "settings.pl")).check_settings()
        except lr.InputError as error:
            raise AssertionError("the imported facts do not load") from error


def read_ratings(data):
    _check_import(ratings=data)


def read_items(data):
    _check_import(ratings="user,item\nu,a\nu,i1\n", items=data)


@cache
def _build_binary_tables():
    frame, parquet, workbook = pd.read_csv(io.StringIO(RATINGS[0])), io.BytesIO(), io.BytesIO()
    frame.to_parquet(parquet, compression=None)
    frame.to_excel(workbook, index=False)
    encoded = [RATINGS[0].replace("u1", "é").encode(name) for name in ("utf-16", "cp1252")]
    return [parquet.getvalue(), workbook.getvalue(), gzip.compress(RATINGS[0].encode(), mtime=0), *encoded]


READERS = {
    "facts": (read_facts, lambda: FACTS, _PROGRAM_TOKENS),
    "programs": (read_program, lambda: PROGRAMS, _PROGRAM_TOKENS),
    "goals": (read_goal, lambda: GOALS, _PROGRAM_TOKENS),
    "formulas": (read_formula, lambda: FORMULAS, [*_COMMON_TOKENS, "&", "∨", "‘", "“", "?", "Pos("]),
    "ratings": (read_ratings, lambda: RATINGS, _TABLE_TOKENS),
    "items": (read_items, lambda: ITEMS, _TABLE_TOKENS),
    "bytes": (read_ratings, _build_binary_tables, [bytes([value]) for value in (0, 1, 10, 127, 128, 129, 216, 255)]),
}


def find_failures(name, seeds):
    """Return the shortest failing input, with its traceback, for each source line at which the reader `name` raises."""
    (read, samples, tokens), failures = READERS[name], {}
    for seed in seeds:
        data = mutate_sample(random.Random(seed), samples(), tokens)
        try:
            with warnings.catch_warnings(), suppress(lr.InputError):
                warnings.simplefilter("ignore", lr.LogicrecWarning)
                warnings.simplefilter("error", RuntimeWarning)
                read(data)
        except Exception as error:
            frame = str(traceback.extract_tb(error.__traceback__)[-1])
            if frame not in failures or len(data) < len(failures[frame][0]):
                failures[frame] = data, f"seed {seed}\n{traceback.format_exc(-3)}"
    return list(failures.values())


if __name__ == "__main__":
    rounds, first = map(int, [*sys.argv[1:3], *("2000", "0")[len(sys.argv[1:3]) :]])
    count = 0
    for name in sys.argv[3:] or READERS:
        for data, trace in find_failures(name, range(first, first + rounds)):
            count += 1
            print(f"--- {name}: {data[:300]!r}, {trace}", flush=True)
    sys.exit(f"{count} failure(s)" if count else 0)
