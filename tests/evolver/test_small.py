"""An evolver too small to write edit blocks."""

import dspy
import pytest

from dspy_cevolve import Racing
from dspy_cevolve.evolver.edits import apply_reply
from dspy_cevolve.evolver.problems import Unusable
from dspy_cevolve.evolver.small import ClassRuleRequest
from tests.support.topics import QUESTION, TOPICS, Bench, accuracy, examples, instructions

pytestmark = pytest.mark.quick
RULE = ClassRuleRequest("", "", "Choose bees for")


@pytest.mark.parametrize(
    ("written", "cut_off", "added"),
    [
        (" questions on honey.", False, "Choose bees for questions on honey."),
        (" hives (e.g. wax). Choose ants otherwise", True, "Choose bees for hives (e.g. wax)."),
        (" honey, hives, and also those whi", True, "Choose bees for honey, hives."),
        (" costs over 1.5 dollars", False, "Choose bees for costs over 1.5 dollars."),
    ],
)
def test_a_rule_is_one_whole_sentence_added_to_the_instruction(written, cut_off, added):
    assert apply_reply(RULE.reply(written, cut_off=cut_off), {"self": "Sort."}, "self") == {"self": f"Sort.\n{added}"}


@pytest.mark.parametrize(("written", "cut_off"), [("", False), (" those whi", True), (" >>>>>>> REPLACE", False)])
def test_a_rule_that_says_nothing_is_unusable(written, cut_off):
    with pytest.raises(Unusable):
        apply_reply(RULE.reply(written, cut_off=cut_off), {"self": "Sort."}, "self")


def small(task, evolver):
    bench = Bench(task, evolver)
    bench.evolver.prefers_rewrites = True
    return bench


def test_for_classes_it_is_asked_for_a_rule_on_a_class_that_was_missed():
    def classify(system, messages):
        topic = QUESTION.search(messages[-1])[1]
        return f"<answer>{topic if topic == 'ants' or f' {topic} ' in system else 'ants'}</answer>"

    bench = small(classify, lambda system, messages: " it says so.")
    data = [one.copy(answer=QUESTION.search(one.question)[1]).with_inputs("question") for one in examples(32)]
    program = dspy.Predict(dspy.Signature("question -> answer", "Sort it."))
    ensemble = bench.compile(program, trainset=data[:16], valset=data[16:], strategy=Racing(max_demos=0))
    assert ensemble.run.scores.vote == 1
    first, *rules = instructions(ensemble.members[0])["self"].split("\n")
    assert first == "Sort it." and all(rule.endswith(" it says so.") for rule in rules)
    request, opening = bench.evolver.engine.requests[0][1]
    (wanted,) = [topic for topic in TOPICS if topic in opening]
    assert wanted != "ants" and {topic for topic, _ in QUESTION.findall(request)} == {wanted}


def test_for_other_answers_it_is_asked_for_a_whole_instruction():
    def answer(system, messages):
        topic, number = QUESTION.search(messages[-1]).groups()
        return f"<answer>{f'{topic}-{int(number) % 2}' if 'Know all.' in system else 'no idea'}</answer>"

    bench = small(answer, lambda system, messages: "Know all.\n```")
    ensemble = bench.compile(trainset=examples(4), valset=examples(6, start=4), strategy=Racing(max_demos=0))
    assert instructions(ensemble.members[0]) == {"self": "Know all."}
    assert accuracy(ensemble, bench.task) == 1
