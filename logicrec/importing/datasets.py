"""Downloading public data sets from their publishers."""

import hashlib
import http.client
import os
import re
import shutil
import urllib.error
import urllib.parse
import urllib.request
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from logicrec import __version__
from logicrec.common.errors import InputError, LogicrecError, LogicrecWarning, format_suggestion
from logicrec.common.progress import log
from logicrec.storage.atomic_directory import replace_file

_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20
_REPORT_BYTES = 50 << 20


class Download(NamedTuple):
    """The URL of one file, and its checksum if one is known."""

    url: str
    checksum: str | None = None
    """`algorithm:hex`."""

    @property
    def name(self) -> str:
        """The file name in `url`."""
        return PurePosixPath(self.url).name


@dataclass(frozen=True)
class Dataset:
    """A public data set: its description, terms of use, downloads and domain name."""

    name: str
    description: str
    terms: str
    downloads: tuple[Download, ...]
    domain: str
    tables: dict[str, str]
    """The file that is the `ratings`, the `items` and perhaps the `users`."""


_GROUPLENS_TERMS = """\
MovieLens is published by GroupLens, University of Minnesota, for research. Commercial use needs their permission,
you may not imply that they endorse your work, and several of the sets may not be passed on. Cite Harper and Konstan,
"The MovieLens Datasets: History and Context", 2015. The README that comes with the data has the terms that bind you:
https://grouplens.org/datasets/movielens/"""
_AMAZON_TERMS = """\
These reviews were collected by Julian McAuley's group at UC San Diego, and are offered for research. Do not assume
a right to use them commercially or to pass them on. Read the publisher's page, and cite the paper that it names:
https://cseweb.ucsd.edu/~jmcauley/datasets.html"""

_MOVIELENS_CSV_TABLES = {"ratings": "ratings.csv", "items": "movies.csv"}
# The SHA-256 sums are those in TensorFlow Datasets' list for the same addresses; ml-32m has its widely quoted MD5.
_MOVIELENS = {
    "ml-latest-small": (
        "100,000 film ratings, to try things out (1 MB)",
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
        _MOVIELENS_CSV_TABLES,
    ),
    "ml-100k": (
        "100,000 film ratings, with users' ages and occupations (5 MB)",
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        {"ratings": "u.data", "items": "u.item", "users": "u.user"},
    ),
    "ml-1m": (
        "1 million film ratings, with users' ages and occupations (6 MB)",
        "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        {"ratings": "ratings.dat", "items": "movies.dat", "users": "users.dat"},
    ),
    "ml-20m": (
        "20 million film ratings (199 MB)",
        "sha256:96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
        _MOVIELENS_CSV_TABLES,
    ),
    "ml-25m": (
        "25 million film ratings (262 MB)",
        "sha256:8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
        _MOVIELENS_CSV_TABLES,
    ),
    "ml-32m": ("32 million film ratings (239 MB)", "md5:d472be332d4daa821edc399621853b57", _MOVIELENS_CSV_TABLES),
}
# The base URL, and the path templates of all ratings, the 5-core ratings and the product metadata.
_AMAZON = {
    "amazon-2014": (
        "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles/",
        ("ratings_{}.csv", "reviews_{}_5.json.gz", "meta_{}.json.gz"),
    ),
    "amazon-2018": (
        "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/",
        ("categoryFilesSmall/{}.csv", "categoryFilesSmall/{}_5.json.gz", "metaFiles2/meta_{}.json.gz"),
    ),
    "amazon-2023": (
        "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_2023/",
        (
            "benchmark/0core/rating_only/{}.csv.gz",
            "benchmark/5core/rating_only/{}.csv.gz",
            "raw/meta_categories/meta_{}.jsonl.gz",
        ),
    ),
}
_DOMAINS = {"Books": "book", "CDs_and_Vinyl": "music", "Digital_Music": "music", "Movies_and_TV": "movie"}


def list_datasets() -> dict[str, str]:
    """Return the description of each data set that can be downloaded, by name."""
    amazon = {f"{name}:CATEGORY": f"Amazon ratings and products up to {name[-4:]}" for name in _AMAZON}
    return {name: description for name, (description, _, _) in _MOVIELENS.items()} | amazon


def get_dataset(name: str, five_core: bool = False) -> Dataset:
    """Return the data set `name`, such as `ml-1m` or `amazon-2014:Digital_Music`; with `five_core`, its 5-core.

    Raises:
        InputError: If `name` is unknown, or `five_core` is set for a MovieLens set.
    """
    if name in _MOVIELENS:
        if five_core:
            raise InputError("--5-core is for the Amazon sets; `logicrec import --min-item-ratings 5` filters any set")
        description, checksum, tables = _MOVIELENS[name]
        archive = Download(f"https://files.grouplens.org/datasets/movielens/{name}.zip", checksum)
        return Dataset(name, description, _GROUPLENS_TERMS, (archive,), "movie", tables)
    edition, _, category = name.partition(":")
    if edition not in _AMAZON:
        raise InputError(f"unknown data set {name}{format_suggestion(edition, [*_MOVIELENS, *_AMAZON])}")
    if not re.fullmatch(r"[A-Z][A-Za-z_]*", category):
        raise InputError(f"name a category as the publisher spells it, as in {edition}:Digital_Music")
    base_url, (all_ratings, core_ratings, products) = _AMAZON[edition]
    ratings, items = (
        Download(base_url + path.format(category)) for path in (core_ratings if five_core else all_ratings, products)
    )
    return Dataset(
        f"{edition}-{category}{'-5core' * five_core}",
        f"Amazon ratings of {category.replace('_', ' ')}",
        _AMAZON_TERMS,
        (ratings, items),
        _DOMAINS.get(category, category.split("_")[1 if category.startswith(("All_", "Amazon_")) else 0].lower()),
        {"ratings": ratings.name, "items": items.name},
    )


def download_dataset(dataset: Dataset, directory: str | os.PathLike[str], mirror: str | None = None) -> dict[str, Path]:
    """Download the files of `dataset` that `directory` lacks, and return the path of each table by its role.

    `mirror` is the base URL of a server that has the publisher's paths.

    Raises:
        InputError: If `mirror` is not an HTTP URL, or an existing file is damaged.
        LogicrecError: If a download fails or does not match its checksum.
    """
    if mirror is not None and not re.match(r"https?://[^/]", mirror):
        raise InputError(f"the mirror {mirror!r} must be an address that starts with http:// or https://")
    target = Path(directory) / dataset.name
    for file in dataset.downloads:
        path = target / file.name
        if path.exists():
            if not _has_checksum(path, file.checksum):
                raise InputError("does not match its checksum; remove it to download it again", path)
            log.info("%s already exists", path)
        else:
            _download_file(
                mirror.rstrip("/") + urllib.parse.urlsplit(file.url).path if mirror else file.url, path, file.checksum
            )
        if path.suffix == ".zip":
            _extract_tables(path, set(dataset.tables.values()))
    return {role: target / name for role, name in dataset.tables.items()}


def _compute_checksum(path: Path, algorithm: str) -> str:
    """Return the checksum of the file at `path` as `algorithm:hexdigest`."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return f"{algorithm}:{digest.hexdigest()}"


def _has_checksum(path: Path, checksum: str | None) -> bool:
    """Return whether the file at `path` matches `checksum` (`algorithm:hexdigest`); true if `checksum` is `None`."""
    return checksum is None or _compute_checksum(path, checksum.partition(":")[0]) == checksum


def _download_file(url: str, path: Path, checksum: str | None) -> None:
    """Download `url` atomically to `path`, and warn if `checksum` is `None`.

    Raises `LogicrecError` if the download fails, is an HTML page or does not match `checksum`.
    """
    log.info("Downloading %s", url)
    with replace_file(path) as partial, partial.open("wb") as file:
        size = 0
        for block in _stream_url(url):
            if not size and block.lstrip()[:9].lower().startswith((b"<!doctype", b"<html")):
                raise LogicrecError(f"{url} sent a web page instead of the data; the download was discarded")
            size += file.write(block)
            if size % _REPORT_BYTES < len(block):
                log.info("  %d MB", size // 10**6)
        file.flush()
        if not _has_checksum(partial, checksum):
            raise LogicrecError(f"{url} does not match the checksum {checksum}; the download was discarded")
    if checksum is None:
        message = f"no checksum is known for {path.name}; the downloaded file has {_compute_checksum(path, 'sha256')}"
        warnings.warn(message, LogicrecWarning, stacklevel=3)


def _stream_url(url: str) -> Iterator[bytes]:
    """Yield the response body of `url` in blocks. Raise `LogicrecError` if the request fails or is truncated."""
    try:
        request = urllib.request.Request(url, headers={"User-Agent": f"logicrec/{__version__}"})
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            while block := response.read(_BLOCK_BYTES):
                yield block
            if response.length:
                raise LogicrecError(f"{url} closed the connection with {response.length:,} bytes missing; try again")
    except urllib.error.HTTPError as error:
        hint = "; check the name against the publisher's page" if error.code == 404 else ""
        raise LogicrecError(f"{url} answered {error.code} {error.reason}{hint}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise LogicrecError(f"{url} cannot be downloaded: {getattr(error, 'reason', error)}") from None


def _extract_tables(archive: Path, tables: set[str]) -> None:
    """Extract `tables` and the README next to `archive`. The directory part of a member's name is never used."""
    try:
        with zipfile.ZipFile(archive) as members:
            names = {PurePosixPath(member).name: member for member in members.namelist()}
            for name in sorted(tables - set(names)):
                raise InputError(f"holds no {name}", archive)
            for name in sorted(tables | ({"README", "README.txt"} & set(names))):
                if not archive.with_name(name).exists():
                    with replace_file(archive.with_name(name)) as partial, partial.open("wb") as file:
                        shutil.copyfileobj(members.open(names[name]), file)
    except zipfile.BadZipFile as error:
        raise InputError(f"cannot be unpacked: {error}", archive) from None
