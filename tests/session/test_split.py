"""Which examples train, which are scored, and in what order."""

from collections import Counter

import dspy
import numpy as np
import pytest

from dspy_cevolve import ConfigError, Consensus
from dspy_cevolve._util.copies import copy_key
from dspy_cevolve.program.own_prompt import in_own_prompt
from dspy_cevolve.session.data import prepare

pytestmark = pytest.mark.quick
PROGRAM = dspy.Predict("text -> label")


def ticket(number, label=None, text="Ticket {} is late"):
    return dspy.Example(text=text.format(number), label=label or "abc"[number % 3], number=number).with_inputs("text")


def tickets(*span, **options):
    return [ticket(number, **options) for number in range(*span)]


def numbers(examples):
    return {example.number for example in examples}


def with_demos(demos):
    program = dspy.Predict("text -> label")
    program.demos = demos
    return program


class Scan:
    def __init__(self, page):
        self.page = page


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Where is my parcel?", " where  is my\nPARCEL ?!", True),
        ("Café, please", "cafe\u0301 , please.", True),
        ([{"role": "user", "content": "Hi."}], [{"content": "hi", "role": "user"}], True),
        (Scan(1), Scan(1), True),
        (Scan(1), Scan(2), False),
        ("Add 1 23", "Add 12 3", False),
        ("It costs 1.5", "It costs 15", False),
        ("?", "!", False),
    ],
)
def test_copies_differ_at_most_in_case_spaces_and_closing_punctuation(one, other, same):
    assert (copy_key({"text": one}) == copy_key({"text": other})) == same


@pytest.mark.parametrize("spare", [False, True])
def test_copies_and_near_copies_stay_on_one_side(spare):
    forms = ["Ticket {} is late", "ticket {} is  late.", "TICKET {} IS LATE!"] * 3
    data = prepare(PROGRAM, [one for text in forms for one in tickets(60, text=text)], None, 0, spare=spare)
    assert (len(numbers(data.feedback)), len(numbers(data.metric[:40]))) == (20, 40)
    assert not numbers(data.feedback) & numbers(data.metric)
    assert len(data.metric) == (40 if spare else 360)
    assert data.warnings == []


def test_every_row_has_the_same_chance_whatever_the_size_of_its_class_or_its_copies():
    examples = [*tickets(20, label="large"), *tickets(20, 22, label="pair"), ticket(22, "alone")]
    examples += [ticket(23, "large")] * 7
    chosen = Counter(n for seed in range(600) for n in numbers(prepare(PROGRAM, examples, None, seed).feedback))
    assert [chosen[number] / 600 for number in range(24)] == pytest.approx([1 / 3] * 24, abs=0.07)


def test_classes_keep_their_shares_in_each_set_and_in_each_first_part():
    examples = [*tickets(540, label="common"), *tickets(540, 600, label="rare")]
    data = prepare(PROGRAM, examples, None, 0)
    assert Counter(data.classes) == {"common": 180, "rare": 20}
    assert data.metric_classes == [example.label for example in data.metric]
    for size in (20, 50, 200):
        assert data.metric_classes[:size].count("rare") == pytest.approx(size / 10, abs=1)


def test_a_rare_class_can_be_favoured():
    valset = [*tickets(900, label="common"), *tickets(900, 909, label="rare")]
    data = prepare(PROGRAM, tickets(1000, 1010, label="common"), valset, 0, favour_rare=True)
    assert data.metric_classes[:55].count("rare") == pytest.approx(5, abs=1)
    assert numbers(data.metric) == numbers(valset)


@pytest.mark.parametrize(
    ("train", "val", "sizes"),
    [
        ((0, 100), (95, 145), (95, 50)),
        ((0, 90), (0, 90), (30, 60)),
        ((0, 20), (0, 200), (20, 180)),
        ((0, 300), (0, 50), (250, 50)),
    ],
)
def test_an_input_in_both_given_sets_goes_to_the_one_that_needs_it(train, val, sizes):
    data = prepare(PROGRAM, tickets(*train), tickets(*val, text="ticket {} is late!"), 0)
    assert (len(data.feedback), len(data.metric)) == sizes
    assert numbers(data.feedback) ^ numbers(data.metric) == {*range(*train), *range(*val)}


def test_a_test_set_loses_its_copies_and_changes_no_other_set():
    sets = tickets(50), tickets(50, 100)
    data = prepare(PROGRAM, *sets, 0, spare=True, testset=tickets(0, 200, 2, text="ticket {} is late!"))
    plain = prepare(PROGRAM, *sets, 0, spare=True)
    assert numbers(data.test) == set(range(100, 200, 2))
    assert (data.feedback, data.metric) == (plain.feedback, plain.metric)
    with pytest.raises(ConfigError, match="50 of the 50 test examples have copies in the training or the validation"):
        prepare(PROGRAM, *sets, 0, testset=sets[1])


@pytest.mark.parametrize(("size", "spare"), [(15, 0), (30, 10), (90, 45), (900, 300)])
def test_spare_rows_come_from_the_training_set_and_follow_the_validation_rows(size, spare):
    valset = tickets(1000, 1040)
    data = prepare(PROGRAM, tickets(size) * 2, valset, 0, spare=True)
    assert (data.spare, numbers(data.validation)) == (spare, numbers(valset))
    assert numbers(data.metric[40:]) ^ numbers(data.feedback) == set(range(size))
    assert data.metric_classes[40:].count("a") == pytest.approx(spare / 3, abs=1)


def test_one_input_cannot_be_split():
    with pytest.raises(ConfigError, match="same input"):
        prepare(PROGRAM, [ticket(1)] * 9, None, 0)


def test_no_member_has_a_scored_example_among_its_demos():
    ensemble = Consensus([with_demos(tickets(8)), with_demos([one.toDict() for one in tickets(8, 16)])])
    data = prepare(ensemble, tickets(46), None, 0, testset=[*tickets(16), *tickets(50, 70)])
    assert (len(data.metric), min(numbers(data.metric)) >= 16) == (20, True)
    assert numbers(data.test) == set(range(50, 70))


def test_a_demo_is_recognised_under_other_names_but_not_by_a_shared_input():
    examples = [dspy.Example(policy="Be kind.", text=f"q{n}").with_inputs("policy", "text") for n in range(5)]
    demos = [{"context": "Be kind.", "question": "Q1?"}, {"text": "q2"}, {"policy": "Be firm.", "text": "q3"}]
    assert in_own_prompt(with_demos(demos), examples) == {1, 2}


class Nearest(dspy.Module):
    def __init__(self, examples, embedder):
        super().__init__()
        self.neighbours = dspy.KNN(2, examples, embedder)
        self.decide = dspy.Predict("text -> label")

    def forward(self, text):
        return self.decide(text=text, demos=self.neighbours(text=text))


def knn_few_shot(examples, embedder):
    return dspy.KNNFewShot(2, examples, embedder).compile(dspy.Predict("text -> label"))


@pytest.mark.parametrize("build", [Nearest, knn_few_shot])
def test_what_a_knn_can_find_is_not_scored(build):
    program = build(tickets(30), lambda texts: np.ones((len(texts), 2)))
    for one in (program, Consensus([program])):
        assert numbers(prepare(one, tickets(30), tickets(20, 60), 0).metric) == set(range(30, 60))
    with pytest.raises(ConfigError, match=r"30 of the 30 given examples are among the program's own demos.*too few"):
        prepare(program, tickets(30), None, 0)


def test_what_an_earlier_search_saw_is_neither_tested_on_nor_spare():
    ensemble = Consensus([PROGRAM])
    assert "does not record" in " ".join(prepare(ensemble, tickets(90), None, 0, testset=tickets(90, 99)).warnings)
    ensemble.seen = prepare(PROGRAM, tickets(100), None, 0).seen
    for valset in (None, tickets(200, 240)):
        data = prepare(ensemble, tickets(50, 160), valset, 0, spare=True, testset=[*tickets(50), *tickets(300, 320)])
        assert numbers(data.test) == set(range(300, 320))
        assert data.spare >= 15 and min(numbers(data.metric[-data.spare :])) >= 100
        assert set(ensemble.seen) < set(data.seen)
