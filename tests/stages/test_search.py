"""A search sends a request once, wherever a repeat would be the same sample."""

import itertools
import time
from collections import Counter

import dspy
import pytest

from dspy_cevolve import Budget, CEvolve, Consensus, Paper, ProviderError, compare
from tests.support.scripted import scripted_lm

from .chain import Chain, by_chance, by_member, code, evolver, exact, model, repeats, rows, search, trio, truth

CALLS = 2000
SMALL = {"strategy": Paper(2, 0), "budget": Budget(rollouts=200)}


def outcome(ensemble):
    run = ensemble.run
    return run.members, run.scores, run.lineage, run.history, run.stop_reason, run.calibration["repeats"]


@pytest.fixture(scope="module")
def greedy():
    lm = model(by_chance)
    return lm, search(lm, budget=Budget(calls=CALLS), num_threads=1)


def test_no_request_is_repeated_and_the_saving_buys_more_children(greedy):
    (lm, ensemble), sampling = greedy, model(by_chance, temperature=None)
    run, other = ensemble.run, search(sampling, budget=Budget(calls=CALLS)).run
    assert repeats(lm) == 0 and repeats(sampling) > 0.3 * len(sampling.engine.requests)
    assert len(run.lineage) > 1.2 * len(other.lineage) and run.spend.rollouts > 1.2 * other.spend.rollouts
    assert run.spend_by_role["task"].calls + run.spend_by_role["aggregator"].calls == len(lm.engine.requests)
    assert run.spend.calls <= CALLS and run.stop_reason == "finished"


def test_a_members_own_cost_counts_the_stages_that_it_did_not_pay_for(greedy):
    _, ensemble = greedy
    with dspy.context(lm=model(by_chance)):
        alone = compare({"member": ensemble.members[0]}, rows(0, 24), exact)["member"]
    assert ensemble.calibration.calls[0] == alone.calls == 4
    assert ensemble.calibration.tokens[0] == pytest.approx(alone.tokens, rel=0.02)


def test_many_threads_a_refusal_and_another_endpoint_change_nothing(greedy, tmp_path):
    sent = itertools.count()

    def unsteady(field, number, system, messages):
        time.sleep(code(messages) % 4 / 4000)
        if next(sent) == 500:
            raise dspy.lm15.AuthError("bad key")
        return by_chance(field, number, system, messages)

    first, second = model(unsteady), model(unsteady)
    options = {"budget": Budget(calls=CALLS), "num_threads": 32, "log_dir": tmp_path}
    with pytest.raises(ProviderError):
        search(first, **options)
    assert outcome(search(second, **options)) == outcome(greedy[1])
    assert len(first.engine.requests) + len(second.engine.requests) == len(greedy[0].engine.requests) + 1


def test_with_the_cache_on_a_warm_cache_changes_no_result():
    dspy.cache.reset_memory_cache()
    lm = model(by_chance, temperature=1.0, cache=True)
    cold, paid = search(lm, budget=Budget(calls=600), num_threads=16), len(lm.engine.requests)
    warm = search(lm, budget=Budget(calls=600))
    dspy.cache.reset_memory_cache()
    assert repeats(lm) == 0 and len(lm.engine.requests) == paid < 4 * cold.run.spend.rollouts
    assert outcome(warm) == outcome(cold)


def test_a_program_that_asks_twice_gets_two_samples_which_its_children_share():
    class Twice(Chain):
        def forward(self, question):
            self.read(question=question)
            return super().forward(question)

    lm = model(by_chance)
    ensemble = search(lm, Twice(), **SMALL)
    reads = Counter(repr(request) for request in lm.engine.requests if "`notes`" in request[0].partition("output")[2])
    assert set(reads.values()) == {2} and ensemble.calibration.calls[0] == 5


def test_one_request_to_two_endpoints_gets_the_reply_of_each():
    class Both(dspy.Module):
        def __init__(self):
            self.near, self.far = (dspy.Predict("question -> answer") for _ in range(2))
            self.near.lm, self.far.lm = near, far

        def forward(self, question):
            heard.add((self.near(question=question).answer, self.far(question=question).answer))
            return dspy.Prediction(answer="unsure")

    near, far, heard = model(lambda *_: "near"), model(lambda *_: "far"), set()
    search(near, Both(), **SMALL)
    assert heard == {("near", "far")} and repeats(near) == repeats(far) == 0


def test_a_refused_request_fails_only_the_rollout_that_sent_it():
    refusals = iter([dspy.lm15.ContextLengthError("too long")])

    def refusing(field, number, system, messages):
        if number == 3 and (error := next(refusals, None)):
            raise error
        return by_chance(field, number, system, messages)

    lm = model(refusing)
    assert search(lm, **SMALL).run.failures == repeats(lm) == 1


def test_the_limit_on_an_answers_cost_counts_shared_stages_once():
    options = {"evolver_lm": evolver(lambda request: f"Guess {code(request)}."), "max_answer_cost": 1.6}
    lm, sampling = model(by_member), model(by_member, temperature=0.7)
    ensemble = search(lm, Consensus(trio()), testset=rows(300, 12), **options)
    with dspy.context(lm=lm):
        seed, served = compare({"seed": trio()[0], "vote": ensemble}, rows(300, 12), exact)
        assert ensemble.calibration.cost().calls == pytest.approx(6)
    assert served.score == 1 and served.calls <= 6 and served.tokens <= 1.6 * seed.tokens
    assert ensemble.run.holdout["rows"][-1]["calls"] == pytest.approx(served.calls)
    assert search(sampling, Consensus(trio()), **options).run.scores.vote < 1


def test_one_predictor_has_no_stage_to_share():
    lm = scripted_lm(lambda system, messages: "<answer>no</answer>", temperature=0.0)
    copies = [dspy.Example(question="q999?", answer="yes").with_inputs("question")] * 12
    run = search(lm, dspy.Predict("question -> answer"), testset=copies, **SMALL).run
    assert run.spend.rollouts == len(lm.engine.requests)


@pytest.mark.parametrize(("is_real", "frozen"), [(True, []), (False, []), (True, ["read", "plan", "check"])])
def test_calls_that_shared_stages_saved_settle_a_lead_that_few_rows_leave_in_doubt(is_real, frozen):
    asked = {}

    def better_when_shown(field, number, system, messages):
        """Of the first 30 validation rows, demos win two and lose one. Later ones show what they are worth."""
        if field != "answer" or number >= 1000:
            return f"{field} on {number}"
        place, is_shown = asked.setdefault(number, len(asked)), len(messages) > 1
        is_right = is_shown == (place < 2) if place < 3 else place >= 30 and is_shown == is_real
        return truth(number if is_right else number + 1)

    options = {"evolver_lm": evolver(), "frozen": frozen, "num_threads": 1, "progress": False}
    optimizer = CEvolve(exact, budget=Budget(calls=600), **options)
    with dspy.context(lm=model(better_when_shown)):
        ensemble = optimizer.compile(Chain(), trainset=rows(1000, 60), valset=rows(0, 100))
    assert bool(ensemble.members[0].respond.demos) == is_real
    assert 500 < ensemble.run.spend.calls <= 600 and ensemble.run.stop_reason == "finished"
