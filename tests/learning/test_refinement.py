import pytest

from logicrec.common.errors import InputError
from logicrec.learning.refinement import (
    build_general_head,
    enumerate_refinements,
    find_unusable_modes,
    has_redundant_literal,
    make_variable,
)
from logicrec.logic.parsing import parse_rules
from logicrec.logic.settings import Mode
from logicrec.logic.terms import Predicate, Var

TARGET = Predicate("likes", 2)
TYPES = {
    TARGET: ("user", "item"),
    Predicate("friend", 2): ("user", "user"),
    Predicate("tag", 3): ("item", "tag", "source"),
    Predicate("rare", 1): ("tag",),
}


def list_refinements(modes, scope=None, **flags):
    return enumerate_refinements(scope or build_general_head(TARGET, TYPES)[1], modes, TYPES, **flags)


def test_input_arguments_take_every_variable_of_their_type():
    [step] = list_refinements([Mode("friend", ("+", "-"))])
    assert str(step.literal) == "friend(A,C)"
    scope = step.extend_scope(build_general_head(TARGET, TYPES)[1])
    literals = [str(refinement.literal) for refinement in list_refinements([Mode("friend", ("+", "+"))] * 2, scope)]
    assert literals == ["friend(A,A)", "friend(A,C)", "friend(C,A)", "friend(C,C)"]


def test_constant_arguments_are_slots_until_filled():
    [step] = list_refinements([Mode("tag", ("+", "c", "c"))])
    assert [kind for _, kind in step.slots] == ["tag", "source"]
    assert str(step.fill_slots(["jazz", "'Wiki'"])) == "tag(B,jazz,'Wiki')"


def test_only_literals_without_new_variables_are_negated():
    refinements = list_refinements([Mode("friend", ("+", "-")), Mode("friend", ("+", "+"))], negation=True)
    assert [str(step.literal) for step in refinements] == ["friend(A,C)", "friend(A,A)", "\\+friend(A,A)"]


def test_new_variables_avoid_names_in_use():
    [step] = list_refinements([Mode("tag", ("+", "-", "-"))], {Var("B"): "item"})
    assert str(step.literal) == "tag(B,A,C)"
    assert str(make_variable(26)) == "V26"


def test_a_mode_is_unusable_until_another_introduces_its_type():
    rare = Mode("rare", ("+",))
    assert find_unusable_modes(TARGET, [rare, Mode("tag", ("+", "c", "c"))], TYPES) == {rare: "tag"}
    assert find_unusable_modes(TARGET, [rare, Mode("tag", ("+", "-", "c"))], TYPES) == {}


def test_a_mode_without_types_names_the_missing_declaration():
    with pytest.raises(InputError, match=r"base\(freind\(type,type\)\).*friend/2"):
        list_refinements([Mode("freind", ("+", "-"))])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("car(A,B), car(A,C)", True),
        ("car(A,B), long(B), car(A,C), long(C)", True),
        ("car(A,B), long(B), car(A,C), short(C)", False),
        ("car(A,B), long(B), car(A,C), \\+long(C)", False),
        ("car(A,B), car(B,C)", False),
        ("tag(A,x), tag(A,y)", False),
    ],
)
def test_detects_literals_that_the_others_imply(body, expected):
    (rule,) = parse_rules(f"t(A) :- {body}.", "rule")
    assert has_redundant_literal(rule.body, rule.head.args) == expected
