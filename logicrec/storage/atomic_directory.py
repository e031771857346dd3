"""Atomic replacement of directories and files. A directory is replaced only if logicrec wrote its content."""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from logicrec.common.errors import InputError
from logicrec.storage.inventory import (
    INVENTORY,
    JOURNAL_LOG,
    WORK_DIRECTORY_NAME,
    check_files,
    check_no_user_files,
    find_user_entries,
    is_unmovable_name,
    read_inventory,
    write_inventory,
)
from logicrec.storage.locking import LOCK_FILE, lock_directory

_READ_ATTEMPTS = 20
_REPLACEMENT_IN_PROGRESS = object()

PathLike = str | os.PathLike[str]


@contextmanager
def replace_directory(
    directory: PathLike, carried_files: Collection[str] = (), preserve_user_files: bool = False
) -> Iterator[Path]:
    """Yield an empty staging directory, which atomically replaces `directory` if the block raises no exception.

    A second writer waits for the first.

    Args:
        directory: The directory to create or replace.
        carried_files: The names of files whose edits the caller copies into the staging directory.
        preserve_user_files: Whether files that the user edited or added keep that status in the new inventory.

    Raises:
        InputError: If `check_replaceable` fails before or after the block, or on any `OSError`.
    """
    target = Path(os.path.realpath(directory))
    check_replaceable(directory, carried_files)
    with _convert_write_errors(directory), _lock_work_directory(target) as work_directory:
        staging_path = work_directory / "new"
        staging_path.mkdir()
        yield staging_path
        write_inventory(staging_path, find_user_entries(target) if preserve_user_files else {})
        for path in (*staging_path.rglob("*"), staging_path):
            flush_to_disk(path)
        check_no_user_files(Path(directory), carried_files)
        if not target.exists():
            staging_path.rename(target)
        elif not _swap_directories(staging_path, target):
            staging_path.rename(work_directory / "ready")
            flush_to_disk(work_directory)
            _move_entries(work_directory / "ready", target)
        flush_to_disk(target.parent)


@contextmanager
def lock_writers(directory: PathLike) -> Iterator[None]:
    """Hold the lock that `replace_directory` takes, so that `directory` is complete and is not replaced."""
    with _lock_work_directory(Path(os.path.realpath(directory))):
        yield


def check_replaceable(directory: PathLike, carried_files: Collection[str] = ()) -> None:
    """Check that `directory` can be replaced without losing the user's files. Call this before a long computation.

    `carried_files` names the files whose edits the caller copies into the new directory.

    Raises:
        InputError: If `directory` is not writable, or holds an edited `.pl` file or a file that logicrec did not write.
    """
    with _convert_write_errors(directory):
        existing_path = next(
            path for path in (Path(directory), *Path(directory).absolute().parents) if os.path.lexists(path)
        )
        if not existing_path.is_dir():
            raise InputError("is not a directory", existing_path)
        if not os.access(existing_path, os.W_OK):
            raise InputError("cannot be written: permission denied", existing_path)
        read_consistently(Path(directory), lambda: check_no_user_files(Path(directory), carried_files))


def read_verified[Result](
    directory: PathLike, read: Callable[[Path], Result], editable: Collection[str] = ()
) -> Result:
    """Verify `directory` against its inventory and return `read(directory)`; retry if it is replaced meanwhile.

    Raises:
        InputError: If a file is missing, truncated or edited. Files in `editable` may be edited.
    """
    path = Path(directory)

    def verify_and_read() -> Result:
        check_files(path, editable)
        return read(path)

    return read_consistently(path, verify_and_read)


@contextmanager
def replace_file(path: PathLike) -> Iterator[Path]:
    """Yield a staging path with the same file name, which atomically replaces `path` if the block raises no exception.

    A pipe or a device is yielded itself. A mount point, or a file in a read-only directory, is overwritten in place.

    Raises:
        InputError: If `path` is a directory or cannot be written.
    """
    if os.path.isdir(path):
        raise InputError("is a directory; expected a file path", path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target.parent, os.W_OK):
        with _convert_write_errors(path), TemporaryDirectory() as staging_directory:
            yield (staging_path := Path(staging_directory, target.name))
            _overwrite_file(staging_path, target)
        return
    with _convert_write_errors(path), _lock_work_directory(target) as work_directory:
        (work_directory / "new").mkdir()
        yield (staging_path := work_directory / "new" / target.name)
        if target.exists():
            shutil.copymode(target, staging_path)
        flush_to_disk(staging_path)
        try:
            staging_path.replace(target)
        except OSError as error:
            if error.errno != errno.EBUSY:  # rename(2) gives EBUSY for a mount point, such as a bind-mounted file.
                raise
            _overwrite_file(staging_path, target)
        flush_to_disk(target.parent)


def _overwrite_file(source: Path, target: Path) -> None:
    """Copy `source` into the existing inode of `target`, for a `target` that a rename cannot replace."""
    shutil.copyfile(source, target)
    flush_to_disk(target)


@contextmanager
def _convert_write_errors(path: PathLike) -> Iterator[None]:
    """Re-raise an `OSError` of the block as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror or error}", path) from error


def read_consistently[Result](directory: Path, read: Callable[[], Result]) -> Result:
    """Call `read` again until no writer has replaced `directory` during the call, and return its result.

    Raises:
        InputError: If `directory` is replaced during each of `_READ_ATTEMPTS` calls.
    """
    for _ in range(_READ_ATTEMPTS):
        target = Path(os.path.realpath(directory))
        while (initial_version := get_directory_version(target)) is _REPLACEMENT_IN_PROGRESS:
            with _convert_write_errors(directory), _lock_work_directory(target):
                pass  # Taking the lock finishes a replacement that was under way.
        try:
            result = read()
        except Exception:
            if get_directory_version(target) == initial_version:
                raise
        else:
            if get_directory_version(target) == initial_version:
                return result
    raise InputError(f"was replaced during each of {_READ_ATTEMPTS} read attempts; try again", directory)


def get_directory_version(target: Path) -> object:
    """Return a value that changes whenever `target` is replaced; `_REPLACEMENT_IN_PROGRESS` during a replacement."""
    # With the checks in this order, a replacement that completes between them changes the inventory's status.
    if os.path.exists(_get_work_directory(target) / "ready"):
        return _REPLACEMENT_IN_PROGRESS
    try:
        status = (target / INVENTORY).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def flush_to_disk(path: Path) -> None:
    """Call `fsync` on the file or directory `path`."""
    is_directory = path.is_dir()
    # Some systems cannot open or flush a directory.
    with suppress(*[OSError] * is_directory):
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _get_work_directory(target: Path) -> Path:
    """Return the work directory: a sibling of `target`, or a child if `target` is mounted or its parent read-only."""
    is_unmovable = os.path.isdir(target) and (_is_mount_point(target) or not os.access(target.parent, os.W_OK))
    return target / WORK_DIRECTORY_NAME if is_unmovable else target.with_name(f".{target.name}{WORK_DIRECTORY_NAME}")


def _is_mount_point(directory: Path) -> bool:
    """Return whether `directory` is a mount point, including a bind mount."""
    # A bind mount, as containers use, can be on the same device as its parent, so that `ismount` misses it.
    with suppress(OSError), open("/proc/self/mounts", "rb") as mounts:
        return any(line.split()[1] == os.fsencode(directory).replace(b" ", rb"\040") for line in mounts)
    return os.path.ismount(directory)


@contextmanager
def _lock_work_directory(target: Path) -> Iterator[Path]:
    """Lock and yield the work directory of `target`, after completing or discarding the work of a killed writer."""
    work_directory = _get_work_directory(target)
    with lock_directory(work_directory):
        try:
            if (work_directory / "ready").exists():
                _move_entries(work_directory / "ready", target)
            shutil.rmtree(work_directory / "new", ignore_errors=True)
            yield work_directory
        finally:
            for name in set(os.listdir(work_directory)) - {"ready", LOCK_FILE}:
                shutil.rmtree(work_directory / name, ignore_errors=True)


def _swap_directories(staging_path: Path, target: Path) -> bool:
    """Swap `staging_path` and `target` with one system call, and return whether that was possible."""
    # Swapping the working directory away would leave the user's shell in a deleted directory.
    if sys.platform == "win32" or staging_path.is_relative_to(target) or Path.cwd().is_relative_to(target):
        return False
    if any(map(is_unmovable_name, os.listdir(target))):
        return False
    shutil.copymode(target, staging_path)
    libc, staging_bytes, target_bytes = ctypes.CDLL(None), os.fsencode(staging_path), os.fsencode(target)
    at_fdcwd, exchange_flag = -100, 2
    if hasattr(libc, "renameat2"):
        return libc.renameat2(at_fdcwd, staging_bytes, at_fdcwd, target_bytes, exchange_flag) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(staging_bytes, target_bytes, exchange_flag) == 0


def _move_entries(ready_directory: Path, target: Path) -> None:
    """Move the entries of the complete `ready_directory` into `target`. A second call completes an interrupted one."""
    if (ready_directory / INVENTORY).exists():
        target.mkdir(exist_ok=True)
        old_inventory = read_inventory(target) if (target / INVENTORY).exists() else {}
        new_names = set(os.listdir(ready_directory)) - {INVENTORY}
        obsolete_names = {name.split("/")[0] for name in (*old_inventory, JOURNAL_LOG)} - {
            name.split("/")[0] for name in read_inventory(ready_directory)
        }
        # NFS cannot delete a directory while a reader has one of its files open, but it can rename it.
        replaced_directory = Path(mkdtemp(prefix="old", dir=ready_directory.parent))
        for name in (obsolete_names | new_names) & set(os.listdir(target)):
            (target / name).rename(replaced_directory / name)
        for name in new_names:
            (ready_directory / name).rename(target / name)
        flush_to_disk(target)
        (ready_directory / INVENTORY).replace(target / INVENTORY)
        flush_to_disk(target)
    ready_directory.rmdir()
