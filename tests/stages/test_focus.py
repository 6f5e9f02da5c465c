"""Where the search spends: which predictor it edits, and which traces become demos."""

import re
from collections import Counter

import dspy
import pytest

from dspy_cevolve import Budget, Paper, Racing
from tests.support.scripted import scripted_lm

from .chain import STAGES, Chain, by_chance, code, evolver, exact, focuses, model, search, truth

SHORT = Budget(rollouts=260)


def first_edits(write, **options):
    evolver_lm = evolver()
    search(model(write), evolver_lm=evolver_lm, **{"budget": SHORT, **options})
    return focuses(evolver_lm)


def losing_it(field, number, system, messages):
    """The first stage finds the answer, and the second drops it."""
    return f"It may be {truth(number).upper()}." if field == "notes" else "unsure"


def test_the_stage_that_was_given_the_answer_and_lost_it_is_edited():
    assert first_edits(losing_it)[:4] == ["plan"] * 4


def test_the_stage_whose_reply_cannot_be_read_is_edited():
    def garbled(field, number, system, messages):
        return None if field == "remarks" and number % 2 else truth(number)

    with dspy.context(adapter=dspy.XMLAdapter(use_json_adapter_fallback=False)):
        assert first_edits(garbled)[:4] == ["check"] * 4


def test_the_stage_that_the_metric_has_advice_for_is_edited():
    def advising(example, prediction, trace=None, pred_name=None, pred_trace=None):
        feedback = "Read more closely." if pred_name == "read" else "Wrong."
        return dspy.Prediction(score=exact(example, prediction), feedback=feedback)

    assert first_edits(lambda *_: "unsure", metric=advising)[:4] == ["read"] * 4


def test_without_a_clue_each_stage_is_tried_and_under_paper_each_in_turn():
    assert sorted(first_edits(by_chance)[:4]) == sorted(STAGES)
    assert Counter(first_edits(losing_it, strategy=Paper(4, 0), budget=Budget(rollouts=400))) == dict.fromkeys(
        STAGES, 3
    )


def test_a_clue_that_leads_to_no_better_child_gives_way_to_the_stage_whose_children_win():
    def improving(field, number, system, messages):
        """Only the last stage's hints help, and each helps a little."""
        if field == "answer" and number % 12 <= system.count("Hint"):
            return truth(number)
        return losing_it(field, number, system, messages)

    def add_a_hint(request):
        name = re.search(r"improve the instruction of (\w+)", request)[1]
        return re.search(rf'predictor="{name}">\n(.*?)\n</', request, re.DOTALL)[1] + f" Hint {code(request)}."

    evolver_lm = evolver(add_a_hint)
    run = search(model(improving), evolver_lm=evolver_lm, budget=Budget(rollouts=1000)).run
    edits = focuses(evolver_lm)
    assert edits[0] == "plan" and Counter(edits[12:]).most_common(1)[0][0] == "respond"
    assert run.scores.vote > run.scores.seed


def demos_of(run, operator="examples"):
    return [birth.demos for birth in run.lineage if birth.operator == operator]


def test_inner_stages_get_the_best_traces_though_none_is_good_enough_to_show_the_answer():
    def learning(field, number, system, messages):
        return "taught" if (field == "remarks" and len(messages) > 1) or "taught" in messages[-1] else "unsure"

    def partial_credit(example, prediction):
        is_easy = int(example.question[1:-1]) % 2
        return 0.7 if prediction.answer == "taught" else 0.5 if is_easy else 0.1

    ensemble = search(model(learning), metric=partial_credit, strategy=Racing(max_demos=2))
    first = demos_of(ensemble.run)[0]
    assert set(first) == {"read", "plan", "check"}
    assert all(int(demo["question"][1:-1]) % 2 for demo in first["read"])
    assert ensemble.run.scores.vote == pytest.approx(0.7) and not ensemble.members[0].respond.demos


def test_a_rare_success_is_not_left_to_the_luck_of_the_draw():
    solved = {"town104", "town109", "town111", "town117"}
    lm = model(lambda field, number, *_: truth(number) if truth(number) in solved else "unsure")
    children = demos_of(search(lm, strategy=Racing(max_demos=4)).run)
    shown = [{demo["answer"] for demo in demos["respond"]} for demos in children]
    assert shown.count(solved) >= 3 and all(answers <= solved for answers in shown)
    assert all(set(demos) == set(STAGES) for demos in children)


def wordy_until_shown(field, number, system, messages):
    """No answer is right before the last stage has a demo, so no trace could be one."""
    if field != "answer":
        return f"{field} on {number}"
    return truth(number) if len(messages) > 1 else f"It is {truth(number)}."


def test_a_stage_whose_outputs_are_labels_is_shown_them_though_it_never_gave_them():
    ensemble = search(model(wordy_until_shown), strategy=Racing(max_demos=4))
    member = ensemble.members[0]
    assert (ensemble.run.scores.seed, ensemble.run.scores.vote) == (0, 1)
    assert not (member.read.demos or member.plan.demos or member.check.demos)
    numbers = [int(demo.question[1:-1]) for demo in member.respond.demos]
    assert numbers and min(numbers) >= 100  # training rows
    assert [(demo.remarks, demo.answer) for demo in member.respond.demos] == [
        (f"remarks on {number}", truth(number)) for number in numbers
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": Racing(max_demos=0)},
        {"frozen": ["respond"]},
        {"teacher": Chain("Respond as a teacher.")},
        {"label": lambda number: [truth(number), "another accepted answer"]},
        {"program": Chain(output="reasoning, answer")},
    ],
    ids=["no demos", "frozen", "a teacher", "a label that is no answer", "an output without a label"],
)
def test_labels_are_not_put_into_a_stage_that_they_do_not_fit(options):
    def unsure(system, messages):
        outputs = system.partition("Your output fields are:")[2].partition("All interactions")[0]
        return "".join(f"<{field}>unsure</{field}>" for field in re.findall(r"`(\w+)`", outputs))

    lm = scripted_lm(unsure, temperature=0.0)
    run = search(lm, **{"strategy": Racing(max_demos=4), "budget": Budget(rollouts=150), **options}).run
    assert run.failures == 0 and len(run.lineage) > 1 and not demos_of(run, "relabelled")
