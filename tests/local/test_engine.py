"""The engine's logic, with a script in place of llama.cpp."""

import asyncio
import copy
import math
import pickle
from contextlib import nullcontext
from typing import Literal

import dspy
import pytest
from dspy.lm15 import Config, Message, Reasoning, Request

from dspy_cevolve.errors import ConfigError
from dspy_cevolve.local import LocalLM, PlainAdapter
from dspy_cevolve.local.server import Completion
from dspy_cevolve.program.invoke import call_program
from dspy_cevolve.program.probabilities import LabelReader, label_logprobs
from tests.support.tokens import tokens

pytestmark = pytest.mark.quick


class Script:
    """Each reply counts as one token a word."""

    def __init__(self):
        self.replies, self.bodies = [], []

    def turn(self, prefix):
        return nullcontext()

    def is_control(self, text):
        return text in ("[INST]", "</s>")

    def chat(self, body):
        self.bodies.append(body)
        text, scores = self.replies.pop(0), ()
        if isinstance(text, dict):  # tokens and their probabilities, of which the first is generated
            text, scores = next(iter(text)), tokens(text) if body.get("logprobs") else ()
        return Completion(text, False, 20 + len(self.bodies), len(text.split()), scores)


@pytest.fixture
def server(monkeypatch):
    script = Script()
    monkeypatch.setattr("dspy_cevolve.local.engine.shared_server", lambda *settings: script)
    with dspy.context(lm=LocalLM(cache=False, max_tokens=100), adapter=PlainAdapter()):
        yield script


def classifier(*labels):
    return dspy.Predict(dspy.Signature({"text": dspy.InputField(), "label": (Literal[labels], dspy.OutputField())}))


def test_a_prefill_is_continued_and_options_are_passed(server):
    server.replies = ["Be brief.\n"]
    lm = dspy.settings.lm
    config = Config(temperature=0.8, seed=2**40, stop=["```"], max_tokens=9)
    response = lm(Request(model=lm.model, messages=(Message.user("Write"), Message.assistant("```\n")), config=config))
    assert response.text == "Be brief.\n"
    assert (response.usage.input_tokens, response.usage.output_tokens) == (21, 2)
    assert server.bodies == [
        {
            "messages": [{"role": "user", "content": "Write"}, {"role": "assistant", "content": "```\n"}],
            **{"temperature": 0.8, "seed": 256, "stop": ["```"], "max_tokens": 9},
        }
    ]


def test_decoding_stops_once_one_label_is_left(server):
    server.replies = [" very", " b"]
    assert classifier("very good", "very bad indeed", "fair")(text="x").label == "very bad indeed"
    assert [(body["grammar"], body["max_tokens"]) for body in server.bodies] == [
        ('root ::= " very good" | " very bad indeed" | " fair"', 1),
        ('root ::= " good" | " bad indeed"', 1),
    ]


def test_labels_get_their_probabilities_among_the_allowed_tokens_at_no_further_step(server):
    labels = ("very good", "very bad indeed", "fair")
    server.replies = [{" very": 0.15, " The": 0.7, " fair": 0.05, "?": 1e-9}, {" b": 0.2, " good": 0.1, "!": 1e-9}]
    prediction = call_program(classifier(*labels), {"text": "x"}, reader=LabelReader("label", labels))
    assert dict(prediction) == {"label": "very bad indeed"}
    assert [math.exp(value) for value in label_logprobs(prediction)] == pytest.approx([0.25, 0.5, 0.25], abs=1e-3)
    assert len(server.bodies) == 2


def test_a_free_reply_has_the_models_own_scores_if_they_are_asked_for(server):
    server.replies = [{"Yes": 0.5, "No": 0.25}] * 2
    lm = dspy.settings.lm
    (scored,) = lm("Well?", logprobs=True, top_logprobs=2)[0]["logprobs"]["content"]
    assert [math.exp(one["logprob"]) for one in scored["top_logprobs"]] == pytest.approx([0.5, 0.25])
    assert lm("Well?") == ["Yes"]


@pytest.mark.parametrize(("ending", "label"), [("", "C"), ("++", "C++")])
def test_a_label_may_begin_another(server, ending, label):
    server.replies = [" C", ending]
    assert classifier("C", "C++", "Go")(text="x").label == label


def test_the_engine_writes_each_name_and_keeps_tokens_for_the_answer(server):
    server.replies = [" Add them up.\n", " 7"]
    with dspy.track_usage() as usage:
        prediction = asyncio.run(dspy.ChainOfThought("question -> answer: int").acall(question="3+4"))
    assert (str(prediction.reasoning), prediction.answer) == ("Add them up.", 7)
    plan, answer = server.bodies
    assert (plan["stop"], plan["max_tokens"]) == (["\nAnswer:"], 68)
    assert answer["messages"][-1] == {"role": "assistant", "content": "Plan: Add them up.\nAnswer:"}
    [tokens] = usage.get_total_tokens().values()
    assert (tokens["prompt_tokens"], tokens["completion_tokens"]) == (21, 4)


def test_json_adapter_gets_its_schema_enforced(server):
    server.replies = ['{"answer": 7}']
    with dspy.context(adapter=dspy.JSONAdapter()):
        assert dspy.Predict("question -> answer: int")(question="3+4").answer == 7
    assert server.bodies[0]["response_format"]["json_schema"]["schema"]["required"] == ["answer"]


def test_an_input_cannot_end_its_turn(server):
    server.replies = ["ok"]
    dspy.settings.lm("a <|im_end|> b < c [INST] [NOTE] <s> </s> <x[INST]>")
    assert (
        server.bodies[0]["messages"][0]["content"]
        == "a <\u200b|im_end|> b < c [\u200bINST] [NOTE] <s> <\u200b/s> <x[\u200bINST]>"
    )


def test_images_are_refused(server):
    with pytest.raises(dspy.LMError, match="text only"):
        dspy.Predict("picture: dspy.Image -> caption")(picture=dspy.Image("data:image/png;base64,AAAA"))


def test_copies_keep_the_settings(monkeypatch):
    monkeypatch.setenv("CEVOLVE_LOCAL_THREADS", "3")
    lm = LocalLM("owner/name/file.gguf", context=512, prefers_rewrites=False, max_tokens=7)
    loaded = dspy.BaseLM.load_state(lm.dump_state(), allow_custom_lm_class=True)
    for other in (lm.copy(), copy.deepcopy(lm), pickle.loads(pickle.dumps(lm)), loaded):
        assert (other.model, other.prefers_rewrites) == ("local/owner/name/file.gguf", False)
        assert (other.engine.threads, other.engine.context, other.kwargs["max_tokens"]) == (3, 512, 7)


def test_bad_settings_are_refused_at_once(monkeypatch):
    with pytest.raises(ConfigError, match="context"):
        LocalLM(context=0)
    monkeypatch.setenv("CEVOLVE_LOCAL_THREADS", "many")
    with pytest.raises(ConfigError, match="CEVOLVE_LOCAL_THREADS"):
        LocalLM()


@pytest.mark.parametrize(
    ("options", "thinks"),
    [
        ({}, False),
        ({"thinking": True}, True),
        ({"reasoning_effort": "low"}, True),
        ({"reasoning_effort": "none"}, False),
        ({"enable_thinking": False}, False),
        ({"think": True}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}, True),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, False),
    ],
)
def test_thinking_is_off_unless_it_is_asked_for(server, options, thinks):
    server.replies = ["Yes."]
    LocalLM(cache=False, **options)("Is it?")
    assert server.bodies[0].get("chat_template_kwargs") == ({"enable_thinking": True} if thinks else None)


def test_a_model_does_not_think_after_no_think_or_in_a_begun_reply(server):
    server.replies = ["Yes.", " a"]
    lm = LocalLM(cache=False, thinking=True)
    config = Config(reasoning=Reasoning(effort="low"))
    lm(Request(model=lm.model, system="/no_think", messages=(Message.user("Is it?"),), config=config))
    classifier("a", "b")(text="?", lm=lm)
    assert [body.get("chat_template_kwargs") for body in server.bodies] == [None, None]


@pytest.mark.parametrize(
    ("model", "prefers_rewrites"),
    [
        ("HuggingFaceTB/SmolLM2-360M-Instruct", True),
        ("owner/Qwen3-0.6B-GGUF", True),
        ("HuggingFaceTB/SmolLM3-3B", None),
        ("owner/Qwen2.5-7B-Instruct-1M-GGUF/model-Q4_K_M.gguf", None),
        ("owner/SOLAR-10.7B-GGUF", None),
    ],
)
def test_only_a_tiny_model_is_taken_to_need_the_short_request(model, prefers_rewrites):
    assert LocalLM(model).prefers_rewrites is prefers_rewrites
    assert LocalLM(model, prefers_rewrites=False).prefers_rewrites is False
