"""For each kind of verdict: every snippet and command on the page runs, and serves what its row says."""

import csv
import os
import re
import shlex
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import dspy
import pytest

from benchmarks.server import Server
from dspy_cevolve import ConfigError, load_run
from dspy_cevolve.cli.main import main
from dspy_cevolve.voting.calibration import Calibration
from tests.report import kinds
from tests.report.reading import cells, parse

pytestmark = pytest.mark.usefixtures("without_figures")
COMMAND_ROWS = 3


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`made(name)` enters that kind's folder, and gives the kind, its page and its run."""

    @cache
    def make(name):
        os.chdir(folder := tmp_path_factory.mktemp(name))
        kind = kinds.KINDS[name](server.url)
        return folder, kind, parse(Path("run/report.html").read_text(encoding="utf-8")), load_run("run")

    def enter(name):
        folder, *rest = make(name)
        os.chdir(folder)
        return rest

    with Server(kinds.reply) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.getbasetemp())
        yield enter


def share(text):
    return float(re.search(r"([\d.]+)%", text)[1]) / 100


def offers(page, way):
    """For each precision that it is offered with, the snippets by language."""
    for panel in page.having("data-way", str(way)):
        if snippets := {pre.attributes["class"]: pre.raw for pre in panel.all("pre")}:
            yield panel.attributes["data-precision"], snippets


def pasted(code, kind, monkeypatch):
    """The names that the code leaves, and the settings that it configures."""
    names, settings = dict(kind.names), {"lm": kind.lm}

    def configure(**given):
        settings.update(given)
        contexts.enter_context(dspy.context(**given))

    monkeypatch.setattr(dspy, "configure", configure)
    with dspy.context(lm=kind.lm), ExitStack() as contexts:
        exec(code, names)
    return names, settings


@pytest.mark.parametrize("name", kinds.KINDS)
def test_what_is_pasted_serves_what_the_row_says(made, name, monkeypatch, caplog):
    kind, page, run = made(name)
    Path("NEW.csv").write_text("text\n" + "".join(f"{one.text}\n" for one in kind.examples[:COMMAND_ROWS]))
    caplog.clear()
    ways = page.having("class", "way")
    assert page.all("h1")[0].text == run.verdict.headline and sum("as saved" in way.text for way in ways) == 1
    for number, way in enumerate(ways):
        predictions, commands = None, {}
        for precision, snippets in offers(page, number):
            row, (names, settings) = cells(way, precision), pasted(snippets["python"], kind, monkeypatch)
            ensemble = names["ensemble"]
            if predictions is None:
                with dspy.context(**settings):
                    predictions = [ensemble(text=one.text) for one in kind.examples]
                assert_serves(ensemble, run, row, kind, predictions)
            reviewed = [names["needs_review"](one) for one in predictions] if precision != "None" else []
            if reviewed:
                assert f"{names['threshold']:.3f}" == row["Review below"] and row["Review below"] in snippets["python"]
                served = ensemble.calibration.served(ensemble._stopping).confidences
                assert (served < names["threshold"]).mean() == pytest.approx(share(row["Sent to a person"]), abs=0.03)
                assert fmean(reviewed) == pytest.approx(share(row["Sent to a person"]), abs=0.25)
            assert ("command" in snippets) == kind.has_command
            if kind.has_command:
                assert commands.setdefault(snippets["command"], reviewed) == reviewed
        assert predictions
        for command, reviewed in commands.items():
            assert_command_agrees(command, predictions, reviewed)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def assert_serves(ensemble, run, row, kind, predictions):
    """Exactly by the ensemble's own calibration, and within the noise of the examples by what it really answers."""
    births = {birth.id: birth for birth in run.lineage}
    prompts = [[one.signature.instructions for one in member.predictors()] for member in ensemble.members]
    assert prompts == [list(births[name].instructions.values()) for name in run.deployed().members]
    if not (calibration := ensemble.calibration):
        assert row["Score"] == f"{run.verdict.deployed.score:.1%}"
        return
    cost = calibration.cost(ensemble._stopping)
    assert (row["Score"], row["Calls"]) == (f"{calibration.score(ensemble._stopping):.1%}", f"{cost.calls:.2f}")
    scores = list(map(kind.metric, kind.examples, predictions))
    assert fmean(scores) == pytest.approx(share(row["Score"]), abs=0.2)
    asked = fmean(sum(vote.status != "skipped" for vote in one.ballot.votes) for one in predictions)
    assert asked * len(ensemble.members[0].predictors()) == pytest.approx(float(row["Calls"]), rel=0.2)
    if worst := row.get("Worst class, by recall"):
        found = [score for score, one in zip(scores, kind.examples, strict=True) if worst.startswith(one.label)]
        assert fmean(found) == pytest.approx(share(worst), abs=0.3)


def assert_command_agrees(command, predictions, reviewed):
    program, *words = shlex.split(command)
    assert program == "cevolve" and main(words) == 0
    with Path("NEW-labelled.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    answers = [(one["label"], float(one.get("confidence", 0))) for one in written]
    assert answers == [(one.label, one.ballot.confidence or 0) for one in predictions[:COMMAND_ROWS]]
    assert [one["review"].lower() == "true" for one in written if "review" in one] == reviewed[:COMMAND_ROWS]


def test_the_kinds_are_what_they_are_named(made):
    vote, fitted, cascade, seed, earlier, untested, compound, stopped = (made(one)[2] for one in list(kinds.KINDS)[:8])
    assert (vote.verdict.members, vote.verdict.deploy) == (3, "evolved")
    assert (fitted.verdict.members, fitted.verdict.fitted_rule) == (1, True)
    assert cascade.verdict.several_models and cascade.verdict.members == 2
    assert (seed.verdict.headline, earlier.verdict.headline) == ("Keep the seed", "Keep the earlier ensemble")
    assert untested.verdict.basis != "test" and stopped.stop_reason == "interrupted"
    assert made("command-seed-1")[2].verdict.headline == "Keep the seed" and len(compound.members) == 3
    assert len(compound.settings["predictors"]) == 2 and compound.calibration["labels"] is None


def test_a_vote_can_be_served_more_cheaply_and_each_way_has_its_own_threshold(made):
    _, page, _ = made("vote")
    ways = page.having("class", "way")
    precisions = [one.attributes["value"] for one in page.having("name", "precision")]
    calls = [float(cells(way)["Calls"]) for way in ways]
    assert calls == sorted(set(calls)) and (calls[0], calls[-1]) == (1, 3) and len(precisions) > 2
    assert len({cells(way, precisions[1]).get("Review below") for way in ways}) > 1
    assert "members[0]" not in page["serve"]  # it has no ballot
    for cheaper, dearer in pairwise(ways):  # a dearer way scores more, or reviews less
        sent = [
            [share(cells(way, one).get("Sent to a person", "101%")) for one in precisions] for way in (dearer, cheaper)
        ]
        gains = share(cells(dearer)["Score"]) > share(cells(cheaper)["Score"]) or any(map(float.__lt__, *sent))
        assert gains or "as saved" in dearer.text


def test_the_highest_precision_that_the_command_finds_is_a_choice(made):
    for name in ("vote", "command-finished-2"):
        _, page, run = made(name)
        offered = [float(one.attributes["value"]) for one in page.having("name", "precision")[1:]]
        assert Calibration.load(run.calibration).highest_precision(run.stopping) in offered


def test_a_cascade_names_its_models_and_its_dollars(made):
    _, page, run = made("cascade")
    (saved,) = (way for way in page.having("class", "way") if "as saved" in way.text)
    assert re.search(r"Asks openai/mini on 100%, then openai/large on \d\d% of inputs", saved.text)
    prices = [cells(way)["Cost per 1,000 answers"] for way in page.having("class", "way")]
    assert {f"${1000 * row.dollars:.2f}" for row in run.tradeoffs()} <= set(prices)


def test_a_verdict_for_the_seed_describes_the_seed_and_leads_to_what_was_found(made):
    _, page, run = made("seed")
    assert "clearly worse" in page["gain"] and "Always answering" in page["cautions"]
    assert page["errors"].startswith(f"Errors For the seed, on {run.verdict.where}.")
    assert [one.text for one in page.get("members").all("h3")] == ["Seed is ensemble.members[0]"]
    found = eval(page.get("evolved").all("code")[0].raw, {"run": run, "program": kinds.labeller()})
    assert "Rule" in found.members[0].signature.instructions


def test_an_earlier_ensemble_is_never_called_the_seed(made):
    _, page, _ = made("earlier")
    assert "Earlier 3 is ensemble.members[2]" in page["members"]
    assert not re.search(r"\b[Ss]eed\b", " ".join(page[name] for name in ("gain", "serve", "members", "classes")))


def test_each_part_adds_what_the_plan_loses_without_it(made):
    kind, page, run = made("no_testset")
    assert "The objective is macro F1." in page["objective"]
    alone, rule, probabilities, classifier, demos = page.get("parts").rows
    ensemble = kind.names["ensemble"]
    where = f"{ensemble.calibration.examples} calibration examples"
    assert [row[3] for row in (alone, rule, probabilities, classifier)] == [where] * 4
    assert (alone[2], classifier[2]) == (f"{run.tradeoffs().best_member.score:.1%}", f"{run.tradeoffs()[-1].score:.1%}")
    gains = [float(row[1].replace("\N{MINUS SIGN}", "-")) for row in (rule, probabilities, classifier)]
    assert share(alone[2]) + sum(gains) / 100 == pytest.approx(share(classifier[2]), abs=0.002)
    assert gains[1] > 5 > abs(gains[0])  # the answers alone say no more than the member does

    child = next(birth for birth in run.lineage if birth.id == run.members[0])
    assert demos[1] == f"{100 * child.lead:+.1f}" and f"{child.shared} examples of the search, against" in demos[3]


def test_the_classifiers_part_is_measured_and_unused_parts_say_so(made):
    _, page, _ = made("fitted_rule")
    parts = {row[0]: row[1:] for row in page.get("parts").rows}
    assert parts["The model's probabilities"] == ["", "", "Not used"] and float(parts["The classifier"][0]) > 10


def test_a_childs_lead_is_on_the_examples_that_its_parent_also_ran_on(made):
    _, _, run = made("compound")
    births = {birth.id: birth for birth in run.lineage}
    children = [birth for birth in run.lineage if birth.parents and birth.examples == births[birth.parents[0]].examples]
    assert children
    for child in children:
        assert (child.shared, child.lead) == (
            child.examples,
            pytest.approx(child.score - births[child.parents[0]].score),
        )


def test_the_page_says_what_the_rule_has_learnt(made):
    _, page, run = made("fitted_rule")
    overruled = sum(case.vote_answer != case.member_answers[0] for case in run.cases)
    assert (
        overruled and f"overrules the member's answer on {overruled} of {len(run.cases)} validation" in page["learnt"]
    )
    assert "beside the classifier." in page["learnt"] and "how often each member is right" in made("vote")[1]["learnt"]
    assert re.search(r"says “red” on (\d+) of the \1 examples of “green”", made("cascade")[1]["learnt"])
    assert "“majority”, which learns nothing" in made("compound")[1]["learnt"]


def test_the_worst_class_and_the_errors_are_those_of_the_class_table(made):
    _, page, run = made("vote")
    (saved,) = (way for way in page.having("class", "way") if "as saved" in way.text)
    classes = {row.all("th")[0].text: row for row in page.get("classes").all("tbody")[0].all("tr")}
    label, recall = re.match(r"(\w+): (\S+)", cells(saved)["Worst class, by recall"]).groups()
    assert cells(classes[label])["Recall in calibration"] == recall
    assert share(recall) == min(share(cells(row)["Recall in calibration"]) for row in classes.values())
    for label, row in classes.items():
        for link in row.all("a"):
            errors = page.get(link.attributes["href"][1:]).rows
            assert {one[1] for one in errors} == {label} and link.text.startswith(f"{len(errors)} error")
            assert all(re.fullmatch(r"0\.\d{3}", one[3]) for one in errors)
    assert len(page.get("errors").rows) == round(len(kinds.TEST) * (1 - run.verdict.deployed.score))


def test_the_spend_adds_up_and_says_what_the_budget_was_for(made):
    _, page, run = made("vote")
    search, held_out, total = (int(row[1].replace(",", "")) for row in page.get("spend").rows)
    assert (held_out, search + held_out) == (len(kinds.TEST) * 4, total) and total == run.spend.calls <= 600
    assert "Its budget was 600 calls." in page["spend"] and "is on the held-out examples alone" in page["basis"]
    assert "outside the run's budget" in made("command-finished-2")[1].get("spend").rows[1][0]
    assert "seed" not in [row[0] for row in page.get("settings").rows] and "random seed" in page["settings"]


def test_a_copied_prompt_is_what_the_model_was_sent_and_has_the_labels(made):
    kind, page, _ = made("earlier")
    plain = page.get("members").having("class", "copyable")[0].all("pre")[0].raw
    sent = ["\n\n".join([system, *messages]) for system, messages in kind.lm.engine.requests]
    assert all(label in plain for label in kinds.LABELS)
    assert plain.replace("{text}", "parcel 920") in sent


def test_the_groups_of_earlier_iterations_can_be_built(made):
    _, page, run = made("compound")
    last, births = run.history[-3:], {birth.id: birth for birth in run.lineage}
    group = run.ensemble(kinds.Pipeline(), iteration=last[0].iteration)
    fittest = [births[step.individual] for step in sorted(last, key=lambda step: -step.fitness)]
    assert [one.answer.signature.instructions for one in group.members] == [
        one.instructions["answer"] for one in fittest
    ]
    assert "Rule" not in str(run.ensemble(kinds.Pipeline(), iteration=0).prompts()) and "<example" in page["search"]
    with pytest.raises(ConfigError, match="iteration must be from 0 to"):
        run.ensemble(kinds.Pipeline(), iteration=1000)
