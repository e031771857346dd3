"""Downloads, from a server that the tests start on loopback."""

import gzip
import hashlib
import http.server
import io
import shlex
import threading
import zipfile

import pytest
from click.testing import CliRunner

from logicrec.cli import main
from logicrec.importing import datasets

ARCHIVE = "/datasets/movielens/ml-latest-small.zip"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.files, local.requests, local.withheld = {}, [], 0
        mirror = f"http://127.0.0.1:{local.server_port}"
        local.run = lambda *words: CliRunner().invoke(main, ["datasets", "--mirror", mirror, *words])
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        yield local
        local.shutdown()


@pytest.fixture
def movielens(server, monkeypatch):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("ml/ratings.csv", "userId,movieId,rating,timestamp\n1,2,4.0,964982703\n")
        archive.writestr("ml/movies.csv", "movieId,title,genres\n2,Lake (1995),Drama\n")
        archive.writestr("../../README.txt", "terms")
    server.files[ARCHIVE] = data.getvalue()
    description, _, tables = datasets._MOVIELENS["ml-latest-small"]
    checksum = f"sha256:{hashlib.sha256(data.getvalue()).hexdigest()}"
    monkeypatch.setitem(datasets._MOVIELENS, "ml-latest-small", (description, checksum, tables))


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def test_the_printed_command_imports_the_download(server, movielens, tmp_path):
    result = server.run("ml-latest-small")
    assert result.stderr.index("Commercial use needs their permission") < result.stderr.index("Downloading")
    names = ["README.txt", "ml-latest-small.zip", "movies.csv", "ratings.csv"]
    assert list_files(tmp_path) == [f"data/ml-latest-small/{name}" for name in names]
    assert CliRunner().invoke(main, shlex.split(result.stdout)[1:]).exit_code == 0
    assert (tmp_path / "kb/movie_ratings.pl").read_text() == "0.8::likeMovie(1,2).\n"
    assert server.run("ml-latest-small").stdout == result.stdout
    assert server.requests == [ARCHIVE]


@pytest.mark.parametrize(
    ("body", "withheld", "message"),
    [
        (b"other bytes", 0, "does not match the checksum"),
        (b"half", 100, "closed the connection with 100 bytes missing"),
        (b"<!DOCTYPE html>", 0, "sent a web page"),
        (None, 0, "answered 404"),
    ],
)
def test_a_bad_download_is_not_kept(server, tmp_path, body, withheld, message):
    server.files[ARCHIVE], server.withheld = body, withheld
    result = server.run("ml-latest-small")
    assert (result.exit_code, list_files(tmp_path)) == (2, [])
    assert message in result.stderr


def test_a_changed_archive_is_noticed(server, movielens, tmp_path):
    server.run("ml-latest-small")
    (tmp_path / "data/ml-latest-small/ml-latest-small.zip").write_text("changed")
    assert "does not match its checksum" in server.run("ml-latest-small").stderr


def test_amazon_categories_are_imported_together(server):
    directory = "/data/amazon/productGraph/categoryFiles"
    for category in ("Digital_Music", "Books"):
        server.files[f"{directory}/ratings_{category}.csv"] = b"A1,B1,5.0,1400000000\n"
        server.files[f"{directory}/meta_{category}.json.gz"] = gzip.compress(b"{'asin': 'B1', 'categories': [['x']]}\n")
    result = server.run("amazon-2014:Digital_Music", "amazon-2014:Books")
    assert "no checksum is known for ratings_Books.csv" in result.stderr
    assert "music & book 1" in CliRunner().invoke(main, shlex.split(result.stdout)[1:]).stdout


def test_listing_terms_and_wrong_names_fetch_nothing(server):
    assert "ml-1m" in server.run().stdout
    assert "categoryFilesSmall/Books_5.json.gz" in server.run("amazon-2018:Books", "--5-core", "--terms").stdout
    assert "did you mean ml-100k" in server.run("ml100k").stderr
    assert "name a category" in server.run("amazon-2023:../x").stderr
    assert server.requests == []
