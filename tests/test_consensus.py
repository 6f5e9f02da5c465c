import asyncio
import enum
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import dspy
import pydantic
import pytest

from benchmarks.server import Server, error, text_of
from dspy_cevolve import ConfigError, Consensus, Majority, ProgramError, Select, SetVote, VoteError
from tests.support.scripted import scripted_lm
from tests.support.voters import Fixed, obedient_lm, obey, saying

pytestmark = pytest.mark.quick
WAIT = 20  # seconds after which a test that would hang fails


class Size(enum.Enum):
    S, L = 1, 2


class Box(pydantic.BaseModel):
    width: int


@pytest.fixture(params=["sync", "async"])
def ask(request):
    if request.param == "sync":
        return lambda program, *args, **inputs: program(*args, **inputs)
    return lambda program, *args, **inputs: asyncio.run(program.acall(*args, **inputs))


def voting(*answers, **options):
    return Consensus([Fixed(answer, reasoning=f"member {n}") for n, answer in enumerate(answers)], **options)


def statuses(prediction):
    return [vote.status for vote in prediction.ballot.votes]


@pytest.mark.parametrize(
    "answers, aggregator, expected, member",
    [
        (["A", "A", "B"], "majority", "A", 0),
        (["-1.5", "15", "15"], "majority", "15", 1),
        (["Paris.", "paris", "Lyon"], "majority", "Paris.", 0),
        ([["a", "b"], ["b", "c"], ["b", "a"]], "set", ["a", "b"], 0),
        ([Box(width=1), Box(width=2), Box(width=2)], "majority", Box(width=2), 1),
        ([{"a": 0}, {"a": 1, "b": 2}, {"b": 2, "a": 1}], "majority", {"a": 1, "b": 2}, 1),
        ([Size.S, Size.L, Size.L], "majority", Size.L, 1),
    ],
)
def test_the_result_is_the_strongest_backers_whole_prediction(ask, answers, aggregator, expected, member):
    prediction = ask(voting(*answers, aggregator=aggregator), question="?")
    assert dict(prediction.items()) == {"reasoning": f"member {member}", "answer": expected}
    assert prediction.ballot.agreement == 2 / 3
    assert [vote.prediction.answer for vote in prediction.ballot.votes] == answers


def test_members_that_fail_abstain(ask):
    boom = ValueError("boom")
    prediction = ask(voting(boom, KeyError(), "B"))
    assert (prediction.answer, prediction.ballot.agreement) == ("B", 1 / 3)
    assert statuses(prediction) == ["failed", "failed", "voted"]
    assert prediction.ballot.votes[0].error is boom
    with pytest.raises(VoteError, match=r"(?s)1 of 3.*min_votes is 2.*ValueError: boom") as caught:
        ask(voting(boom, KeyError(), "B", min_votes=2))
    assert caught.value.__cause__ is boom


def test_a_base_exception_is_no_abstention(ask):
    class Stop(BaseException):
        pass

    with pytest.raises(Stop):
        ask(voting("A", Stop(), "A"))


def test_no_caller_waits_for_another():
    everyone = threading.Barrier(64 * 3, timeout=WAIT)
    ensemble = voting(*[lambda: everyone.wait() * 0] * 3, min_votes=3)
    with ThreadPoolExecutor(64) as pool:
        assert [prediction.answer for prediction in pool.map(ensemble, range(64))] == [0] * 64

    async def together():
        return await asyncio.gather(*[ensemble.acall(n) for n in range(64)])

    assert [prediction.answer for prediction in asyncio.run(together())] == [0] * 64


def test_a_late_member_abstains_and_sends_no_further_request(ask, caplog):
    release, ended, lm = threading.Event(), threading.Event(), obedient_lm()

    def late():
        try:
            release.wait(WAIT)
            return saying("A")(question="?").answer
        finally:
            ended.set()

    with dspy.context(lm=lm):
        prediction = ask(voting(late, "B", timeout=0.5))
    release.set()
    assert prediction.answer == "B" and isinstance(prediction.ballot.votes[0].error, TimeoutError)
    assert ended.wait(WAIT) and not lm.engine.requests
    assert "may still be billed" in caplog.text


def test_cancelling_the_call_cancels_async_members():
    events = []

    class Waits(dspy.Module):
        async def aforward(self):
            try:
                await asyncio.Event().wait()
            finally:
                events.append("ended")

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(Consensus([Waits(), Waits()]).acall(), 0.05)
        await asyncio.sleep(0)
        return list(events)

    assert asyncio.run(main()) == ["ended", "ended"]


@pytest.mark.parametrize(
    "answers, options, asked",
    [
        ("AAB", {}, 2),
        ("ABB", {}, 3),
        ("AB", {}, 1),
        ("AAABB", {}, 3),
        ("ABAAB", {}, 4),
        ("AAB", {"min_votes": 3}, 3),
        ("AAB", {"aggregator": "select"}, 2),
        ("AAB", {"aggregator": lambda inputs, predictions: predictions[0]}, 3),
    ],
)
def test_lazy_asks_only_members_that_can_change_the_result(ask, answers, options, asked):
    ensemble = voting(*answers, **options)
    ensemble.lazy = True
    assert statuses(ask(ensemble)) == ["voted"] * asked + ["skipped"] * (len(answers) - asked)
    assert sum(len(member.asked) for member in ensemble.members) == asked


@pytest.mark.parametrize(
    "aggregator, options, size",
    [
        ("majority", "ABC", 4),
        ("majority", "AB", 5),
        (Majority(ties="lot"), "ABC", 4),
        ("set", [[1, 2], [2, 3], [2, 1]], 3),
        (SetVote(union=True), [[1], [2]], 3),
        ("median", [1, 2, 3], 4),
        ("medoid", ["a b", "b a", "b c"], 3),
        ("select", "ABC", 3),
        ("summary", "ABC", 3),
    ],
)
def test_lazy_gives_the_same_result_for_every_way_to_vote_or_fail(aggregator, options, size, caplog):
    caplog.set_level("ERROR", "dspy_cevolve")
    with dspy.context(lm=scripted_lm(lambda *_: "2")):
        for answers in list(itertools.product([ValueError(), *options], repeat=size))[1:]:
            assert voting(*answers, aggregator=aggregator, lazy=True)() == voting(*answers, aggregator=aggregator)()


def test_a_custom_rule_gets_named_inputs_and_the_voters_in_order(ask):
    def last(inputs, predictions):
        return dspy.Prediction(answer=predictions[-1].answer, seen=(inputs, [p.answer for p in predictions]))

    async def alast(inputs, predictions):
        return last(inputs, predictions)

    for rule in (last, alast):
        prediction = ask(voting("A", ValueError(), "B", aggregator=rule), "why?")
        assert prediction.seen == ({"question": "why?"}, ["A", "B"])
        assert [vote.agrees for vote in prediction.ballot.votes] == [False, False, True]
    with pytest.raises(ProgramError, match="returned str"):
        ask(voting("A", aggregator=lambda inputs, predictions: "A"))


def test_an_answer_that_the_key_refuses_abstains():
    assert statuses(voting("many", "2", aggregator=Majority(key=int))()) == ["failed", "voted"]


def test_a_rule_set_by_name_keeps_the_fields():
    ensemble = voting(1, 9, 5, aggregator=Majority("answer"))
    ensemble.aggregator = "median"
    assert (ensemble().answer, ensemble.aggregator.fields) == (5, ("answer",))


def test_a_field_named_ballot_is_kept():
    assert Consensus([Fixed("A", ballot="paper")])().ballot == "paper"


def test_context_usage_callbacks_and_traces_cover_the_members(ask):
    class Count(dspy.utils.BaseCallback):
        def on_lm_end(self, call_id, outputs, exception=None):
            seen.append(call_id)

    seen, trace, ensemble = [], [], Consensus([saying(answer) for answer in "ABB"])
    with dspy.context(lm=obedient_lm(), track_usage=True, callbacks=[Count()], trace=trace):
        prediction = ask(ensemble, question="?")
    assert prediction.answer == "B" and len(seen) == 3
    assert prediction.get_lm_usage()["scripted/task"]["completion_tokens"] == 3 * (len("<answer>A</answer>") // 4)
    assert [step[0] for step in trace] == ensemble.members


def test_each_member_has_its_own_trace_and_history():
    both = threading.Barrier(2, timeout=WAIT)

    class Chat(dspy.Module):
        def forward(self, history):
            saying("A")(question="?")
            history.messages.append({})
            both.wait()
            return dspy.Prediction(answer=(len(dspy.settings.trace), len(history.messages)))

    history = dspy.History(messages=[])
    with dspy.context(lm=obedient_lm()):
        prediction = Consensus([Chat(), Chat()])(history=history)
    assert (prediction.answer, prediction.ballot.agreement, history.messages) == ((1, 1), 1, [])


def test_the_ballot_survives_evaluate_batch_and_pickle():
    unpicklable = ValueError(threading.Lock())
    ensemble = Consensus([saying("A"), Fixed(unpicklable), saying("A")])
    examples = [dspy.Example(question=str(n), answer=answer).with_inputs("question") for n, answer in enumerate("AAAB")]
    with dspy.context(lm=obedient_lm()):
        result = dspy.Evaluate(devset=examples, metric=lambda e, p: e.answer == p.answer, num_threads=2)(ensemble)
        batch = ensemble.batch(examples, disable_progress_bar=True)
    assert result.score == 75
    for prediction in (result.results[0][1], batch[3], pickle.loads(pickle.dumps(batch[0]))):
        assert prediction.keys() == ["answer"] and statuses(prediction) == ["voted", "failed", "voted"]


@pytest.mark.parametrize("is_async", [False, True])
def test_streamify_yields_the_vote(is_async):
    async def stream():
        program = dspy.streamify(Consensus([saying(answer) for answer in "ABB"]), is_async_program=is_async)
        return [chunk async for chunk in program(question="?")]

    with dspy.context(lm=obedient_lm()):
        prediction = asyncio.run(stream())[-1]
    assert prediction.answer == "B" and statuses(prediction) == ["voted"] * 3


def test_over_http_a_refused_member_abstains_and_a_busy_judge_is_replaced(ask):
    status = 503

    def fault(n, body):
        return error(status, "no") if body["model"] == "judge" or "Say lost" in text_of(body) else None

    with Server(lambda body: obey(text_of(body), []), fault=fault) as server:
        members = [saying(answer) for answer in ("lost", "a b", "c d", "b c")]
        ensemble = Consensus(members, Select(lm=server.lm("judge", num_retries=0)))
        with dspy.context(lm=server.lm(num_retries=0)):
            prediction = ask(ensemble, question="?")
            assert prediction.answer == "b c" and isinstance(prediction.ballot.votes[0].error, dspy.LMServerError)
            status = 400
            assert ask(ensemble, question="?").answer == "b c"
            status = 401
            with pytest.raises(dspy.LMAuthError):
                ask(ensemble, question="?")


def test_tools_bring_a_warning_for_several_members(caplog):
    def refund(order: str):
        """Pay the customer back."""

    agents = [dspy.ReAct("question -> answer", tools=[refund]) for _ in range(2)]
    Consensus(agents[:1])
    assert not caplog.text
    Consensus(agents)
    assert "(refund)" in caplog.text and "once per member" in caplog.text


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: Consensus([]), "one or more"),
        (lambda: Consensus(Fixed("A")), "list"),
        (lambda: Consensus([Fixed]), "DSPy programs"),
        (lambda: voting("A", aggregator="best"), "majority"),
        (lambda: voting("A", min_votes=2), "min_votes"),
        (lambda: voting("A", timeout=0), "timeout"),
        (lambda: voting("A", aggregator=Majority("anwser"))(), "anwser"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
