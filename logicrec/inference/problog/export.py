"""Export of one prediction as a self-contained ProbLog program."""

from collections.abc import Sequence

from logicrec.inference.grounding.database import Database
from logicrec.inference.grounding.value_codec import ValueCodec
from logicrec.inference.problog.program_writer import format_theory_program
from logicrec.logic.terms import Literal, Rule


def export_program(engine: Database, rules: Sequence[Rule], example: Sequence[str], recursive: bool = False) -> str:
    """Return a ProbLog program with one query, whose answer is the probability that a theory predicts an example.

    The program holds the theory, the background rules that it needs, and the facts that they read for this example.
    Observed facts of the target predicate are renamed.

    Args:
        engine: The engine over the background knowledge.
        rules: The theory: rules and vetoes of one target predicate.
        example: The canonical text of each argument of the target.
        recursive: Whether a body literal of the target reads the theory's predictions instead of observed facts.
    """
    if not rules:
        return "predicted :- fail.\n\nquery(predicted).\n"
    codec = ValueCodec(engine.symbols)
    text, name = format_theory_program(
        engine, rules, list(map(codec.make_constant_column, example)), 1, codec, recursive
    )
    return f"{text}\nquery({Literal(name, tuple(example))}).\n"
