"""The families of derived relations. Each `RelationFamily` at the top level of a module here is registered."""

import pkgutil
from functools import cache
from importlib import import_module

from logicrec.relations.family import RelationFamily


@cache
def load_families() -> dict[str, RelationFamily]:
    """Return all families by name, in the order of their modules' names and then of their definitions.

    Raises:
        ValueError: If two families have the same name.
    """
    families: dict[str, RelationFamily] = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for value in vars(import_module(module.name)).values():
            if isinstance(value, RelationFamily) and families.setdefault(value.name, value) is not value:
                raise ValueError(f"{module.name} defines a second relation family with name={value.name!r}")
    return families
