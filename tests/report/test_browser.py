"""The page in real Chromium, from a calibrated vote and from a run with markup in every text."""

import shutil
from dataclasses import replace

import dspy
import pytest

from dspy_cevolve import Consensus, compare
from dspy_cevolve.report import write_report
from tests.report import kinds
from tests.report.runs import MARKUP, SEED, small_run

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
    members = [kinds.labeller(f"Rule {number}.") for number in range(3)]
    with dspy.context(lm=kinds.lm("voter")):
        vote = Consensus(members, "weighted").calibrate(kinds.rows(range(60)), kinds.is_right)
        programs = {"seed": kinds.labeller(), "best member": members[0], "vote": vote}
        tested = compare(programs, kinds.rows(kinds.TEST), kinds.is_right)
    run = replace(small_run(MARKUP), calibration=vote.calibration.dump(), holdout=tested.to_dict())
    path = tmp_path_factory.mktemp("browser") / "report.html"
    return write_report(run, path, command="cevolve predict run NEW.csv")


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
    frame.locator(f'#lineage [data-prompt="{index}"]').click()
    return frame.locator(f"#prompt-{index}")


def test_the_first_screen_has_the_verdict_the_table_and_a_command_but_no_figure(visit, report):
    page = visit(report)
    for part in ("#gain", "#ways", ".command:visible"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 720
    assert page.locator("svg:visible").count() == 0
    page.get_by_role("link", name="How the search went").click()
    assert [svg.bounding_box()["height"] > 100 for svg in page.locator("svg:visible").all()] == [True] * 4


def test_the_chosen_way_and_precision_give_the_threshold_and_the_command_that_is_copied(visit, report):
    page = visit(report)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    command, ways = page.locator(".command:visible"), page.locator(".way")
    threshold = ways.last.locator('[data-label="Review below"]:visible')
    for precision in page.locator("#precisions input").all()[1:3]:
        precision.check()
        assert command.inner_text() == f"cevolve predict run NEW.csv --review-below {float(threshold.inner_text())}"
    page.get_by_label("no review").check()
    ways.last.get_by_role("radio").press("ArrowDown")  # from the last way, the keyboard goes round to the first
    page.get_by_role("button", name="Copy").first.press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("() => navigator.clipboard.readText()") == "cevolve predict run NEW.csv --stop-at 0.0"
    assert page.locator(".python:visible").inner_text().endswith("ensemble.stop_at = 0.0")


def test_a_class_links_to_its_errors_and_links_move_the_focus_the_address_and_back(visit, report):
    page = visit(report)
    page.get_by_role("link", name="Classes").press("Enter")
    assert page.url.endswith("#classes") and page.evaluate("() => document.activeElement.id") == "classes"
    row = page.locator("#classes tbody tr").last
    row.get_by_role("link").click()
    errors, header = page.locator("tbody:target"), page.locator("#errors thead th").first
    assert set(errors.locator("td:nth-child(2)").all_inner_texts()) == {row.locator("th").inner_text()}
    assert 0 <= header.bounding_box()["y"] < errors.bounding_box()["y"] < 720
    assert page.evaluate(
        "() => [...document.querySelectorAll('main *')].every(e => getComputedStyle(e).overflowY != 'auto')"
    )
    page.go_back()
    assert page.url.endswith("#classes")


def test_a_member_links_into_the_closed_section_and_a_mark_opens_its_prompt(visit, report):
    page = visit(report)
    page.locator("#members").get_by_role("link", name="Child 5").click()
    assert "A merge of Child 4 and Child 1" in page.locator("#prompt-5:visible").inner_text()
    page.locator("#prompt-5").get_by_role("link", name="Child 4").press("Enter")
    assert page.locator("#prompt-4:visible .added").text_content() == f"text: {MARKUP}\nlabel: x"
    panel = click_on(page, 2)
    assert panel.is_visible() and page.url.endswith("#prompt-2")
    assert panel.locator("del, ins").all_text_contents() == [" ticket.", " complaint."]
    assert page.locator('#diversity [data-prompt="3"] title').text_content() == "Child 3"


def test_a_prompt_is_copied_without_headings_or_deleted_words(visit, report):
    page = visit(report)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for seat, text in enumerate([f"{SEED} Refunds are billing. {MARKUP}", "Label the complaint."]):
        member = page.locator(".member").nth(seat)
        member.get_by_text("The whole prompt").click()
        member.get_by_role("button", name="Copy").click()
        member.get_by_role("button", name="Copied").wait_for()
        assert page.evaluate("() => navigator.clipboard.readText()") == text


def test_markup_stays_text(visit, report):
    page = visit(report)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.evaluate("() => window.ran") is None
    for place in ("#context", "#notes", "#members", "#settings", "#prompt-1 .feedback", "#prompt-1 .reply"):
        assert MARKUP in page.locator(place).text_content()


def test_on_a_phone_nothing_scrolls_sideways_and_no_figure_is_cut_off(visit, report):
    page = visit(report)
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("() => document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("() => document.documentElement.scrollWidth") == 390
    boxes = [svg.bounding_box() for svg in page.locator("svg").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)


def test_in_a_notebook_the_page_works_and_is_kept_apart(visit, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<!doctype html><meta charset=utf-8>{small_run(MARKUP)._repr_html_()}", encoding="utf-8")
    page = visit(notebook)
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="How the search went").click()
    assert click_on(frame, 2).locator("ins").inner_text() == " complaint."
    frame.get_by_role("button", name="Copy").first.click()
    frame.get_by_role("button", name="Copied").wait_for()
    assert "Consensus.from_file" in frame.locator("body").evaluate("() => getSelection().toString()")
    assert page.evaluate("() => document.querySelector('iframe').contentDocument") is None
