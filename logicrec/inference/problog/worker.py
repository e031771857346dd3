"""The subprocess that runs ProbLog, so that the parent can kill it at a timeout.

It reads one JSON request from standard input and writes one JSON reply: the ground program, the answers from
ProbLog's own compilers, or an error.
"""

import json
import math
import os
import signal
import sys
import time
import warnings
from contextlib import suppress
from typing import Any

from problog import get_evaluatable
from problog.ddnnf_formula import DSharpError
from problog.errors import ProbLogError
from problog.evaluator import SemiringLogProbability
from problog.logic import Constant
from problog.program import PrologString
from problog.sdd_formula import SDD

from logicrec.common.errors import InputError
from logicrec.inference.problog import ddnnf
from logicrec.logic import sandbox
from logicrec.logic.parsing import format_problog_term

MAX_MEMORY = 4 << 30


class _PreciseLogSemiring(SemiringLogProbability):
    """ProbLog's log semiring without its rounding of probabilities below 1e-9 to 0 and above 1 - 1e-10 to 1."""

    def value(self, a: Any) -> float:
        """Return the logarithm of the probability label `a`, after the base class has validated it."""
        super().value(a)
        return math.log(min(float(a), 1.0)) if float(a) > 0 else self.zero()

    def negate(self, a: float) -> float:
        """Return `log(1 - exp(a))`, accurately for `a` near 0."""
        approximation = super().negate(a)
        return math.log(-math.expm1(a)) if -0.5 < a < -1e-15 else approximation


def serialize_ground_program(formula: Any) -> dict[str, Any]:
    """Return the ground ProbLog `formula` in the JSON-compatible form that `client.parse_ground_program` reads."""
    choices: dict[object, tuple[int, list[tuple[float | str, str]]]] = {}
    gates, leaves = [], []
    for key, node, kind in formula:
        if kind != "atom":
            gates.append((key, kind == "conj", node.children))
        elif not node.is_extra:
            choice, outcomes = choices.setdefault(key if node.group is None else node.group, (len(choices), []))
            leaves.append((key, choice, len(outcomes)))
            is_clause = node.group is not None and node.name.functor == "choice"
            head = node.name.args[2] if is_clause else node.name
            outcomes.append((_evaluate_label(node.probability), str(head)))
    return {
        "gates": gates,
        "leaves": leaves,
        "choices": [outcomes for _, outcomes in choices.values()],
        "queries": [_serialize_answer(term, key) for term, key in formula.queries()],
        "evidence": [key for _, key in formula.evidence()],
    }


def _evaluate_label(label: Any) -> float | str:
    """Return the value of the probability `label`, or its text if it is not a number."""
    try:
        return float(label)
    except (ProbLogError, TypeError, ValueError):
        return format_problog_term(label)


def _serialize_answer(term: Any, value: object) -> list[Any]:
    """Return the text of the answer `term`, its canonical arguments if it is ground, and `value`."""
    return [str(term), list(map(format_problog_term, term.args)) if term.is_ground() else None, value]


def _set_alarm(timeout: float) -> None:
    """Terminate this process after `timeout` seconds, even inside native code or if its parent was killed."""
    if sys.platform != "win32":
        signal.alarm(max(math.ceil(timeout), 0) + 1)


def _set_resource_limit(name: str, limit: int) -> None:
    """Set a POSIX resource limit for this process and its children, unless a lower one is in force."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, name), (limit, limit))


def _answer_request(request: dict[str, Any]) -> dict[str, Any]:
    """Return the reply to `request`. A program with a semiring of its own always gets answers."""
    engine = sandbox.create_problog_engine(request["trust"])
    if request["unknown_fails"]:
        engine.unknown = engine.UNKNOWN_FAIL
    # The parent has rounded the arguments in the text. Probabilities keep all their digits.
    precision, Constant.FLOAT_PRECISION = Constant.FLOAT_PRECISION, None
    database = engine.prepare(PrologString(request["program"]))
    Constant.FLOAT_PRECISION = precision
    formula = engine.ground_all(database)
    # The d-DNNF compiler is a child process, which inherits this limit but not the alarm.
    _set_resource_limit("RLIMIT_CPU", math.ceil(time.process_time() + request["seconds"]) + 1)
    semiring = database.get_data("semiring")
    if request["ground_only"] and semiring is None:
        return {"ground": serialize_ground_program(formula)}
    results = _compute_probabilities(formula) if semiring is None else _evaluate_in_semiring(formula, semiring)
    return {"answers": [_serialize_answer(term, value) for term, value in results.items()]}


def _compute_probabilities(formula: Any) -> dict[Any, float]:
    """Return the probability of each query of the ground `formula`: by an SDD if PySDD is installed, else a d-DNNF."""
    if SDD.is_available():
        results = SDD.create_from(formula).evaluate(semiring=_PreciseLogSemiring())
    else:
        results = ddnnf.compute_marginals(formula, _PreciseLogSemiring())
    return {term: min(float(probability), 1.0) for term, probability in results.items()}


def _evaluate_in_semiring(formula: Any, semiring: Any) -> dict[Any, float]:
    """The values of the queries in a semiring that the program has defined with `library(aproblog)`."""
    results = get_evaluatable(semiring=semiring).create_from(formula).evaluate(semiring=semiring)
    try:
        return {term: float(value) for term, value in results.items()}
    except (ProbLogError, TypeError, ValueError):
        raise InputError("use_semiring gives a value that is not a number; answers must be numbers") from None


def main() -> None:
    """Answer the request on standard input, under limits of time and memory."""
    request = json.load(sys.stdin)
    # The program's own output goes to standard error, so that it cannot corrupt the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _set_alarm(request["seconds"])
    _set_resource_limit("RLIMIT_DATA", MAX_MEMORY)
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(10_000)
    try:
        reply = _answer_request(request)
    except (MemoryError, RecursionError, DSharpError):
        reply = {"exhausted": True}
    except InputError as error:
        reply = {"error": error.cause}
    except ProbLogError as error:
        location = getattr(error, "location", None)
        is_in_program = isinstance(location, tuple) and len(location) == 3 and location[0] is None
        reply = {"error": getattr(error, "base_message", str(error)), "line": location[1] if is_in_program else None}  # type: ignore[index]
    except Exception as error:  # ProbLog propagates Python exceptions, such as an overflow in `is`.
        reply = {"error": f"ProbLog failed with {type(error).__name__}: {error}"}
    print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
