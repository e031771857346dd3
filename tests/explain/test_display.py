"""Rendering results as terminal text and as notebook HTML."""

from html.parser import HTMLParser

import pytest

from logicrec.explain.render_text import format_percent, render_item_lines, render_list_lines
from logicrec.recommend.results import Explanation, Reason, Recommendation, Recommendations, Veto

ITEM = Recommendation(
    "m1",
    "Abbey\nRoad",
    0.061,
    [
        Reason("0.036::a :- b.", ["b", "c"], 0.697, "First.", instances=2),
        Reason("0.01::a :- d.", ["d"], 0.3, "Second."),
        Reason("0.001::a.", [], 0.003, "Third."),
    ],
    [Veto(r"0.25::\+a :- e.", ["e"], 0.75, "Veto.")],
)


class ParsedPage(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))

    def handle_data(self, data):
        self.text += data


def test_list_renders_as_text():
    assert list(render_list_lines("ann", "music", [ITEM], 1 / 672)) == [
        "music for ann",
        f" 1. {'Abbey Road [m1]':60}  6.1%, 41x the average",
        "     70%  First.",
        "          0.036::a :- b.  % the strongest of 2",
        "     30%  Second.",
        "     <1%  1 weaker reason",
        "   x0.75  Against it: Veto.",
    ]
    assert list(render_list_lines(None, "music", [], 0.0)) == ["music for someone new: no item passes"]


def test_explanation_text_has_all_reasons_and_facts():
    verdict = Explanation("ann", "music", ITEM, 3, 10, 0.01, False).verdict
    lines = [line.strip() for line in render_item_lines(ITEM, verdict, 0.0)]
    assert lines[1] == "It is number 3 of the top 10."
    assert {"<1%  Third.", "b", "c", "d", "e", r"0.25::\+a :- e."} <= set(lines)


@pytest.mark.parametrize(("probability", "result"), [(0, "0.0%"), (0.00004321, "0.0043%"), (0.00996, "1.0%")])
def test_small_probability_keeps_two_significant_digits(probability, result):
    assert format_percent(probability) == result


def test_lists_items_and_explanations_render_as_html(example_model):
    recommendations = example_model.recommend("u17", n=3, target="music")
    page = ParsedPage(recommendations)
    assert [tag for tag, _ in page.tags].count("tr") == 1 + 3
    for item in recommendations:
        assert all(part in page.text for part in (item.title, format_percent(item.probability), item.reasons[0].rule))
        assert all(reason.text in page.text for reason in item.reasons)
    assert recommendations[0].reasons[-1].text in ParsedPage(recommendations[0]).text
    assert "It is number 2 of the top 10." in ParsedPage(example_model.explain("u17", recommendations[1].item_id)).text
    assert "×0.75Against it: Veto." in ParsedPage(ITEM).text
    assert "no item passes" in ParsedPage(Recommendations("ann", "music")).text


@pytest.mark.parametrize("text", ["<script>x</script>", '"><img src=x onerror=y>', "=1+1", "&amp;", "a'). evil("])
def test_titles_are_escaped_in_html(text):
    def render_page(value):
        item = Recommendation(
            value, value, 0.5, [Reason(value, [value], 1.0, value)], [Veto(value, [value], 0.5, value)]
        )
        return ParsedPage(Recommendations(value, value, [item]))

    assert render_page(text).tags == render_page("WORD").tags
    assert render_page(text).text == render_page("WORD").text.replace("WORD", text)
