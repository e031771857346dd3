"""The d-DNNF evaluator, used without PySDD, is exact and leaves no process or file after a timeout."""

import random
import tempfile
from itertools import combinations

import psutil
import pytest
from oracles import enumerate_probabilities
from problog.errors import InconsistentEvidenceError
from problog.formula import LogicFormula
from problog.program import PrologString
from problog.sdd_formula import SDD

import logicrec as lr
from logicrec.inference.problog import client
from logicrec.inference.problog.ddnnf import compute_marginals
from logicrec.inference.problog.worker import _PreciseLogSemiring
from logicrec.logic.parsing import parse_rules


def generate_clauses(generator, has_general_clauses):
    """A random propositional program and its atoms. General clauses are annotated disjunctions and cycles."""
    atoms = [f"f{index}" for index in range(4)]
    clauses = [f"{generator.choice([0.0, 1e-8, 0.3, 0.5, 0.9, 1.0])}::{atom}." for atom in atoms]
    if has_general_clauses:
        clauses.append(f"0.2::a; {generator.choice([0.3, 0.8])}::b :- {generator.choice(atoms)}.")
        clauses.append(f"0.5::c :- a. 0.5::d :- {generator.choice(atoms)}. 0.7::c :- d. 0.4::d :- c.")
        atoms += "abcd"
    for head in "pqr":
        for _ in range(2):
            body = [generator.choice(["", "", "\\+"]) + atom for atom in generator.sample(atoms, 2)]
            clauses.append(f"{generator.choice([0.6, 1.0])}::{head} :- {', '.join(body)}.")
        atoms.append(head)
    return "\n".join(clauses), atoms


def evaluate_with_ddnnf(text):
    marginals = compute_marginals(LogicFormula.create_from(PrologString(text)), _PreciseLogSemiring())
    return {str(term): probability for term, probability in marginals.items()}


def test_marginals_equal_enumeration():
    for seed in range(30):
        clauses, atoms = generate_clauses(random.Random(seed), has_general_clauses=False)
        worlds = enumerate_probabilities(parse_rules(clauses), [])
        expected = {atom: worlds.get(atom, 0.0) for atom in atoms}
        actual = evaluate_with_ddnnf(clauses + "".join(f"\nquery({atom})." for atom in atoms))
        assert actual == pytest.approx(expected, rel=1e-7, abs=0), seed


@pytest.mark.skipif(not SDD.is_available(), reason="PySDD is not installed; it needs Python 3.14")
def test_marginals_equal_the_sdd_under_evidence():
    inconsistent_count = 0
    for seed in range(80):
        generator = random.Random(seed)
        text, atoms = generate_clauses(generator, has_general_clauses=True)
        for atom in generator.sample(atoms, seed % 3):
            text += f"\nevidence({atom},{generator.choice(['true', 'false'])})."
        text += "".join(f"\nquery({atom}). query(\\+{atom})." for atom in atoms)
        try:
            results = SDD.create_from(PrologString(text)).evaluate(semiring=_PreciseLogSemiring())
        except InconsistentEvidenceError:
            inconsistent_count += 1
            with pytest.raises(InconsistentEvidenceError):
                evaluate_with_ddnnf(text)
        else:
            expected = {str(term): probability for term, probability in results.items()}
            assert evaluate_with_ddnnf(text) == pytest.approx(expected, rel=1e-7, abs=0), seed
    assert 0 < inconsistent_count < 40


def test_a_timeout_kills_the_compiler_and_deletes_its_files(tmp_path, monkeypatch):
    (tmp_path / "pysdd.py").write_text("raise ImportError")
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    compilers, communicate = [], client.subprocess.Popen.communicate

    def expire_when_compiler_runs(worker, request, timeout):
        while not compilers:
            try:
                return communicate(worker, request, timeout=0.05)
            except client.subprocess.TimeoutExpired:
                request = None
                compilers.extend(child for child in psutil.Process(worker.pid).children() if child.name() == "dsharp")
        raise client.subprocess.TimeoutExpired(worker.args, timeout)

    monkeypatch.setattr(client.subprocess.Popen, "communicate", expire_when_compiler_runs)
    text = "".join(f"0.5::edge({a},{b}).\n" for a, b in combinations(range(14), 2))
    text += "triangle :- edge(A,B), edge(B,C), edge(A,C). query(triangle)."
    with pytest.raises(client.ProblogTimeoutError):
        client.run_problog(text, 60, lr.KnowledgeBase())
    (compiler,) = compilers
    _, survivors = psutil.wait_procs([compiler], timeout=1)
    assert not survivors or compiler.status() == psutil.STATUS_ZOMBIE
    assert not list(temporary_directory.iterdir())
