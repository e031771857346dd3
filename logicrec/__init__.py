"""Explainable recommendation by probabilistic logic programming with neural predicates."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0.dev0"

# A docstring of ProbLog 2.3 has an invalid escape sequence, which is reported whenever its bytecode is not cached.
# The pattern matches the module name, and the file path that Python 3.14 and earlier use in its place.
warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*[/\\])?problog[./\\]")

if TYPE_CHECKING:
    from logicrec.api.learning import learn as learn
    from logicrec.api.loading import load as load
    from logicrec.api.training import train as train
    from logicrec.common.errors import InputError as InputError
    from logicrec.common.errors import LimitError as LimitError
    from logicrec.common.errors import LogicrecError as LogicrecError
    from logicrec.common.errors import LogicrecWarning as LogicrecWarning
    from logicrec.common.errors import UnknownIdError as UnknownIdError
    from logicrec.data.knowledge_base import KnowledgeBase as KnowledgeBase
    from logicrec.editing.forget import forget as forget
    from logicrec.editing.reimport import import_tables as import_tables
    from logicrec.editing.update import update as update
    from logicrec.evaluation.evaluate import evaluate as evaluate
    from logicrec.inference.query import query as query
    from logicrec.inference.tasks.decisions import choose_decisions as choose_decisions
    from logicrec.inference.tasks.lfi import learn_parameters as learn_parameters
    from logicrec.inference.tasks.worlds import find_mpe as find_mpe
    from logicrec.inference.tasks.worlds import sample_worlds as sample_worlds
    from logicrec.neural.programs import NeuralProgram as NeuralProgram
    from logicrec.recommend.recommender import Recommender as Recommender
    from logicrec.tables.reader import TableSource as TableSource

# Names load on first use, so that the command line starts at once and torch stays optional.
_MODULES_BY_NAME = {
    "InputError": "common.errors",
    "KnowledgeBase": "data.knowledge_base",
    "LimitError": "common.errors",
    "LogicrecError": "common.errors",
    "LogicrecWarning": "common.errors",
    "NeuralProgram": "neural.programs",
    "import_tables": "editing.reimport",
    "Recommender": "recommend.recommender",
    "TableSource": "tables.reader",
    "UnknownIdError": "common.errors",
    "choose_decisions": "inference.tasks.decisions",
    "evaluate": "evaluation.evaluate",
    "find_mpe": "inference.tasks.worlds",
    "forget": "editing.forget",
    "learn": "api.learning",
    "learn_parameters": "inference.tasks.lfi",
    "load": "api.loading",
    "query": "inference.query",
    "sample_worlds": "inference.tasks.worlds",
    "train": "api.training",
    "update": "editing.update",
}
__all__ = list(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'logicrec' has no attribute {name!r}")
    return getattr(import_module(f"logicrec.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULES_BY_NAME])
