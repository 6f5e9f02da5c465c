"""The page in real Chromium, from a run with markup in every text."""

import shutil

import pytest

from dspy_cevolve.report import write_report
from tests.report.runs import MARKUP, SEED, holdout, small_run

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("browser") / "report.html"
    return write_report(small_run(MARKUP), path, holdout=holdout(40, 55, 70))


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, it must have asked for nothing else and logged no error."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    requests, errors, visited = [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))

    def visit(path):
        visited.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert (requests, errors) == (visited, [])


def click_on(frame, index):
    frame.locator(f"#individual-{index} use").click()
    return frame.locator("#individual")


def test_the_recommendation_is_on_the_first_screen(visit, report):
    page = visit(report)
    for name in ("reason", "gain", "answer-cost", "cost", "load"):
        box = page.locator(f"#{name}").bounding_box()
        assert box["y"] + box["height"] < 720
    assert [svg.bounding_box()["height"] > 100 for svg in page.locator("svg").all()] == [True] * 6


def test_a_click_on_the_lineage_shows_the_edit_and_its_feedback(visit, report):
    page = visit(report)
    panel = click_on(page, 2)
    assert panel.locator("del").all_text_contents() == [" ticket."]
    assert panel.locator("ins").all_text_contents() == [" complaint."]
    assert panel.locator(".feedback").text_content() == f"feedback b {MARKUP}"
    assert "Not scored on the validation examples. Dropped. It lost." in click_on(page, 3).inner_text()

    assert "A merge of child 4 and child 1 (member 1)." in click_on(page, 5).inner_text()
    panel.get_by_role("button", name="child 4").click()
    assert panel.locator(".added").text_content() == f"text: {MARKUP}\nlabel: x"
    assert [mark.get_attribute("id") for mark in page.locator(".chosen").all()] == ["individual-4", "point-4"]
    assert page.locator("#individual-4").evaluate("mark => getComputedStyle(mark).outlineStyle") == "solid"


def test_a_point_of_the_map_has_a_name_and_shows_its_child(visit, report):
    page = visit(report)
    assert page.locator("#point-3 title").text_content() == "Child 3"
    page.locator("#point-3 use").click()
    assert page.locator("#individual h3").inner_text().startswith("Child 3")


def test_a_prompt_is_copied_without_headings_or_deleted_words(visit, report):
    page = visit(report)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for seat, text in enumerate([f"{SEED} Refunds are billing. {MARKUP}", "Label the complaint."]):
        member = page.locator(".member").nth(seat)
        member.get_by_role("button", name="Copy").click()
        member.get_by_role("button", name="Copied").wait_for()
        assert page.evaluate("() => navigator.clipboard.readText()") == text


def test_the_lineage_can_be_walked_by_keyboard(visit, report):
    page = visit(report)
    page.get_by_role("button", name="Previous").press("Enter")
    page.get_by_role("button", name="Previous").press("Enter")
    assert page.locator("#individual h3").inner_text().startswith("Seed")
    page.get_by_label("Individual", exact=True).press("ArrowDown")
    assert "Copied to island 3 in iteration 2." in page.locator("#individual").inner_text()


def test_markup_stays_text(visit, report):
    page = visit(report)
    for index in range(6):
        click_on(page, index)
        assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert page.evaluate("() => window.ran") is None
    for place in ("header > .context:first-child", "#notes", "#members", "#flips", "#settings", "#individual"):
        assert MARKUP in page.locator(place).text_content()


def test_on_a_phone_nothing_scrolls_sideways_and_no_figure_is_cut_off(visit, report):
    page = visit(report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    boxes = [svg.bounding_box() for svg in page.locator("svg").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)


def test_in_a_notebook_the_page_works_and_is_kept_apart(visit, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<!doctype html><meta charset=utf-8>{small_run(MARKUP)._repr_html_()}", encoding="utf-8")
    page = visit(notebook)
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Lineage").click()
    assert click_on(frame, 2).locator(".feedback").text_content() == f"feedback b {MARKUP}"
    frame.locator(".member").nth(1).get_by_role("button", name="Copy").click()
    frame.get_by_role("button", name="Copied").wait_for()
    assert frame.locator("body").evaluate("() => getSelection().toString().trim()") == "Label the complaint."
    assert page.evaluate("() => document.querySelector('iframe').contentDocument") is None
