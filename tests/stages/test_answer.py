"""The members of one answer send a request once, wherever a repeat would be the same sample."""

import asyncio
import itertools
import threading
import time

import dspy
import pytest

from benchmarks.server import Server
from dspy_cevolve import Consensus, compare

from .chain import Chain, by_member, exact, model, rows, trio

pytestmark = pytest.mark.quick
WAYS = pytest.mark.parametrize("way", ["sync", "async"])


def slowly(*request):
    time.sleep(0.005)  # so that equal requests are in flight together
    return by_member(*request)


def ask(ensemble, lm, way="sync", question="q0?"):
    with dspy.context(lm=lm):
        return ensemble(question=question) if way == "sync" else asyncio.run(ensemble.acall(question=question))


@WAYS
@pytest.mark.parametrize("options", [{}, {"lazy": True}, {"timeout": 60}])
def test_three_members_that_differ_in_the_last_stage_take_six_calls(way, options):
    lm, ensemble = model(slowly), Consensus(trio(), **options)
    with dspy.track_usage() as usage:
        prediction = ask(ensemble, lm, way)
    assert [vote.prediction.answer for vote in prediction.ballot.votes] == ["town1", "town0", "town0"]
    assert len(lm.engine.requests) == len(usage.usage_data[lm.model]) == 6
    ask(ensemble, lm, way)
    assert len(lm.engine.requests) == 12  # nothing is kept from one answer to the next


@pytest.mark.parametrize(
    ("options", "cache_works", "calls"),
    [
        ({"temperature": None}, True, 12),
        ({"temperature": 0.7}, True, 12),
        ({"temperature": 0.7, "cache": True}, True, 6),
        ({"temperature": 0.7, "cache": True}, False, 12),
    ],
)
def test_a_sampled_request_is_shared_only_where_the_cache_would_repeat_it(options, cache_works, calls, monkeypatch):
    dspy.cache.reset_memory_cache()
    monkeypatch.setattr(dspy.cache, "enable_memory_cache", cache_works)
    lm = model(slowly, **options)
    ask(Consensus(trio()), lm)
    dspy.cache.reset_memory_cache()
    assert len(lm.engine.requests) == calls


@pytest.mark.parametrize("setting", ["rollout_id", "seed", "max_tokens", "n"])
def test_requests_whose_settings_differ_are_each_sent(setting):
    lm, members = model(slowly), trio()
    for number, member in enumerate(members, 1):
        member.read.config.update({setting: number, "temperature": 0.0})
    ask(Consensus(members), lm)
    assert len(lm.engine.requests) == (1 + 2 + 3 if setting == "n" else 3) + 2 + 3


def test_another_model_or_address_is_another_request():
    def reply(body):
        return "<answer>yes</answer>"

    with Server(reply) as here, Server(reply) as there:
        members = [dspy.Predict("question -> answer") for _ in range(4)]
        places = [(here, "task"), (here, "task"), (here, "other"), (there, "task")]
        for member, (server, name) in zip(members, places, strict=True):
            member.lm = server.lm(name, temperature=0.0)
        assert ask(Consensus(members), None).ballot.agreement == 1
    assert (here.requests, there.requests) == (2, 1)


@WAYS
def test_a_retry_after_a_reply_that_did_not_parse_is_really_sent(way):
    class Retrying(dspy.Module):
        def __init__(self, member):
            self.member = member

        def forward(self, question):
            try:
                return self.member(question=question)
            except dspy.AdapterParseError:
                return self.member(question=question)

    sent = itertools.count()
    lm = model(lambda *request: slowly(*request) if next(sent) else None)
    with dspy.context(adapter=dspy.XMLAdapter(use_json_adapter_fallback=False)):
        ballot = ask(Consensus(list(map(Retrying, trio()))), lm, way).ballot
    assert [vote.status for vote in ballot.votes] == ["voted"] * 3 and len(lm.engine.requests) == 1 + 6


@WAYS
def test_a_failure_costs_one_member_its_vote(way):
    sent = itertools.count()

    def failing(*request):
        answer = slowly(*request)
        if not next(sent):
            raise dspy.lm15.ServerError("down")
        return answer

    ballot = ask(Consensus(trio()), model(failing, num_retries=0), way).ballot
    assert sorted(vote.status for vote in ballot.votes) == ["failed", "voted", "voted"]


def test_a_member_that_is_asked_later_does_not_wait_for_a_request_that_hangs():
    sent, released = itertools.count(), threading.Event()

    def hanging(*request):
        if not next(sent):
            released.wait(60)
        return by_member(*request)

    try:
        ballot = ask(Consensus(trio(), lazy=True, timeout=1.5), model(hanging)).ballot
    finally:
        released.set()
    assert [vote.status for vote in ballot.votes] == ["failed", "failed", "voted"]


def test_a_blocking_call_on_the_loop_does_not_wait_for_an_async_one():
    class Blocking(Chain):
        async def aforward(self, question):
            return Chain.forward(self, question)

    prediction = ask(Consensus([Chain(), Blocking()]), model(slowly), "async")
    assert prediction.ballot.agreement == 1


def test_ensembles_inside_an_ensemble_share_too():
    lm = model(slowly)
    ask(Consensus([Consensus(trio()), Consensus(trio())]), lm)
    assert len(lm.engine.requests) == 6


@pytest.mark.parametrize(("temperature", "calls"), [(0.0, 6), (0.7, 12)])
def test_the_plans_cost_is_what_serving_takes(temperature, calls, tmp_path):
    lm, examples = model(by_member, temperature=temperature), rows(0, 12)
    with dspy.context(lm=lm):
        Consensus(trio()).calibrate(examples, exact).save(tmp_path / "trio.json")
        assert len(lm.engine.requests) == 12 * calls
        ensemble = Consensus.from_file(tmp_path / "trio.json", Chain()).calibrate(rows(12, 3), exact, add=True)
        table = ensemble.tradeoffs()
        assert (table[-1].name, table[-1].calls, table.best_member.calls) == ("full vote", calls, 4)
        for row in table:
            ensemble.stop_at = row.stop_at
            served = compare({"vote": ensemble}, examples, exact)["vote"]
            assert (row.calls, row.tokens) == pytest.approx((served.calls, served.tokens), rel=0.02)


def test_each_member_gets_its_own_answer_from_dspys_dummy_lm():
    lm = dspy.utils.DummyLM([{"answer": answer} for answer in ("yes", "no", "yes")])
    ballot = ask(Consensus([dspy.Predict("question -> answer") for _ in range(3)]), lm).ballot
    assert sorted(vote.prediction.answer for vote in ballot.votes) == ["no", "yes", "yes"]
