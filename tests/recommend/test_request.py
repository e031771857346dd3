"""The Python keywords, the command-line flags and the HTTP schema all derive from `Request`."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import logicrec as lr
from logicrec.recommend import request

PROGRAM = "likeMusic(ann,z). 0.1::likeMusic(U,a). 0.2::likeMusic(U,b). 0.3::likeMusic(U,c)."
NEW_FIELD = '    skip_prefix: str | None = define_option(None, "text", "Skip ids with this prefix.", metavar="TEXT")\n'
SCRIPT = """
import json, sys, types

# Step 1: a field in Request. The edited source replaces the module before anything imports it.
module = sys.modules["logicrec.recommend.request"] = types.ModuleType("logicrec.recommend.request")
exec(sys.stdin.read(), vars(module))

# Step 2: the code that uses it.
from logicrec.recommend.ranker import Ranker

def initialize(self, cache, domain, request, original=Ranker.__init__):
    original(self, cache, domain, request)
    if request.skip_prefix:
        self.allowed &= [not text.startswith(request.skip_prefix) for text in domain.items.texts]

Ranker.__init__ = initialize

from click.testing import CliRunner
from starlette.testclient import TestClient
import logicrec as lr
from logicrec.cli import main
from logicrec.web.app import create_app
from logicrec.web.model_reloader import ServedModel

path, options = sys.argv[1], {"user": "ann", "skip_prefix": "c"}
client = TestClient(create_app(ServedModel([path])), base_url="http://localhost")
flags = ["recommend", path, "--user", "ann", "--skip-prefix", "c", "--format", "json"]
lists = [
    lr.load(path).recommend(**options).to_json(),
    next(lr.load(path).recommend_each(skip_prefix="c")).to_json(),
    json.loads(CliRunner().invoke(main, flags).stdout),
    client.get("/recommend", params=options).json(),
    client.post("/recommend", json=options).json(),
]
help_texts = [CliRunner().invoke(main, ["recommend", "--help"]).stdout, client.get("/openapi.json").text]
print(json.dumps([[[item["item_id"] for item in result["items"]] for result in lists], help_texts]))
"""


@pytest.fixture(scope="module")
def program_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("request") / "model.pl"
    path.write_text(PROGRAM)
    return path


def test_new_field_becomes_a_keyword_a_flag_and_an_http_parameter(program_path):
    assert [item.item_id for item in lr.load(program_path).recommend("ann")] == ["c", "b", "a"]
    source = Path(request.__file__).read_text().replace("    include_seen: ", f"{NEW_FIELD}    include_seen: ")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, program_path], input=source, text=True)
    lists, help_texts = json.loads(output)
    assert lists == [["b", "a"]] * 5
    assert all("Skip ids with this prefix." in text for text in help_texts)


def test_recommend_has_and_documents_a_parameter_for_each_field():
    assert list(inspect.signature(lr.Recommender.recommend).parameters) == ["self", *request.OPTIONS]
    assert all(f" {name}: " in lr.Recommender.recommend.__doc__ for name in request.OPTIONS)


@pytest.mark.parametrize(
    ("method", "arguments", "keyword"),
    [
        ("recommend", ["ann"], "wehre"),
        ("recommend_all", [], "history"),
        ("explain", ["ann", "a"], "deny"),
        ("export", ["ann", "a"], "where"),
    ],
)
def test_option_that_a_method_would_ignore_is_rejected(program_path, method, arguments, keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        getattr(lr.load(program_path), method)(*arguments, **{keyword: None})


def test_iterator_of_ids_applies_to_each_target(example_model):
    table = example_model.recommend_all(users=["u17"], allow=iter(["mu5", "mo5"]), include_seen=True, explain=False)
    assert table.item_id.tolist() == ["mu5", "mo5"]
