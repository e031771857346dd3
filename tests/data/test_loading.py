"""Programs load with ProbLog's semantics, and errors name their file and line."""

import gzip
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
from problog import get_evaluatable
from problog.program import PrologString

from logicrec import KnowledgeBase
from logicrec.common.errors import InputError, LimitError, LogicrecWarning
from logicrec.data import fact_parser, loader
from logicrec.data.problog_writer import format_fact_lines, format_knowledge_base
from logicrec.logic import sandbox
from logicrec.logic.parsing import format_problog_term
from logicrec.logic.terms import Predicate
from logicrec.storage import text_reader


def read_fact_rows(kb):
    return {
        predicate: list(zip(relation.weights.tolist(), *map(kb.symbols.to_constants, relation.columns), strict=True))
        for predicate, relation in kb.relations.items()
    }


def query_problog(program, trust=False):
    engine = sandbox.create_problog_engine(trust)
    formula = engine.ground_all(engine.prepare(PrologString(program)))
    return {format_problog_term(k): v for k, v in get_evaluatable().create_from(formula).evaluate().items()}


def generate_facts(rng, count, is_plain):
    constants = ["a", "u17", "12", "-3", "0", "1.50", "2e3", "'a'", "'A, (b). c'", "'it\\'s'", "'é%'", '"s t"', "'7'"]
    constants += [f"'{'long ' * 14}{i}'" for i in range(2)]
    gaps, ends = ["", "", "", " "], ["\n", "\n", " ", "\n\n", " % note\n"]
    if not is_plain:
        constants += ["sci-fi", "f(a,[1,2])", ".5", "0x1f", '"a, b"']
        gaps += ["\n", " /* ) */ "]
        ends += [" % it's p(a).\n", "/* q(b).\n*/", "\nr(X) :- p(X), X =.. [a].\n"]
    for _ in range(count):
        label = rng.choice(["", "", "0.5::", "1.0::", "0::", "1e-3 :: ", f"{rng.random():.6f}::"])
        arity = rng.randint(is_plain, 6)
        args = ",".join(rng.choice(gaps) + rng.choice(constants) + rng.choice(gaps) for _ in range(arity))
        yield f"{label}{rng.choice(['p', 'likes', 'q_1'])}{f'({args})' if args else ''}.{rng.choice(ends)}"


@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
@pytest.mark.parametrize("seed", range(12))
def test_bulk_parser_agrees_with_problog_parser(seed, monkeypatch):
    rng, is_plain = random.Random(seed), seed % 2 == 0
    monkeypatch.setattr(loader, "_FIRST_CHUNK_CHARACTERS", rng.randint(1, 50))
    monkeypatch.setattr(loader, "_CHUNK_CHARACTERS", rng.choice([7, 300, 5000]))
    monkeypatch.setattr(fact_parser, "_MIN_SCANNED_CHARACTERS", 1)
    program = "".join(generate_facts(rng, 250, is_plain))
    expected = {}
    for term in PrologString(program):
        if term.functor != ":-":
            row = (float(1 if term.probability is None else term.probability), *map(format_problog_term, term.args))
            expected.setdefault(Predicate(term.functor, term.arity), []).append(row)
    kb = KnowledgeBase.parse(program)
    assert read_fact_rows(kb) == expected
    assert read_fact_rows(KnowledgeBase.parse(format_knowledge_base(kb))) == expected


@pytest.mark.filterwarnings("ignore::logicrec.common.errors.LogicrecWarning")
def test_scanner_and_regex_parser_agree_on_mutated_programs(monkeypatch):
    def try_parse(program, min_scanned_characters):
        monkeypatch.setattr(fact_parser, "_MIN_SCANNED_CHARACTERS", min_scanned_characters)
        try:
            kb = KnowledgeBase.parse(program)
        except InputError as error:
            assert 1 <= error.line <= program.count("\n") + 1
            return str(error)
        return read_fact_rows(kb), kb.rules, kb.general

    rng = random.Random(0)
    for _ in range(600):
        characters = list("".join(generate_facts(rng, 4, True)) + "z(a).\n")
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(characters))
            characters[index : index + rng.randint(0, 1)] = rng.choice(["", *"(),.'\"\\%/*:-;[]|<>X0 \n\0é"])
        program = "".join(characters)
        assert try_parse(program, 1) == try_parse(program, 10**9), program


def test_many_distinct_numbers_stay_numbers_and_ids_are_interned():
    rows = [(1.0, str(i), "7", str(10**9 + i), f"{i}.5") for i in range(3000)]
    program = "".join(f"at({','.join(row[1:])}).\n" for row in rows)
    kb = KnowledgeBase.parse(program)
    (predicate, relation), *_ = kb.relations.items()
    assert [column.dtype for column in relation.columns] == [np.int32, np.int32, np.int64, np.float64]
    assert read_fact_rows(kb) == {predicate: rows}
    assert "".join(format_fact_lines(kb.symbols, predicate, relation)) == program
    mixed = KnowledgeBase.parse(program + "at(a,b,007,1).")
    assert read_fact_rows(mixed) == {predicate: [*rows, (1.0, "a", "b", "'007'", "1")]}


@pytest.mark.parametrize(
    "program",
    [
        "0.3::x. 0.5::y. q :- ((\\+y,y),x). query(q).",
        "f(u,a). f(u,b). 0.5::l(U) :- f(U,_). query(l(_)).",
        "0.5::coin(_). 0.3::p(X). same(X,X). q :- coin(1), coin(2), p(a), same(a,a). query(q).",
        "mem(X,[X|_]). mem(X,[_|T]) :- mem(X,T). 0.5::p(X) :- mem(X,[a,b-1]). query(p(_)).",
        "1/3::a; 1/3::b :- c. 0.9::c. 0.2::\\+a :- d. 0.5::d. evidence(b,false). query(a).",
        ":- use_module(library(lists)). 0.4::p(1). 0.5::p(2). s(S) :- findall(X,p(X),L), sum_list(L,S). query(s(_)).",
        ":- use_module(library(apply)). q :- maplist('\\='(a), [b,c]). query(q).",
        ":- use_module(library(aggregate)). s(a,1). s(a,3). m(D,avg<X>) :- s(D,X). query(m(_,_)).",
        "0.5::option(a,b). base(X) :- option(X,_). mode(fast). shape(X,[X]). context(a,b). ratings(3). learn(x). "
        "q :- base(a), mode(fast), shape(1,_), context(_,_), ratings(3), learn(_). query(q).",
        "P::w(P). q :- w(0.3); not(w(0.6)). action(consult). m:p(1). r :- m:p(1). query(q). query(r).",
    ],
)
def test_a_program_written_back_has_the_same_answers(program):
    expected = query_problog(program)
    assert expected
    assert query_problog(format_knowledge_base(KnowledgeBase.parse(program))) == pytest.approx(expected)


def test_nonstandard_syntax_is_written_as_standard_problog():
    program = "p('a'). n('Don''t'). 0.8::not(p(X)) :- n('Don\\'t'), X = a. query(p(a))."
    assert query_problog(format_knowledge_base(KnowledgeBase.parse(program))) == pytest.approx({"p(a)": 0.2})


def test_files_are_consulted_once_in_source_order_with_relative_paths(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "main.pl").write_text("p(1).\n:- consult('sub\\a'), ['sub/b.pl', main].\np(4).")
    (tmp_path / "sub/a.pl").write_text("p(2). :- consult(b).")
    (tmp_path / "sub/b.pl").write_text("0.4::p(3).")
    kb = KnowledgeBase.load(tmp_path / "main.pl", tmp_path / "sub/b.pl")
    assert read_fact_rows(kb) == {("p", 1): [(1.0, "1"), (1.0, "2"), (0.4, "3"), (1.0, "4")]}


@pytest.mark.parametrize("table", ["id,n,w\n0739040251,1,0.5\n\n7,-2,4\n", "id;n;w\r\n0739040251;1;0,5\r\n7; -2;4\r\n"])
def test_csv_load_keeps_ids_and_reads_numbers(tmp_path, table):
    (tmp_path / "t.csv").write_bytes(table.encode())
    (tmp_path / "a.pl").write_text(":- use_module(library(db)).\n:- csv_load('t.csv', 'book').")
    kb = KnowledgeBase.load(tmp_path / "a.pl")
    assert read_fact_rows(kb) == {("book", 3): [(1.0, "'0739040251'", "1", "0.5"), (1.0, "7", "-2", "4.0")]}
    assert kb.general == []
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3\n")
    with pytest.raises(InputError, match=r"t\.csv:3: 1 columns"):
        KnowledgeBase.load(tmp_path / "a.pl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["a.pl", "a.pl.gz"])
def test_encodings_are_detected_and_newlines_normalized(tmp_path, monkeypatch, encoding, name):
    monkeypatch.setattr(text_reader, "_BLOCK_BYTES", 64)
    content = "% plain\n" * 20 + "p('Café – “Ã”').\n" * 9
    data = content.replace("\n", "\r\n").encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert text_reader.read_text(tmp_path / name) == content


def test_a_stray_nul_does_not_make_a_file_utf_16(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"user,item\nu1,a\0\n")
    assert text_reader.read_text(tmp_path / "a.csv") == "user,item\nu1,a\0\n"


def test_clauses_have_source_locations():
    kb = KnowledgeBase.parse("p(a).\nq(X):-p(X).\n\nquery(q(_)).")
    assert {clause: location.line for clause, location in kb.source_locations.items()} == {
        "q(X) :- p(X).": 2,
        "query(q(_)).": 4,
    }


def test_unreadable_files_raise_input_error(tmp_path):
    (tmp_path / "cut.pl.gz").write_bytes(gzip.compress(b"p(a).\n" * 100)[:-9])
    (tmp_path / "mixed.pl").write_bytes("\ufeffp(é).\n".encode() + "p(é).".encode("cp1252"))
    for name, message in [("cut.pl.gz", "cannot be read"), ("none.pl", "No such file"), ("mixed.pl", ":2: ")]:
        with pytest.raises(InputError, match=message):
            KnowledgeBase.load(tmp_path / name)


@pytest.mark.parametrize("lines_above", [1, 3000])
@pytest.mark.parametrize(
    ("invalid_text", "cause"),
    [
        ("likes(Ann,jazz).", "Ann is a variable.*'Ann'"),
        ("0.8::plays(Ann). 0.8::plays(Bob).", "Bob is a variable"),
        ("1.3::p.", "1.3 of p is not between 0 and 1"),
        ("-0.1::p(a).", "not between 0 and 1"),
        ("0.8:p(a).", "two colons"),
        ("?- p(X).", r"query\(p\(X\)\)"),
        ("Likes(a,b).", "lower case"),
        ("0.5::p(a)\n" * 3000, "a full stop is missing after"),
        ("0,8::p(a).", "decimal point"),
        ("0.7::a; 0.7::b.", "add up to 1.4"),
        ("p(a)\np(b).", r"a full stop is missing after p\(a\)"),
        ("p(a)\n0.5::p(b).", "a full stop is missing"),
        ("q :- p(a)\nr :- q.", "a full stop or a comma is missing"),
        ("p(a)", "a full stop is missing"),
        ("p(a),\np(b).", "comma"),
        ("p(Don't).\np('x').", "quote"),
        ("p(a, hip hop).", "syntax error at 'hop"),
        ("p(a,).", "syntax error"),
        ("p(a.\np(b).", "syntax error"),
        ("p(‘a’).", "unexpected character"),
        ("/* p(a).\np(b).", "comment opened here is never closed"),
        (":- consult(nowhere).", "there is no file"),
    ],
    ids=lambda text: text[:20],
)
def test_syntax_errors_name_file_and_line(tmp_path, invalid_text, cause, lines_above):
    path = tmp_path / "a.pl"
    path.write_text("".join(f"likes(user{i},rock).\n" for i in range(lines_above)) + invalid_text + "\n")
    with pytest.raises(InputError, match=cause) as caught:
        KnowledgeBase.load(path)
    assert (caught.value.path, caught.value.line) == (str(path), lines_above + 1)


def test_a_modules_private_predicate_is_not_merged_with_another(tmp_path):
    (tmp_path / "m.pl").write_text(":- module(m, [p/1]). p(X) :- helper(X). helper(X) :- X = 1.")
    (tmp_path / "a.pl").write_text(":- use_module(m). query(p(_)).")
    assert query_problog(format_knowledge_base(KnowledgeBase.load(tmp_path / "a.pl"))) == {"p(1)": 1.0}
    (tmp_path / "a.pl").write_text(":- use_module(m). helper(X) :- X = 2.")
    with pytest.raises(InputError, match="private to a module"):
        KnowledgeBase.load(tmp_path / "a.pl")


def test_unterminated_statement_raises_limit_error(monkeypatch):
    monkeypatch.setattr(loader, "MAX_STATEMENT_CHARACTERS", 1000)
    with pytest.raises(LimitError, match="left open"):
        KnowledgeBase.parse("p('" + "a" * 20_000)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("0.8::l(u,a). 0.8::l(u,b). 0.8::l(u,a).", r"more than once: l\(u,a\)\."),
        ("0.5::p. 0.4::p.", "more than once: p"),
        ("y(a,1996). y(b,'1996').", "1996 and '1996'"),
        ("g(a,'sci-fi'). q(X) :- g(X,sci-fi).", "sci-fi and 'sci-fi'"),
        ("length(song,200).", "length/2 is built into ProbLog"),
        ("0.3::stress(Person).", "Person is a variable"),
    ],
)
def test_likely_mistakes_emit_warnings(program, message):
    with pytest.warns(LogicrecWarning, match=message):
        KnowledgeBase.parse(program)


def test_valid_programs_emit_no_warning():
    with warnings.catch_warnings(action="error"):
        KnowledgeBase.parse("l(u,1984). l(u,1984). l(X,7). filmTitle(7,'1984'). app([],List,List). q :- a == b.")


@pytest.mark.parametrize(
    "program",
    [
        ":- use_module('x.py').",
        ":- use_module(x).",
        ":- consult('x.py').",
        ":- ['x.py'].",
        ":- load_external('x.py').",
        ":- use_module(library('{directory}/x.py')).",
        ":- use_module(library(db)), sqlite_load('x.db').",
        "q :- use_module('x.py'). query(q).",
        "q :- \\+ call(use_module, 'x.py').",
        "q :- findall(X, consult(x), _).",
        "q :- '_use_module'(a, 'x.py').",
        "query(consult(x)).",
    ],
)
def test_python_is_not_loaded_without_trust(tmp_path, program):
    (tmp_path / "x.py").write_text("")
    (tmp_path / "a.pl").write_text(program.format(directory=tmp_path))
    with pytest.raises(InputError, match=r"a\.pl:1: .*--trust"):
        KnowledgeBase.load(tmp_path / "a.pl")


@pytest.mark.parametrize("goal", ["[use_module, F]", "['_use_module', 'None', F]"])
def test_a_goal_built_at_run_time_needs_trust_too(tmp_path, goal):
    (tmp_path / "x.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    program = format_knowledge_base(
        KnowledgeBase.parse(f"q :- F = '{tmp_path}/x.py', G =.. {goal}, call(G). query(q).")
    )
    with pytest.raises(InputError, match="--trust"):
        query_problog(program)
    assert not (tmp_path / "ran").exists()
    assert query_problog(program, trust=True) == {"q": 1.0}
    assert (tmp_path / "ran").exists()


def test_trusted_program_loads_python_module_by_relative_path(tmp_path):
    module = (
        "from problog.extern import problog_export\n@problog_export('+int', '-int')\ndef twice(n):\n    return 2 * n"
    )
    (tmp_path / "x.py").write_text(module)
    (tmp_path / "a.pl").write_text(":- use_module('x.py'). q(X) :- twice(2,X). query(q(_)).")
    assert query_problog(format_knowledge_base(KnowledgeBase.load(tmp_path / "a.pl", trust=True)), trust=True) == {
        "q(4)": 1.0
    }


def test_loading_does_not_import_large_libraries():
    code = "import sys, logicrec; logicrec.KnowledgeBase.parse('p(a). q :- p(a).'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "pandas", "duckdb", "scipy", "torch"} & set(modules)
