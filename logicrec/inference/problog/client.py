"""Runs ProbLog in a subprocess with a timeout."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from logicrec.common.errors import InputError
from logicrec.common.progress import log
from logicrec.data.knowledge_base import KnowledgeBase
from logicrec.inference.circuits.formula import ChoiceOutcome, GroundProgram, Outcome, Query, make_gate
from logicrec.inference.errors import InferenceTimeoutError

_MAX_OUTPUT_BYTES = 100_000
_MAX_TIMEOUT = 1e6


class ProblogAnswer(NamedTuple):
    """One answer to a query, with its probability."""

    text: str
    """The answer as ProbLog prints it."""
    args: list[str] | None
    """The canonical text of each argument, or `None` if the answer has variables."""
    probability: float


class ProblogTimeoutError(InferenceTimeoutError):
    """ProbLog ran out of time or memory."""


def run_problog(
    program: str, timeout: float, kb: KnowledgeBase, unknown_fails: bool = True, ground_only: bool = False
) -> list[ProblogAnswer] | GroundProgram:
    """Return the answers to the queries of `program` from ProbLog's own compilers, or its ground program.

    Args:
        program: The ProbLog source text.
        timeout: The time limit in seconds.
        kb: The knowledge base that `program` was written from, for its trust setting and source locations.
        unknown_fails: Whether a predicate without clauses fails instead of being an error.
        ground_only: Whether to return the ground program, and to log what the program prints. A program that sets a
            semiring with `library(aproblog)` still gets answers.

    Raises:
        InputError: If ProbLog reports an error.
        ProblogTimeoutError: If ProbLog runs out of time or memory.
    """
    timeout = min(timeout, _MAX_TIMEOUT)
    request = {"program": program, "seconds": timeout, "trust": kb.trusted}
    request |= {"unknown_fails": unknown_fails, "ground_only": ground_only}
    # -P keeps Python files in the working directory from being imported.
    command = [sys.executable, "-P", "-X", "utf8", "-m", "logicrec.inference.problog.worker"]
    paths = [str(Path(__file__).parents[3]), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONHASHSEED": "0"}
    failure = "ran out of memory or crashed"
    # A worker that is killed cannot delete the d-DNNF compiler's files.
    temporary_directory = TemporaryDirectory(prefix="logicrec-", ignore_cleanup_errors=True)
    environment["TMPDIR"] = temporary_directory.name
    with (
        temporary_directory,
        TemporaryFile() as replies,
        TemporaryFile() as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=replies, stderr=output, env=environment) as worker,
    ):
        try:
            worker.communicate(json.dumps(request).encode(), timeout=timeout)
        except subprocess.TimeoutExpired:
            failure = "ran out of time"
        finally:
            _kill_process_tree(worker)
        output.seek(0)
        if ground_only and (output_text := output.read(_MAX_OUTPUT_BYTES).decode(errors="replace").rstrip()):
            log.info("%s", output_text)
        replies.seek(0)
        reply = {key: value for line in replies if line.endswith(b"\n") for key, value in json.loads(line).items()}
    if "ground" in reply:
        return parse_ground_program(reply["ground"])
    if "answers" in reply:
        return [ProblogAnswer(*answer) for answer in reply["answers"]]
    if "error" in reply:
        clause = program.split("\n")[reply["line"] - 1] if reply.get("line") else ""
        cause = reply["error"].replace("valid value for this semiring", "probability")
        raise InputError(cause + (f", in {clause[:300]}" if clause else ""), *kb.source_locations.get(clause, ()))
    stage = "grounding the program" if ground_only else "computing exact probabilities"
    raise ProblogTimeoutError(f"ProbLog {failure} while {stage}")


def parse_ground_program(data: dict[str, Any]) -> GroundProgram:
    """Return the ground program that `worker.serialize_ground_program` wrote as `data`."""
    program = GroundProgram(
        choices=[[Outcome(*outcome) for outcome in outcomes] for outcomes in data["choices"]],
        queries=[Query(*query) for query in data["queries"]],
        evidence=data["evidence"],
    )
    program.nodes.update({key: ChoiceOutcome(choice, position) for key, choice, position in data["leaves"]})
    program.nodes.update({key: make_gate(is_and, children) for key, is_and, children in data["gates"]})
    return program.drop_unreachable()


def _kill_process_tree(worker: subprocess.Popen[bytes]) -> None:
    """Kill `worker`, if it is still running, and the d-DNNF compiler that it may have started."""
    if worker.poll() is None:
        import psutil  # Deferred, as it is slow to import.

        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(worker.pid)
            process.suspend()
            for child in process.children(recursive=True):
                child.kill()
        worker.kill()
        worker.wait()
