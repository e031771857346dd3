"""Top-10 lists with reasons from `logicrec serve` over loopback, also while the model is being replaced."""

import argparse
import asyncio
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from urllib.parse import urlencode

import httptools
import numpy as np
import uvloop
from ranking_data import AMAZON3

import logicrec as lr

LOGICREC = [sys.executable, "-m", "logicrec"]
RATE, P99_MS = 500, 50
_CONNECTIONS, _SATURATING, _CHECKED_EVERY = 64, 16, 20
_TIMEOUT, _LONGEST_SWITCH = 10, 45


@dataclass
class LoadStatistics:
    seconds: list[float] = field(default_factory=list)
    errors: int = 0
    versions: set[bytes] = field(default_factory=set)
    switches: list[float] = field(default_factory=list)
    elapsed: float = 0.0

    @property
    def rate(self) -> float:
        return len(self.seconds) / self.elapsed

    def get_percentile_ms(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.seconds, percentile))

    def print_row(self, label: str) -> None:
        times = "".join(f"{self.get_percentile_ms(percentile):8.1f}" for percentile in (50, 99, 100))
        print(
            f"{label:36}{len(self.seconds):9,}{self.rate:8.0f}{times}{self.errors:8}{len(self.versions):10}", flush=True
        )


class Connection(asyncio.Protocol):
    """A bare HTTP client, as a full one would take more of the cores than the server does."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.parser = transport, httptools.HttpResponseParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        if not self.answer.done():
            self.answer.set_result(self.parser.get_status_code())

    async def send_request(self, request: bytes, start: float, statistics: LoadStatistics) -> None:
        self.headers, self.body, self.answer = {}, b"", asyncio.get_running_loop().create_future()
        try:
            self.transport.write(request)
            status = await asyncio.wait_for(self.answer, _TIMEOUT)
        except (TimeoutError, RuntimeError):  # The second is for a connection that the server closed.
            status = 0
        statistics.seconds.append(time.perf_counter() - start)
        if status != 200 or (len(statistics.seconds) % _CHECKED_EVERY == 0 and not is_explained_top_10(self.body)):
            statistics.errors += 1
        else:
            statistics.versions.add(self.headers[b"model-version"])


def is_explained_top_10(body: bytes) -> bool:
    items = json.loads(body)["items"]
    return len(items) == 10 and all(
        abs(sum(reason["share"] for reason in item["reasons"]) - 1) < 1e-6 for item in items
    )


async def open_connections(port: int, count: int) -> list[Connection]:
    loop = asyncio.get_running_loop()
    return [(await loop.create_connection(Connection, "127.0.0.1", port))[1] for _ in range(count)]


async def run_closed_loop(port: int, requests: Iterator[bytes], seconds: float, clients: int) -> LoadStatistics:
    """Each client sends its next request as soon as it has an answer."""
    statistics, start = LoadStatistics(), time.perf_counter()

    async def run_client(connection: Connection) -> None:
        while (now := time.perf_counter()) < start + seconds:
            await connection.send_request(next(requests), now, statistics)
        connection.transport.close()

    await asyncio.gather(*map(run_client, await open_connections(port, clients)))
    statistics.elapsed = time.perf_counter() - start
    return statistics


async def run_open_loop(
    port: int, requests: Iterator[bytes], run_phase: Callable[[LoadStatistics], Coroutine]
) -> LoadStatistics:
    """Requests are due at fixed times whatever the server does, and a request's time runs from when it was due."""
    statistics, idle, connections = (
        LoadStatistics(),
        asyncio.Queue[Connection](),
        await open_connections(port, _CONNECTIONS),
    )
    for connection in connections:
        idle.put_nowait(connection)

    async def send_when_idle(due: float) -> None:
        connection = await idle.get()
        await connection.send_request(next(requests), due, statistics)
        idle.put_nowait(connection)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        phase, due = group.create_task(run_phase(statistics)), start
        while not phase.done():
            due += 1 / RATE
            await asyncio.sleep(max(0, due - time.perf_counter()))
            group.create_task(send_when_idle(min(due, time.perf_counter())))
    statistics.elapsed = time.perf_counter() - start
    for connection in connections:
        connection.transport.close()
    return statistics


async def replace_models(served: Path, replacements: list[Path], statistics: LoadStatistics) -> None:
    """Point the symbolic link `served` at each of `replacements` in turn, so that only the server's reloading is
    timed.
    """
    await asyncio.sleep(1)
    for number, replacement in enumerate(replacements, 2):
        (link := served.with_name("next")).symlink_to(replacement)
        link.replace(served)
        start = time.perf_counter()
        while len(statistics.versions) < number and time.perf_counter() < start + _LONGEST_SWITCH:
            await asyncio.sleep(0.1)
        statistics.switches.append(time.perf_counter() - start)
        await asyncio.sleep(2)


async def measure_server(
    port: int, requests: Iterator[bytes], served: Path, replacements: list[Path], seconds: float
) -> bool:
    print(f"{'':36}{'requests':>9}{'a sec.':>8}{'p50 ms':>8}{'p99 ms':>8}{'max ms':>8}{'errors':>8}{'versions':>10}")
    await run_closed_loop(port, requests, 5, _SATURATING)  # Further workers start meanwhile.
    (single := await run_closed_loop(port, requests, seconds / 4, 1)).print_row("1 client")
    (saturated := await run_closed_loop(port, requests, seconds, _SATURATING)).print_row(
        f"{_SATURATING} clients, closed loop"
    )
    (steady := await run_open_loop(port, requests, lambda _: asyncio.sleep(seconds))).print_row(f"{RATE} a second")
    replaced = await run_open_loop(port, requests, partial(replace_models, served, replacements))
    replaced.print_row(f"{RATE} a second, replaced {len(replacements)} times")
    print("A new version answered after", " and ".join(f"{delay:.1f} s" for delay in replaced.switches))
    checks = {
        f"{RATE} requests a second or more": saturated.rate >= RATE,
        f"p99 under {P99_MS} ms at {RATE} a second": steady.get_percentile_ms(99) < P99_MS,
        f"p99 under {P99_MS} ms while it is replaced": replaced.get_percentile_ms(99) < P99_MS,
        "every version answered": len(replaced.versions) == len(replacements) + 1,
        "no errors": not any(statistics.errors for statistics in (single, saturated, steady, replaced)),
    }
    print(*(f"{'met' if is_met else 'MISSED':7}{name}" for name, is_met in checks.items()), sep="\n")
    return all(checks.values())


def learn_model(data: Path, directory: Path) -> Path:
    tables = [
        f"--{flag}={name}={data / 'amazon3' / f'{name}_{part}.csv.gz'}"
        for name in AMAZON3
        for flag, part in (("ratings", "train"), ("items", "items"))
    ]
    for arguments in (["import", *tables, "-o", "kb"], ["learn", "kb/settings.pl", "-o", "learned"]):
        subprocess.run([*LOGICREC, *arguments], cwd=directory, check=True, capture_output=True)
    return directory / "learned"


def copy_with_new_version(model: Path, copy: Path) -> Path:
    """The same model under another version."""
    shutil.copytree(model, copy)
    with (copy / "rules.pl").open("a") as rules:
        rules.write(f"% {copy.name}\n")
    return copy


def build_requests(model: lr.Recommender) -> Iterator[bytes]:
    """Every user in every domain. The server keeps no answers, so a repeat costs as much as the first."""
    parameter_sets = [
        {"user": user, "target": name, "n": 10} for user in model.catalog.users.texts for name in model.targets
    ]
    random.Random(0).shuffle(parameter_sets)
    return cycle(
        [
            f"GET /recommend?{urlencode(parameters)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            for parameters in parameter_sets
        ]
    )


@contextmanager
def start_server(model: Path, workers: int) -> Iterator[int]:
    command = [*LOGICREC, "serve", model, "--port=0", f"--workers={workers}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (match := re.search(r":(\d+) ", line := server.stderr.readline())):
                sys.exit(line)
            yield int(match[1])
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, help="the directory with amazon3, to learn a model from")
    source.add_argument("--model", type=Path, help="a rule model that is already learned; it is not changed")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=15, help="of one phase")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        model = arguments.model.resolve() if arguments.model else learn_model(arguments.data.resolve(), directory)
        requests, replacements = (
            build_requests(lr.load(model)),
            [copy_with_new_version(model, directory / name) for name in "ab"],
        )
        (served := directory / "model").symlink_to(model)
        with start_server(served, arguments.workers) as port:
            sys.exit(not uvloop.run(measure_server(port, requests, served, replacements, arguments.seconds)))


if __name__ == "__main__":
    main()
