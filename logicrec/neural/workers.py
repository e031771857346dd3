"""Launchers of a training job: in this process, in local subprocesses, or as one rank of an external launcher."""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from logicrec.common.deadline import Deadline
from logicrec.common.errors import LogicrecError
from logicrec.neural.devices import choose_device
from logicrec.neural.process_group import WorkerLostError, join_process_group
from logicrec.neural.query_model.job import TrainingJob, TrainingRecord
from logicrec.neural.query_model.network import QueryNetwork
from logicrec.neural.query_model.training import run_job


def run_rank(job: TrainingJob, rank: int, size: int, address: str) -> tuple[QueryNetwork, TrainingRecord]:
    """Train as one rank of a data-parallel run.

    Args:
        job: The training job, which must be the same on all ranks.
        rank: This process's rank, from 0 to `size - 1`.
        size: The number of ranks.
        address: The rendezvous address: `tcp://HOST:PORT`, where rank 0 listens, `file://PATH` of a new file, or
            torchrun's `env://`.

    Returns:
        The best network and the training record.

    Raises:
        InputError: If the ranks have different data or settings.
        WorkerLostError: If another rank exits, for any reason.
    """
    with join_process_group(rank, size, address, choose_device(job.device, rank)) as group:
        return run_job(job, group)


def launch_with_torchrun(job: TrainingJob, size: int) -> tuple[QueryNetwork, TrainingRecord]:
    """Run `job` as the rank that torchrun's environment variables name, among `size` ranks."""
    return run_rank(job, int(os.environ["RANK"]), size, "env://")


def launch_locally(job: TrainingJob, size: int) -> tuple[QueryNetwork, TrainingRecord]:
    """Run `job` in `size` local processes, which divide torch's threads equally. This process is rank 0."""
    if size == 1:
        return run_job(job)
    deadline, thread_count = Deadline(job.time_limit), torch.get_num_threads()
    with ExitStack() as stack:
        address = "file://" + str(Path(stack.enter_context(TemporaryDirectory()), "rendezvous"))
        stack.callback(torch.set_num_threads, thread_count)
        torch.set_num_threads(max(1, thread_count // size))
        # A process pool would import the caller's script again. A new session keeps Ctrl-C from reaching a worker.
        command, pipe, processes = [sys.executable, "-P", "-m", __name__], subprocess.PIPE, []
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        for _ in range(1, size):
            processes.append(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
            )
            stack.enter_context(processes[-1])
            stack.callback(processes[-1].kill)
        for rank, process in enumerate(processes, 1):
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump((job, rank, size, address, torch.get_num_threads()), process.stdin)
            if not process.stdout.readline():
                raise WorkerLostError(f"worker {rank} exited with status {process.wait()} before training started")
        return run_rank(replace(job, time_limit=deadline.remaining), 0, size, address)


def _run_worker_process() -> None:
    """Read the arguments of `run_rank` from standard input and run it. This is the entry point of a subprocess."""
    # Rank 0 raises the same errors and reports them once. Truncated input means that rank 0 has exited.
    with suppress(LogicrecError, EOFError, pickle.UnpicklingError, BrokenPipeError):
        job, rank, size, address, thread_count = pickle.load(sys.stdin.buffer)
        torch.set_num_threads(thread_count)
        print("ready", flush=True)
        run_rank(job, rank, size, address)


if __name__ == "__main__":
    _run_worker_process()
