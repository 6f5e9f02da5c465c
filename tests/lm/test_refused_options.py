"""A server that refuses an option costs no answer, in a run or in serving, and token probabilities are stored."""

import asyncio
import json
import random

import dspy
import pytest
from dspy import lm15

from benchmarks.server import error
from dspy_cevolve import Budget, Consensus, Majority, ProviderError
from dspy_cevolve.lm.replies import dump_reply, load_reply
from dspy_cevolve.spend import Spend
from tests.support import quiz
from tests.support.providers import engines, lm_for, provider

SEED_ONLY = {"budget": Budget(rollouts=9), "valset": quiz.examples(0, 8), "num_threads": 1}
LOGPROBS = {"logprobs": True, "top_logprobs": 20}
REFUSALS = {
    "400": error(400, "invalid_request_error", "`logprobs` is not supported with this model"),
    "unsupported": error(400, "unsupported_parameter", "Unsupported parameter: 'logprobs'"),
    "403": error(403, "invalid_request_error", "You are not allowed to request logprobs from this model"),
    "500": error(500, "server_error", "logprobs is not supported with tools"),
    "inside a 200": (200, {"error": {"code": 400, "message": "Logprobs is not enabled"}}, None),
    "unnamed 400": error(400, "invalid_request_error", "Request contains an invalid argument."),
    "unnamed 404": error(404, "not_found", "No endpoints found that can handle the requested parameters."),
}


def refusing(case, after=0):
    return quiz.serve(fault=lambda n, body: REFUSALS[case] if body.get("logprobs") and n >= after else None)


def ensemble(**options):
    return Consensus([quiz.program()], Majority(fields=["answer"]), **options)


@engines
@pytest.mark.parametrize("case", REFUSALS)
def test_a_run_does_without_logprobs_that_are_refused(case, engine):
    with refusing(case) as server:
        run = quiz.run(server.lm(engine=engine, **LOGPROBS), **SEED_ONLY).run
    assert run.failures == 0
    assert run.spend.calls == server.requests == (10 if case == "unnamed 400" else 9)  # with a control request


@pytest.mark.parametrize("case", ["400", "unnamed 400"])
def test_so_it_does_if_the_refusals_begin_later(case):
    with refusing(case, after=2) as server:
        run = quiz.run(server.lm(**LOGPROBS), **SEED_ONLY).run
    assert run.failures == 0 and "logprobs" not in server.log[-2]


def test_so_it_does_if_litellm_will_not_send_them():
    with provider("anthropic") as server:
        run = quiz.run(lm_for(server, "anthropic", "litellm", **LOGPROBS), **SEED_ONLY).run
    assert (run.failures, server.requests, run.spend.calls) == (0, 8, 8)


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("case", ["400", "unnamed 400"])
def test_so_does_an_ensemble_and_copies_of_its_lm_remember(case, asynchronous, timeout):
    voters = ensemble(timeout=timeout)
    with refusing(case) as server:
        lm = server.lm(**LOGPROBS)
        for _ in range(3):
            with dspy.context(lm=lm.copy()):
                prediction = asyncio.run(voters.acall(question="q1?")) if asynchronous else voters(question="q1?")
            assert prediction.answer in quiz.OPTIONS
    assert ["logprobs" in body for body in server.log] == [True, False, False, False]


def test_one_engines_refusal_is_not_held_against_another_of_the_same_name():
    class Engine:
        def __init__(self, refuses):
            self.refuses, self.asked = refuses, []

        def complete(self, request):
            self.asked.append(request.config.logprobs)
            if self.refuses and request.config.logprobs:
                raise ValueError("This engine has no logprobs.")
            return lm15.Response(
                None, request.model, lm15.Message.assistant("<answer>A</answer>"), "stop", lm15.Usage()
            )

    first, second = Engine(refuses=True), Engine(refuses=False)
    for engine in (first, first, second):
        with dspy.context(lm=dspy.LM("local/one-name", engine=engine, cache=False, **LOGPROBS)):
            assert ensemble()(question="q1?").answer == "A"
    assert (first.asked, second.asked) == ([20, None, None], [20])


def test_a_server_that_gives_only_five_alternatives_is_asked_for_five():
    refusal = error(400, "invalid_request_error", "Invalid value for 'top_logprobs': must be less than or equal to 5.")
    with quiz.serve(fault=lambda n, body: refusal if body.get("top_logprobs", 0) > 5 else None) as server:
        quiz.run(server.lm(**LOGPROBS), **SEED_ONLY)
    assert [body["top_logprobs"] for body in server.log] == [20] + [5] * 8


@pytest.mark.parametrize("lasting", [False, True])
def test_a_refusal_for_another_reason_leaves_later_requests_their_logprobs(lasting):
    def fault(n, body):
        again = lasting and quiz.number_of(body) == quiz.number_of(server.log[3]) if n > 3 else False
        return REFUSALS["unnamed 400"] if n == 3 or again else None

    with quiz.serve(fault=fault) as server:
        run = quiz.run(server.lm(**LOGPROBS), **SEED_ONLY).run
    assert run.failures == lasting and server.log[-1]["top_logprobs"] == 20
    assert [quiz.number_of(body) for body in server.log].count(quiz.number_of(server.log[3])) == 2


def test_an_option_that_shapes_the_answer_is_never_dropped():
    refusal = error(400, "unsupported_value", "'temperature' does not support 0.2 with this model.")
    with quiz.serve(fault=lambda n, body: refusal if "temperature" in body else None) as server:
        with pytest.raises(ProviderError, match="temperature"):
            quiz.run(server.lm(temperature=0.2, **LOGPROBS), **SEED_ONLY)
        assert server.stats().served == 0


def test_a_server_that_knows_only_max_tokens_is_sent_that():
    refusal = error(400, "invalid_request_error", "Unrecognized request argument supplied: max_completion_tokens")
    with quiz.serve(fault=lambda n, body: refusal if "max_completion_tokens" in body else None) as server:
        quiz.run(server.lm(max_tokens=60), **SEED_ONLY)
    assert [body.get("max_tokens") for body in server.log] == [None] + [60] * 8


def test_logprobs_read_back_exactly_from_under_half_the_space():
    rng = random.Random(0)
    words = [f" word{number}" for number in range(50)]
    top = [
        [lm15.TopLogprob(word, -rng.random(), tuple(word.encode())) for word in rng.sample(words, 20)] for _ in words
    ]
    tokens = [lm15.TokenLogprob(one[0].token, one[0].logprob, one[0].bytes, top=one) for one in top]
    tokens += [lm15.TokenLogprob("\\xe2", -9999.0, (226,)), lm15.TokenLogprob("", float("-inf"), token_id=0)]
    response = lm15.Response(None, "m", lm15.Message.assistant("4"), "stop", lm15.Usage(), logprobs=tuple(tokens))
    stored = dump_reply(response, Spend())
    assert load_reply(stored)[0] == response
    plain = [[{"token": one.token, "logprob": one.logprob, "bytes": one.bytes} for one in step] for step in top]
    assert len(stored) < len(json.dumps(plain)) / 2


def test_a_resumed_run_sees_the_same_logprobs(tmp_path):
    seen = []

    class Interrupted(dspy.Module):
        def __init__(self):
            self.predict = quiz.program()

        def forward(self, question):
            prediction = self.predict(question=question)
            seen.append(prediction.logprobs)
            if len(seen) == 1:
                raise KeyboardInterrupt
            return dspy.Prediction(answer=prediction.answer)

    def scored(n, body):
        answer, token = server.bill(body), {"token": "é", "logprob": -0.1 - n, "bytes": [195, 169]}
        answer["choices"][0]["logprobs"] = {"content": [{**token, "top_logprobs": [token]}]}
        return 200, answer, None

    with quiz.serve(fault=scored) as server:
        with pytest.raises(KeyboardInterrupt):
            quiz.run(server.lm(**LOGPROBS), student=Interrupted(), log_dir=tmp_path, **SEED_ONLY)
        before = len(seen)
        quiz.run(server.lm(**LOGPROBS), student=Interrupted(), log_dir=tmp_path, **SEED_ONLY)
    assert server.requests == 8
    assert seen[0] == seen[before] and seen[0][0].top[0].bytes == (195, 169)
