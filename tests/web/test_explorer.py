"""The pages in a real Chromium, which `.ci/install-browser` installs."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.shop import TITLES, TOKEN

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    """A function that opens a page. The test fails if the page loads an external resource or has a script error."""
    context, errors = browser.new_context(viewport={"width": 1360, "height": 900}), []

    def navigate(client, path=""):
        page, base_url = context.new_page(), f"http://127.0.0.1:{client.base_url.port}/"
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(base_url) or errors.append(request.url))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.goto(base_url + path)
        return page

    yield navigate
    context.close()
    assert errors == []


def expect_list(page, expected):
    expect(page.locator("#list .name b")).to_have_text([item.title for item in expected])
    expect(page.locator("#list .first")).to_have_text([item.reasons[0].text for item in expected])


def select_suggestion(page, selector, text, option):
    page.fill(selector, text)
    page.locator(f"{selector}-options li").filter(has=page.get_by_text(option, exact=True)).first.click()


def test_user_lists_show_shares_and_a_graph(open_page, example_client, example_model):
    page = open_page(example_client)
    expect(page.locator("#list .item")).to_have_count(10)
    select_suggestion(page, "#user", "u17", "u17")
    expect_list(page, example_model.recommend("u17", target="music"))
    page.locator("#domains").get_by_role("button", name="movie").click()
    expect_list(page, movies := example_model.recommend("u17", target="movie"))
    page.locator("#list .item").nth(2).click()
    expect(page.locator("#why h1")).to_have_text(movies[2].title)
    strongest = movies[2].reasons[0]
    expect(page.locator("#why .reason summary").first).to_have_text(f"{strongest.share:.0%}{strongest.text}")
    expect(page.locator(".graph .share").first).to_have_text(f"{strongest.share:.0%}")
    history = {entry["title"] for entry in example_client.get("/history?user=u17").json()["ratings"]}
    assert set() < set(page.locator(".graph .source:not(.general) text").all_text_contents()) <= history
    page.locator("#why .reason summary").first.click()
    expect(page.locator("#why .proof code").first).to_have_text(strongest.rule)
    page.reload()
    expect_list(page, movies)


def test_removing_a_rating_changes_the_list_and_undo_restores_it(open_page, example_client, example_model):
    page, before = open_page(example_client, "#user=u17&domain=music"), example_model.recommend("u17", target="music")
    expect_list(page, before)
    terms = list(example_model.formula("u17", "music").terms())
    terms.remove([term for term in terms if not term.domain][-1])
    after = example_model.recommend("u17", query=" & ".join(map(str, terms)), target="music")
    assert [item.item_id for item in after] != [item.item_id for item in before]
    page.locator(".ratings .icon").first.click()
    expect_list(page, after)
    expect(page.locator("#list .tag").first).to_be_visible()
    page.get_by_text("Undo changes").click()
    expect_list(page, before)
    page.locator(".graph .source:not(.general) text").first.click()
    expect(page.locator("#reset")).to_be_visible()


def test_new_user_builds_a_history_and_filters(open_page, example_client, example_model):
    page = open_page(example_client, "#user=u17&domain=music")
    expect(page.locator("#list .item")).to_have_count(10)
    page.get_by_role("button", name="Someone new").click()
    expect_list(page, example_model.recommend(history=[], target="music"))
    page.fill("#search", "distant prairie ii")
    page.press("#search", "Enter")
    added = example_client.get("/items?q=distant prairie ii").json()["items"][0]
    options = {"history": {added["domain"]: [added["item_id"]]}, "target": "music"}
    expect_list(page, example_model.recommend(**options))
    page.fill("#where", "musicGenra(I,x)")
    page.press("#where", "Enter")
    expect(page.locator("#notice")).to_contain_text("did you mean musicGenre/2")
    page.fill("#where", "musicGenre(I,'Jazz')")
    page.press("#where", "Enter")
    expect_list(page, example_model.recommend(**options, where="musicGenre(I,'Jazz')"))


def test_rules_can_be_sorted_and_searched(open_page, example_client, example_model):
    page, rules = (
        open_page(example_client),
        [str(rule) for rule in example_model.rules if rule.head.name == "likeMusic"],
    )
    expect(page.locator("#list .item")).to_have_count(10)
    page.click("#show-rules")
    page.select_option("#rule-order", "number")
    expect(page.locator(".rule > p")).to_have_text(rules)
    page.fill("#rule-search", "likedBook")
    expect(page.locator(".rule")).to_have_count(sum("likedbook" in rule.lower() for rule in rules))


def test_page_prompts_for_the_token_and_escapes_titles(open_page, shop_client, shop_model):
    page = open_page(shop_client, "#user=ann")
    page.fill("#token", "wrong")
    page.press("#token", "Enter")
    expect(page.locator("dialog")).to_contain_text("That was not the token")
    page.fill("#token", TOKEN)
    page.press("#token", "Enter")
    expect(page.locator("#list .name b")).to_have_text([item.title for item in shop_model.recommend("ann")])
    assert sorted(page.locator("#list .name b, .ratings .title").all_text_contents()) == sorted(TITLES)
    page.locator("#list [data-id=m1] .item").click()
    expect(page.locator("#why h1")).to_have_text(TITLES[1])
    expect(page.locator("#why .reason").first).to_contain_text(TITLES[0])
    select_suggestion(page, "#search", "img", TITLES[1])
    expect(page.locator(".ratings .added .title")).to_have_text(TITLES[1])
    assert page.locator("main :is(script, img)").count() == 0
    assert page.evaluate("window.ran") is None


def test_api_page_sends_a_request(open_page, example_client):
    page = open_page(example_client, "docs")
    operation = page.locator(".operation").filter(has=page.locator("summary code", has_text="/users"))
    operation.locator("summary").click()
    operation.locator("[name=q]").fill("u17")
    operation.get_by_role("button", name="Send").click()
    expect(operation.locator("pre")).to_contain_text('"user_id": "u17"')
