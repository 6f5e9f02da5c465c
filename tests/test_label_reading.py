"""Reading a declared label from a reply: its spelling, and the probability of each label."""

import asyncio
import enum
import json
import math
import pickle
from typing import Literal

import dspy
import pytest

from dspy_cevolve import Consensus
from dspy_cevolve.lm.retrying import retrying
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.program.invoke import acall_program, call_program
from dspy_cevolve.program.probabilities import LabelReader, label_logprobs
from dspy_cevolve.rollouts.outcome import Outcome
from tests.support.scripted import scripted_lm
from tests.support.tokens import token_lm, tokens

pytestmark = pytest.mark.quick
LABELS = ("billing", "card_lost", "card_found")
READER = LabelReader("label", LABELS)
REPLIES = {
    dspy.XMLAdapter: lambda value: f"<label>{value}</label>",
    dspy.ChatAdapter: lambda value: f"[[ ## label ## ]]\n{value}",
    dspy.JSONAdapter: lambda value: json.dumps({"label": value}),
    PlainAdapter: lambda value: f"Label: {value}",
}


class Size(enum.Enum):
    BIG = "very_big"
    SMALL = "small"


def classifier(kind=Literal[LABELS], module=dspy.Predict):
    return module(dspy.Signature({"text": dspy.InputField(), "label": (kind, dspy.OutputField())}))


@pytest.mark.parametrize("adapter", REPLIES)
@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        (Literal[LABELS], "Card lost", "card_lost"),
        (Literal[LABELS] | None, "BILLING", "billing"),
        (Literal["true", "false"], True, "true"),
        (Size, "Very Big", Size.BIG),
        (list[Literal[LABELS]], ["Billing", "card found"], ["billing", "card_found"]),
    ],
)
def test_a_label_in_another_spelling_is_that_label_for_one_request(adapter, kind, written, meant):
    as_text = isinstance(written, list) and adapter is not dspy.JSONAdapter
    lm = scripted_lm(lambda *prompt: REPLIES[adapter](json.dumps(written) if as_text else written))
    with dspy.context(lm=lm, adapter=adapter()):
        assert call_program(classifier(kind), {"text": "x"}).label == meant
    assert len(lm.engine.requests) == 1


@pytest.mark.parametrize("reply", ["<label>refund</label>", "<label>AB</label>", "<other>ab</other>"])
def test_a_reply_that_means_no_label_or_several_is_still_refused(reply):
    with dspy.context(lm=scripted_lm(lambda *prompt: reply)), pytest.raises(dspy.AdapterParseError):
        call_program(classifier(Literal["ab", "Ab"]), {"text": "x"})


class OwnAdapter(dspy.Module):
    def __init__(self):
        self.classify = classifier()

    def forward(self, text):
        with dspy.context(adapter=dspy.ChatAdapter()):
            return self.classify(text=text)


def test_a_served_ensemble_reads_spellings_under_the_programs_own_adapter_and_dspy_stays_strict():
    lm = scripted_lm(lambda *prompt: "[[ ## label ## ]]\nBilling")
    ensemble = Consensus([OwnAdapter(), OwnAdapter()], lazy=False)
    with dspy.context(lm=lm):
        assert ensemble(text="x").label == asyncio.run(ensemble.acall(text="x")).label == "billing"
        assert len(lm.engine.requests) == 4
        with pytest.raises(dspy.AdapterParseError):
            OwnAdapter()(text="x")


def shares(logprobs):
    return pytest.approx([math.exp(value) for value in logprobs], abs=1e-3)


def fork(before=""):
    return [{f"{before}card": 0.6, f"{before}bill": 0.3, f"{before}Bill": 0.1}, {"_lost": 0.75, "_found": 0.25}]


XML = ["<", "label", *fork(">"), "</label>"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("adapter", "steps"),
    [
        (dspy.XMLAdapter, XML),
        (dspy.XMLAdapter, ["<label>", {"\n": 0.9, " ": 0.1}, *fork(), "\n</label>"]),
        (dspy.ChatAdapter, ["[[ ## label ## ]]", "\n", *fork(), "\n\n[[ ## completed ## ]]"]),
        (dspy.JSONAdapter, ['{"label', '":', *fork(' "'), '"}']),
        (dspy.XMLAdapter, ['{"label', '":', *fork(' "'), '"}']),  # by the adapter's fallback
        (PlainAdapter, ["Label", ":", *fork(" ")]),
        (PlainAdapter, fork()),
    ],
)
def test_each_label_gets_its_probability(adapter, steps, is_async):
    program, lm, reader = classifier(), token_lm(steps), pickle.loads(pickle.dumps(READER))
    with dspy.context(lm=lm, adapter=adapter(), trace=[]):
        if is_async:
            prediction = asyncio.run(acall_program(program, {"text": "x"}, reader=reader))
        else:
            prediction = call_program(program, {"text": "x"}, reader=reader)
        assert dict(prediction) == dict(dspy.settings.trace[-1][2]) == {"label": "card_lost"}
    assert shares(label_logprobs(prediction)) == [0.4, 0.45, 0.15]
    assert "logprobs" not in {**program.config, **lm.kwargs}


class Wrapped(dspy.Module):
    def __init__(self, change=lambda label: label):
        self.draft, self.classify, self.change = dspy.Predict("text -> plan"), classifier(), change

    def forward(self, text):
        self.draft(text=text)
        return dspy.Prediction(label=self.change(self.classify(text=text).label))


def test_a_module_that_builds_its_own_prediction_has_them_unless_it_changes_the_answer():
    lm = token_lm(lambda system, messages: ["<plan>x</plan>"] if "<plan>" in system else XML)
    with dspy.context(lm=lm, trace=None):
        assert shares(label_logprobs(call_program(Wrapped(), {"text": "x"}, reader=READER))) == [0.4, 0.45, 0.15]
        assert lm.engine.asked == [None, 20]
        assert label_logprobs(call_program(Wrapped(lambda label: "billing"), {"text": "x"}, reader=READER)) is None


def test_the_label_in_the_reasoning_is_not_the_answer():
    lm = token_lm(["<plan>\nLabel:", {" card_lost": 0.99, " billing": 0.01}, "\n</plan>\n", *XML])
    with dspy.context(lm=lm):
        prediction = call_program(classifier(module=dspy.ChainOfThought), {"text": "x"}, reader=READER)
    assert shares(label_logprobs(prediction)) == [0.4, 0.45, 0.15]


@pytest.mark.parametrize(
    ("options", "asked", "fields", "has_them"),
    [
        ({"drops": True}, 20, ["label"], False),
        ({"logprobs": False}, None, ["label"], False),
        ({"logprobs": True, "top_logprobs": 3}, 3, ["label", "logprobs"], True),
    ],
)
def test_the_providers_and_the_users_own_settings_hold(options, asked, fields, has_them):
    lm = token_lm(XML, **options)
    with dspy.context(lm=lm):
        prediction = call_program(classifier(), {"text": "x"}, reader=READER)
    assert (lm.engine.asked, prediction.keys(), bool(label_logprobs(prediction))) == ([asked], fields, has_them)


@pytest.mark.parametrize(
    ("labels", "steps", "answer", "expected"),
    [
        # Labels outside the list share what is left, but none gets more than the least that is listed.
        (("a", "b", "c", "d"), [{"a": 0.7, "b": 0.2}], "a", [0.7, 0.2, 0.05, 0.05]),
        (("a", "b", "c"), [{"a": 0.3, "The": 0.1, "b": 0.1}], "a", [0.6, 0.2, 0.2]),
        (LABELS, [{"billing": 0.8, "card": 0.2}], "billing", [0.8, 0.1, 0.1]),
        (("3.1", "3.10"), ["3", ".", "1", {"\n": 0.7, "0": 0.3}], "3.1", [0.7, 0.3]),
        (("C", "C++"), ["C", {"++": 0.6, "": 0.4}], "C++", [0.4, 0.6]),
        (("C", "C++", "Go"), [{"C": 0.8, "Go": 0.2}], "C", [0.6, 0.2, 0.2]),
        (("a", "A"), [{"A": 0.9, "a": 0.1}], "A", [0.1, 0.9]),
        ((True, False), [{"false": 0.5, "True": 0.25, "False": 0.25}], False, [0.25, 0.75]),
        (tuple(Size), [{"very": 0.5, "SMALL": 0.5}, "_big"], Size.BIG, [0.5, 0.5]),
        (("好", "坏"), [b"\xe5", {b"\xa5": 0.8, b"\x9d": 0.2}, b"\xbd"], "好", [0.8, 0.2]),
    ],
)
def test_how_the_tokens_are_shared_among_the_labels(labels, steps, answer, expected):
    assert shares(LabelReader("label", labels).read(tokens("Label: ", *steps), answer)) == expected


def test_no_label_is_impossible_and_tokens_that_say_something_else_are_not_read():
    reader = LabelReader("label", ("account", "billing"))
    assert -30 < reader.read(tokens({"account": 1.0, "billing": 0}), "account")[1] < -20
    assert reader.read(tokens({"A": 0.6, "B": 0.4}, " matter for account"), "account") is None


def test_a_stored_outcome_keeps_the_labels_probabilities_and_no_token_lists():
    outcome = Outcome()
    with dspy.context(lm=token_lm(XML, logprobs=True)):
        outcome.run(classifier(), {"text": "x"}, READER)
    loaded = Outcome.load(json.loads(json.dumps(outcome.dump())))
    assert dict(loaded.prediction) == {"label": "card_lost"}
    assert shares(loaded.logprobs) == [0.4, 0.45, 0.15]
    assert label_logprobs(loaded.prediction) == label_logprobs(outcome.prediction) == tuple(loaded.logprobs)


def test_a_model_that_refuses_the_option_answers_a_rollout_and_is_not_asked_again():
    def complete(request):
        asked.append(request.config.logprobs)
        if request.config.logprobs is not None:
            raise dspy.lm15.InvalidRequestError("logprobs is not supported with this model")
        return answer(request)

    lm, asked = token_lm(XML), []
    answer, lm.engine.complete = lm.engine.complete, complete
    with dspy.context(lm=lm), retrying():
        predictions = [call_program(classifier(), {"text": text}, reader=READER) for text in "xy"]
    assert [(one.label, label_logprobs(one)) for one in predictions] == [("card_lost", None)] * 2
    assert asked == [20, None, None]
