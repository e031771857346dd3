"""A stored knowledge base loads unchanged, and a damaged one raises `InputError`."""

import numpy as np
import pytest

from logicrec import KnowledgeBase
from logicrec.common.errors import InputError
from logicrec.data.array_store import read_knowledge, write_knowledge
from logicrec.data.problog_writer import format_knowledge_base
from logicrec.data.symbols import Symbols

PROGRAM = """
    0.5::p. '../x'('周\\n杰伦', f(a)). 0.8::\\+q(X) :- r(X,_). 0.5::a; 0.5::b. :- use_module(library(lists)).
    base(at(user,item,time)). learn(at/3). query(p). same(X,X).
""" + "".join(f"0.8::at(u{i},i,{i}).\n" for i in range(10_000))


@pytest.fixture
def store_directory(tmp_path):
    write_knowledge(KnowledgeBase.parse(PROGRAM, trust=True), tmp_path / "facts")
    return tmp_path / "facts"


def test_knowledge_base_round_trips(store_directory):
    kb, loaded = KnowledgeBase.parse(PROGRAM), read_knowledge(store_directory)
    assert format_knowledge_base(loaded) == format_knowledge_base(kb)
    assert (loaded.settings, loaded.rules, loaded.trusted) == (kb.settings, kb.rules, False)
    assert loaded.symbols.find_code("u7") == kb.symbols.find_code("u7") >= 0
    times = loaded.relations["at", 3].columns[2]
    assert type(times) is np.ndarray and isinstance(times.base, np.memmap)
    assert [path.name for path in store_directory.parent.iterdir()] == ["facts"]


@pytest.mark.parametrize("pattern", ["*at.2.npy", "*at.0.npy", "symbols.txt", "relations.json"])
def test_truncated_file_is_rejected(store_directory, pattern):
    path = next(store_directory.glob(pattern))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_knowledge(store_directory)


def test_stored_files_never_run_code(store_directory):
    (store_directory / "background.pl").write_text(":- use_module('x.py').")
    with pytest.raises(InputError, match="would run Python"):
        read_knowledge(store_directory)
    np.save(next(store_directory.glob("*-p.p.npy")), np.array([None]), allow_pickle=True)
    with pytest.raises(InputError, match="damaged"):
        read_knowledge(store_directory)


def test_constants_are_found_before_and_after_their_index_is_built():
    symbols = Symbols(f"u{i}" for i in range(100_001))
    assert [symbols.find_code(name) for name in ["u7", "v7"] * 10] == [7, -1] * 10
    assert symbols.intern_all(["v7", "u7", "v7"]).tolist() == [100_001, 7, 100_001]


def test_distinct_flag_round_trips(tmp_path):
    kb = KnowledgeBase.parse("p(a). q(a).")
    kb.relations["p", 1].distinct = True
    write_knowledge(kb, tmp_path)
    assert [relation.distinct for relation in read_knowledge(tmp_path).relations.values()] == [True, False]
