"""A new relation family needs one module and one grammar line. The module is the example of docs/relations.md."""

import random
import re
import sys
from pathlib import Path

import pytest

import logicrec as lr
from logicrec.relations import families

DOCUMENTATION = (Path(__file__).parents[2] / "docs" / "relations.md").read_text(encoding="utf-8")
MODULE_SOURCE, GRAMMAR_LINE = re.findall(r"```\w+\n(.*?)```", DOCUMENTATION.split("## Adding a")[1], re.DOTALL)


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    """Return a function that adds a module with the given source to the `families` package for one test."""

    def write_module(source):
        (tmp_path / "sequels.py").write_text(source)
        monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
        families.load_families.cache_clear()

    yield write_module
    sys.modules.pop(f"{families.__name__}.sequels", None)
    families.load_families.cache_clear()


def generate_knowledge_base():
    """Each of 300 series has three volumes and one reader, who reads two consecutive ones."""
    generator = random.Random(0)
    lines = ["base(likeBook(user,book)). learn(likeBook/2).", GRAMMAR_LINE]
    for series in range(300):
        lines += [f"bookTitle(b{series}_{volume},'Saga{series} {volume}')." for volume in (1, 2, 3)]
        first = generator.choice([1, 2])
        lines += [f"likeBook(u{series},b{series}_{volume})." for volume in (first, first + 1)]
        # Single ratings by other users make the held-out volumes candidates.
        lines += [f"likeBook(v{series}_{volume}_{copy},b{series}_{volume})." for volume in (1, 2, 3) for copy in (1, 2)]
    return lr.KnowledgeBase.parse("\n".join(lines))


def test_a_new_family_is_learned_explained_saved_and_updated(install_module, tmp_path, monkeypatch):
    with pytest.raises(lr.InputError, match="sequel/2 is neither a grammar symbol"):
        lr.learn(generate_knowledge_base())
    install_module(MODULE_SOURCE)

    model = lr.learn(generate_knowledge_base())
    [rule] = [str(rule) for rule in model.rules if "bookSequel(" in str(rule)]
    # The data has only gaps of 1, so the likelihood pushes the exponent down to its bound.
    assert -1.5 <= float(re.search(r"Gap\*\*\((.*?)\)", rule)[1]) < -1.0
    recommendations = model.recommend(history=["b7_1"], n=2)
    assert [item.item_id for item in recommendations] == ["b7_2", "b7_3"]
    assert recommendations[0].reasons[0].text == 'You liked "Saga7 1", and this continues it.'

    model.save(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(f"{families.__name__}.sequels.compute_sequels", lambda _: pytest.fail("computed, not saved"))
        loaded = lr.load(tmp_path / "model")
        assert loaded.recommend(history=["b7_1"], n=2) == recommendations

    updated = loaded.updated(facts=lr.KnowledgeBase.parse("bookTitle(new,'Saga7 4')."))
    [best] = updated.recommend(history=["b7_3"], n=1)
    assert (best.item_id, best.reasons[0].text) == ("new", 'You liked "Saga7 3", and this continues it.')


def test_duplicate_family_names_are_rejected(install_module):
    install_module(MODULE_SOURCE.replace('name="sequel"', 'name="next"'))
    with pytest.raises(ValueError, match="second relation family with name='next'"):
        families.load_families()
