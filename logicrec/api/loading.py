"""Opening a saved model as a recommender."""

from os import PathLike

from logicrec.editing.model_directory import read_current_model
from logicrec.neural import check_device_name
from logicrec.recommend.recommender import Recommender


def load(*paths: str | PathLike[str], target: str | None = None, device: str = "auto") -> Recommender:
    """Open a saved model.

    Args:
        *paths: One model directory, or ProbLog files that together hold rules and their facts.
        target: For ProbLog files, a target predicate in addition to those that their settings declare.
        device: Where the model's networks run: `cpu`, `cuda`, or `auto` for a GPU if there is one.

    Returns:
        A recommender for the model.

    Raises:
        InputError: If a path is missing, the model is damaged or has a newer format, or `device` is invalid.
    """
    check_device_name(device)
    model = read_current_model(paths, target)
    model.scorer.move_to_device(device)
    return Recommender(model)
