"""Settings are parsed when a program loads, and validated only by `check_settings`."""

import warnings

import pytest
from problog.program import PrologString

from logicrec import KnowledgeBase
from logicrec.common.errors import InputError, LogicrecWarning
from logicrec.logic.declarations import format_settings
from logicrec.logic.parsing import parse_rules
from logicrec.logic.settings import Mode, Settings
from logicrec.logic.terms import Predicate

VALID_PROGRAM = "likes(u1,a). genre(a,jazz). base(likes(user,item)). base(genre(item,genre)). mode(genre(+,c)).\n"


def test_every_declaration_is_read_and_written_back():
    kb = KnowledgeBase.parse(
        """base(p(a,'B c')). base(p(a,'B c')). mode(p(+,-)). mode(p('-',c)). modes(p(-,-)). learn(p(a,b)). learn(p/2).
        example_mode(balance). option(negation,off). option(threshold,0.8). option(name,'A b'). grammar(default).
        shape(like(U,I), [liked(U,J), \\+next(J,I,_), I \\= J]). ratings(p/2). context(q/3, mood/2)."""
    )
    p = Predicate("p", 2)
    assert kb.settings == Settings(
        targets=[p],
        types={p: ("a", "B c")},
        modes=[Mode("p", ("+", "-")), Mode("p", ("-", "c"))],
        example_mode="balance",
        options={"negation": "off", "threshold": "0.8", "name": "A b"},
        grammars=["default"],
        shapes=parse_rules("like(U,I) :- liked(U,J), \\+next(J,I,_), I \\= J."),
        ratings=[p],
        contexts={Predicate("q", 3): Predicate("mood", 2)},
    )
    assert kb.rules == []
    written = format_settings(kb.settings)
    assert KnowledgeBase.parse(written).settings == kb.settings
    assert len(list(PrologString(written))) == written.count("\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mode(artist(+,-)).", r"mode\(artist\(\+,-\)\) has no base/1"),
        ("mode(genra(+,c)).", "did you mean genre/2"),
        ("mode(genre(+,x)).", "mark each argument"),
        ("learn(like/2).", "no facts for like/2; did you mean likes/2"),
        ("learn(likes).", "name and an arity"),
        ("base(genre(film,genre)).", r"already has the types \(item,genre\), from line 1"),
        ("base(artist(Item,Artist)).", "lower case"),
        ("example_mode(balanced).", "did you mean balance"),
        ("shape(like(U,I), liked(U,I)).", "list of literals"),
    ],
)
def test_invalid_declarations_raise_with_their_line(tmp_path, line, cause):
    (tmp_path / "s.pl").write_text(VALID_PROGRAM + line)
    kb = KnowledgeBase.load(tmp_path / "s.pl")
    with pytest.raises(InputError, match=rf"s\.pl:2: .*{cause}"):
        kb.check_settings()


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("base(year(film,year)). year(a,1). mode(year(+,c)).", "type film"),
        ("base(year(item,year)). year('A',1). mode(year(+,c)).", "such as 'A', match none"),
        ("base(genres(item,genre)). mode(genres(+,c)).", "no facts for genres/2; did you mean genre/2"),
    ],
)
def test_ineffective_mode_emits_warning(lines, reason):
    with pytest.warns(LogicrecWarning, match=f"joins nothing: .*{reason}"):
        KnowledgeBase.parse(VALID_PROGRAM + lines).check_settings([Predicate("likes", 2)])


@pytest.mark.parametrize(
    ("line", "hint"), [("option(treshold,0.6).", "did you mean threshold"), ("option(repeats,true).", "on or off")]
)
def test_mistyped_option_emits_warning(line, hint):
    with pytest.warns(LogicrecWarning, match=f":2: .*has no effect.*{hint}"):
        KnowledgeBase.parse(VALID_PROGRAM + line).check_settings([Predicate("likes", 2)])


def test_user_predicates_named_like_declarations_pass():
    user_facts = "context(u1,work). shape(a,round). ratings(a). base(ratings(item)). base(nn(item)). mode(nn(+))."
    with warnings.catch_warnings(action="error"):
        KnowledgeBase.parse(VALID_PROGRAM + user_facts).check_settings(
            [Predicate("likes", 2)], external=[Predicate("nn", 1)]
        )
