"""Exact answers for a ground program: from logicrec's circuits, or from ProbLog's compilers if those are too large."""

from logicrec.common.deadline import Deadline
from logicrec.common.errors import InputError, LimitError
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.data.loader import Loader
from logicrec.inference.circuits.formula import CircuitSizeError, GroundProgram
from logicrec.inference.circuits.solver import compute_probabilities
from logicrec.inference.grounding.tabling import ground_by_tabling
from logicrec.inference.problog import client
from logicrec.inference.problog.client import ProblogAnswer


def solve_text(text: str, timeout: float, kb: KnowledgeBase) -> list[ProblogAnswer]:
    """Return the answers of the program `text`, written from `kb`, in which a predicate without clauses fails.

    Raises:
        InputError: If the program is invalid.
        InferenceTimeoutError: If it takes more than `timeout` seconds, or too much memory.
    """
    deadline = Deadline(timeout)
    program = _ground_in_process(text, kb, deadline) or client.run_problog(
        text, deadline.remaining, kb, ground_only=True
    )
    try:
        return compute_answers(program, deadline) if isinstance(program, GroundProgram) else program
    except CircuitSizeError:
        return solve_with_problog(text, deadline.remaining, kb)


def _ground_in_process(text: str, kb: KnowledgeBase, deadline: Deadline) -> GroundProgram | None:
    """Return the ground program of `text` by tabling, or `None` if it needs ProbLog's grounder."""
    if not all(clause.defines for clause in kb.general):
        return None
    loader = Loader(KnowledgeBase())
    try:
        loader.read_blocks([text], None)
        return ground_by_tabling(loader.finish_loading(validate=False), deadline)
    except LimitError:
        raise
    except InputError:
        return None


def compute_answers(program: GroundProgram, deadline: Deadline) -> list[ProblogAnswer]:
    """Return the queries of `program` with their results from `compute_probabilities`."""
    pairs = zip(program.queries, compute_probabilities(program, deadline), strict=True)
    return [ProblogAnswer(query.text, query.args, probability) for query, probability in pairs]


def solve_with_problog(text: str, timeout: float, kb: KnowledgeBase) -> list[ProblogAnswer]:
    """Return the answers of the program `text` from ProbLog's SDD, or from its d-DNNF if PySDD is not installed."""
    answers = client.run_problog(text, timeout, kb)
    assert isinstance(answers, list)
    return answers
