"""An exclusive lock between processes, threads and hosts, which leaves no file behind.

The lock is on a regular file that is open for writing: an NFS client passes only such locks to its server, and a lock
on a directory excludes only the processes of one host.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from logicrec.common.progress import log

LOCK_FILE = "lock"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold the lock file in it. On exit, remove the file, and the directory if it is empty."""
    path = directory / LOCK_FILE
    with ExitStack() as stack:
        stack.callback(_remove_empty_directory, directory)
        while not _try_acquire(path, stack):
            pass
        try:
            yield
        finally:
            # Windows cannot unlink an open file; there, filelock unlinks it after the release.
            with suppress(OSError):
                path.unlink()


def _try_acquire(path: Path, stack: ExitStack) -> bool:
    """Wait for the lock, and push its release on `stack`. Return False if the previous holder unlinked `path`."""
    from filelock import FileLock, Timeout

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The open file keeps its inode number from being reused, so the comparison below is reliable.
        with path.open("ab") as lock_file, ExitStack() as attempt:
            lock = FileLock(path)
            try:
                attempt.enter_context(lock.acquire(timeout=0))
            except Timeout:
                log.info("Waiting for another logicrec process that holds %s", path)
                attempt.enter_context(lock.acquire())
            if not os.path.samestat(os.fstat(lock_file.fileno()), path.stat()):
                return False
            stack.push(attempt.pop_all())
            return True
    except (FileNotFoundError, FileExistsError):
        if os.path.lexists(path.parent) and not path.parent.is_dir():
            raise
        return False


def _remove_empty_directory(directory: Path) -> None:
    """Remove `directory` if it is empty, ignoring any `OSError`."""
    with suppress(OSError):
        directory.rmdir()
