"""A run fits its requests to the evolver: their form, their length and the room for the reply."""

import re
import zlib

import dspy
import pytest

from benchmarks.server import Server, error, text_of
from dspy_cevolve import Budget, Paper
from dspy_cevolve.evolver.limits import REPLY_TOKENS, Limits
from tests.evolver.asking import ask, rewrite
from tests.support import quiz
from tests.support.scripted import Engine
from tests.support.topics import Bench, answer, block, examples, failed_topics, seed_program

BLOCKS = "<<<<<<< SEARCH"


def clumsy(system, messages):
    """Its blocks never apply, and its whole instructions do."""
    request = messages[-1]
    if BLOCKS in request:
        return block("Not there.", "Know bees.")
    return rewrite(f"Know ants. Know {(failed_topics(request) or ['ants'])[0]}. Draft {zlib.crc32(request.encode())}.")


def test_blocks_that_cannot_be_applied_are_followed_by_a_request_for_a_whole_instruction():
    bench = Bench(evolver=clumsy)
    run = bench.compile(strategy=Paper(2, 0), num_islands=1).run
    assert [BLOCKS in request for request in bench.requests] == [True, False] * 2
    assert run.scores.vote > run.scores.seed


class Limited(Engine):
    """Stops at `max_tokens`, at four characters a token."""

    def __init__(self, reply):
        super().__init__(reply)
        self.limits = []

    def complete(self, request):
        response, limit = super().complete(request), request.config.max_tokens
        if not request.system:
            self.limits.append(limit)
        if len(response.text) <= 4 * limit:
            return response
        message = dspy.lm15.Message.assistant(response.text[: 4 * limit])
        return dspy.lm15.Response(id=None, model="m", finish_reason="length", message=message, usage=response.usage)


def limited_lm(evolver_reply, max_tokens):
    engine = Limited(lambda system, messages: answer(system, messages) if system else evolver_reply)
    return dspy.LM("scripted/limited", engine=engine, cache=False, max_tokens=max_tokens)


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("budget", [Budget(rollouts=400), Budget(tokens=40_000)])
def test_a_task_model_with_short_answers_gets_room_as_the_evolver(is_named, budget):
    bench = Bench()
    bench.task = limited_lm(rewrite("Know ants. Know bees. " + "Take care. " * 40), max_tokens=50)
    bench.evolver = bench.task if is_named else None
    run = bench.compile(strategy=Paper(1, 0), budget=budget).run
    assert run.scores.vote == 0.5
    assert bench.task.engine.limits == [REPLY_TOKENS if budget.rollouts else 2_000] * 3
    assert bench.task.kwargs["max_tokens"] == 50


def test_thinking_that_fills_the_limit_gets_more_room():
    bench = Bench()
    bench.evolver = limited_lm(f"<think>{'Hm. ' * 3_000}</think>{block('', 'Know bees.')}", max_tokens=1_000)
    assert bench.compile(strategy=Paper(2, 0), num_islands=1).run.scores.vote == 0.5
    assert bench.evolver.engine.limits == [1_000, REPLY_TOKENS] * 2


@pytest.mark.parametrize(
    ("reply", "reason", "limits"),
    [
        ("<think>" + "Hm. " * 40_000, "cut off at max_tokens=32,768, which thinking", [3_000, 12_000, 32_768]),
        ("<new_instruction>" + "On and on. " * 9_000, "cut off at max_tokens=3,000. Write a shorter", [3_000] * 3),
    ],
    ids=["thinking", "rambling"],
)
def test_a_reply_that_is_cut_off_is_named_as_such(reply, reason, limits):
    bench = Bench()
    bench.evolver = limited_lm(reply, max_tokens=3_000)
    assert reason in ask(bench, seed_program(), examples(4)).problem
    assert bench.evolver.engine.limits == limits


def test_a_request_and_its_reply_fit_a_known_context():
    data = [one.copy(text=f"{n} " * 700).with_inputs("question", "text") for n, one in enumerate(examples(8))]
    bench = Bench()
    bench.evolver.context = 2_048
    assert ask(bench, dspy.Predict("text, question -> answer"), data).child is not None
    (request,) = bench.requests
    limits = Limits().within_context(2_048)
    assert limits.reply_tokens == 512
    assert limits.request_chars - 1_600 < len(request) <= limits.request_chars
    assert "[...]" not in request


REFUSALS = {
    "413": error(413, "too_large", "Payload too large for this gateway"),
    "429": error(
        429,
        "rate_limit_exceeded",
        "Request too large for gpt in organization o on tokens per min (TPM): Limit 500, Requested 900.",
    ),
    "context": error(400, "context_length_exceeded", "This model's maximum context length is 512 tokens."),
}


def run_with_evolver_limit(refusal, chars):
    def fault(number, body):
        return REFUSALS[refusal] if body["model"] == "evolver" and len(text_of(body)) > chars else None

    train = [one.copy(question=f"Read on {n}. " * 200 + one.question) for n, one in enumerate(quiz.TRAIN)]
    with Server(reply=quiz.reply, fault=fault, log="bodies") as server:
        trainset = [one.with_inputs("question") for one in train]
        run = quiz.run(server.lm(), strategy=Paper(4, 0), num_islands=1, trainset=trainset).run
    return run, [len(text_of(body)) for body in server.log if body["model"] == "evolver"]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_request_that_is_too_large_is_sent_shorter(refusal):
    run, lengths = run_with_evolver_limit(refusal, 5_000)
    assert len(run.lineage) > 1 and "gave no child" not in run.summary()
    assert [length > 5_000 for length in lengths] == [True, False] * 4


def test_the_replys_room_is_lowered_for_a_server_that_counts_it_towards_the_context():
    def fault(number, body):
        room = body.get("max_tokens") or body["max_completion_tokens"]
        return REFUSALS["context"] if room > 1_500 else None

    with Server(reply=quiz.reply, fault=fault) as server:
        run = quiz.run(server.lm(max_tokens=50), evolver_lm=None, strategy=Paper(1, 0), num_islands=1).run
    assert len(run.lineage) == 2


@pytest.mark.parametrize("refusal", REFUSALS)
def test_if_no_request_is_short_enough_the_summary_has_the_providers_words(refusal):
    run, _ = run_with_evolver_limit(refusal, 100)
    assert len(run.lineage) == 1
    assert re.search("Payload too large|Request too large for gpt|maximum context length is 512", run.summary())
