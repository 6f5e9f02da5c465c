"""Under `Racing`, the validation examples choose among the rules that fit a pipeline's answer."""

import json
import re

import dspy
import pytest

from dspy_cevolve import Budget, Consensus, Interrupted, Paper, ProgressCallback, TopItems, compare, load_run
from tests.support.scripted import scripted_lm

from .chain import Chain, by_member, code, evolver, exact, model, rows, search, trio, truth

RAMBLING = "I have looked at the remarks for some time, and cannot tell from them"


def picker():
    """It knows the right answer when it sees it."""

    def reply(system, messages):
        right = truth(int(re.search(r"q(\d+)\?", messages[-1])[1]))
        found = re.search(rf'number="(\d)">\nanswer: {right}\n', messages[-1])
        return found[1] if found else "1"

    return scripted_lm(reply, "scripted/picker")


def member_of(system):
    found = re.search(r"as member (\d)", system)
    return found and int(found[1])


def one_in_three(field, number, system, messages):
    """On each question one of the trio is right, and no two agree."""
    if field != "answer":
        return "as before"
    return truth(number) if member_of(system) == number % 3 else f"wrong{code(system, number)}"


def from_trio(lm, output="answer", **options):
    useless = evolver(lambda request: f"Guess {code(request)}.")
    return search(lm, Consensus(trio(output=output)), evolver_lm=useless, **options)


def served_score(ensemble, lm, metric=exact, label=truth):
    with dspy.context(lm=lm):
        return compare({"vote": ensemble}, rows(300, 12, label), metric)["vote"].score


def test_short_answers_get_a_free_vote_though_the_seed_is_wordy_and_paper_keeps_select():
    def wordy(field, number, system, messages):
        return truth(number) if "Hint" in system else f"{RAMBLING} whether it is {number}"

    racing, paper = (search(model(wordy), aggregator_lm=picker(), **one) for one in ({}, {"strategy": Paper(1, 0)}))
    assert (racing.aggregator.name, paper.aggregator.name) == ("weighted", "select")


def test_a_paid_rule_that_is_no_better_is_not_served():
    lm = model(by_member)
    ensemble = from_trio(lm, aggregator_lm=(chooser := picker()))
    asked = len(chooser.engine.requests)
    assert ensemble.aggregator.name == "weighted" and 'Voting by "weighted"' in ensemble.run.summary()
    assert served_score(ensemble, lm) == 1 and len(chooser.engine.requests) == asked


@pytest.mark.parametrize("budget", [Budget(rollouts=300), Budget(calls=1000)])
def test_a_paid_rule_that_clearly_wins_is_served_and_stored(budget, tmp_path):
    lm, chooser = model(one_in_three), picker()
    ensemble = from_trio(lm, aggregator_lm=chooser, budget=budget, log_dir=tmp_path)
    run = load_run(tmp_path)
    assert run.aggregator["name"] == run.settings["aggregator"] == "select" and 'Voting by "select"' in run.summary()
    assert run.stop_reason != "budget" and run.spend_by_role["aggregator"].calls == len(chooser.engine.requests)
    assert ensemble.calibration and served_score(ensemble, lm) == run.scores.vote == 1


def test_a_stopped_run_keeps_the_rule_under_which_its_members_were_scored():
    class Impatient(ProgressCallback):
        def on_iteration(self, progress):
            if progress.stage == "voting":
                raise KeyboardInterrupt

    with pytest.raises(Interrupted) as stop:
        from_trio(model(one_in_three), aggregator_lm=(chooser := picker()), callbacks=[Impatient()])
    ensemble = stop.value.ensemble
    assert chooser.engine.requests and (len(ensemble.members), ensemble.aggregator.name) == (3, "weighted")


def gold(number):
    return [f"page{number}a", f"page{number}b"]


def finds_all(example, prediction):
    return set(example.answer) <= set(prediction.answer)


def retrieving(field, number, system, messages):
    """All find the first page. Each of the trio misses the second on its own third of the questions."""
    if field != "answer":
        return "as before"
    member, (first, second) = member_of(system), gold(number)
    own = [second] if member is not None and member != number % 3 else []
    return json.dumps([first, *own, *(f"other{code(system, place)}" for place in range(5))][:6])


def test_retrieved_documents_are_kept_up_to_a_members_length_and_under_paper_by_majority(tmp_path):
    options = {"output": "answer: list[str]", "metric": finds_all, "label": gold}
    lm = model(retrieving)
    ensemble = from_trio(lm, **options)
    assert ensemble.aggregator.name == "top" and len(ensemble.members) == 3
    ensemble.save(tmp_path / "top.json")
    with dspy.context(lm=lm):
        loaded = Consensus.from_file(tmp_path / "top.json", Chain(output="answer: list[str]"))
        assert loaded.calibration and len(loaded(question="q301?").answer) == 6
    assert from_trio(lm, strategy=Paper(1, 0), **options).aggregator.name == "set"


def test_the_majority_takes_over_where_extra_items_cost():
    def padded(field, number, system, messages):
        extras = [f"other{code(system, place)}" for place in range(3)]
        return json.dumps([*gold(number), *extras]) if field == "answer" else "as before"

    def precision(example, prediction):
        return len(set(example.answer) & set(prediction.answer)) / len(prediction.answer)

    ensemble = from_trio(model(padded), "answer: list[str]", metric=precision, label=gold)
    assert ensemble.aggregator.name == "set" and ensemble.run.scores.vote == 1


def test_a_rule_that_the_user_names_stays():
    assert from_trio(model(by_member), aggregator="medoid").aggregator.name == "medoid"


def test_top_items_are_the_best_backed_and_then_the_strongest_members():
    found = [["a", "b", "c", "d"], ["e", "A", "f"], ["f", "g", "a", "h", "i"]]
    assert TopItems()({}, [dspy.Prediction(pages=pages) for pages in found]).pages == ["a", "f", "b", "c"]


def test_an_objective_of_ones_own_sees_the_answer_that_select_picked():
    def share_right(examples, predictions):
        return sum(map(exact, examples, predictions)) / len(examples)

    options = {"aggregator": "select", "aggregator_lm": picker(), "objective": share_right}
    assert from_trio(model(one_in_three), **options).run.scores.vote == 1
