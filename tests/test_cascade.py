"""Members on a cheap and a dear model, put together and calibrated by hand."""

import asyncio
import itertools
import pickle
import statistics

import dspy
import pytest

from dspy_cevolve import ConfigError, Consensus, StoreError
from tests.support.two_models import (
    HARD,
    LABELS,
    PRICES,
    TRUTHS,
    cheap,
    dear,
    is_right,
    model,
    on,
    program,
    questions,
    serve,
)

KNOWN, NEW = questions(0, 120), questions(500, 60)
HARD_SHARE = statistics.fmean(HARD[500:560])


def calibrated(*members, rule="weighted", examples=KNOWN):
    return Consensus(members, rule).calibrate(examples, is_right, prices=PRICES, num_threads=1)


def within(ensemble, share):
    """Sets the best row that costs at most this share of the dearest member."""
    most = share * max(ensemble.calibration.dollars)
    row = [row for row in ensemble.tradeoffs() if row.dollars <= most and row.stop_at is not None][-1]
    ensemble.stop_at = row.stop_at
    return row


@pytest.fixture(scope="module")
def pair():
    return calibrated(on(model("large", dear)), on(model("mini", cheap)))


def test_the_cheap_member_is_asked_first_and_the_dear_one_only_on_hard_inputs(pair):
    row = within(pair, 0.5)
    score, (large, mini) = serve(pair, NEW)
    assert (mini, score) == (1, pytest.approx(0.97, abs=0.04))
    assert HARD_SHARE - 0.05 < large < 0.5
    assert row.score == pytest.approx(score, abs=0.05)
    easy = NEW[HARD[500:].index(False)]
    assert [vote.status for vote in asyncio.run(pair.acall(question=easy.question)).ballot.votes] == [
        "skipped",
        "voted",
    ]


def test_a_row_costs_what_serving_it_costs(pair):
    row = within(pair, 0.5)
    _, shares = serve(pair, KNOWN)
    assert row.dollars == pytest.approx(
        sum(a * b for a, b in zip(shares, pair.calibration.dollars[:2], strict=True)), rel=0.1
    )
    assert f"{1000 * row.dollars:.2f}" in str(pair.tradeoffs()) and "per 1,000" in str(pair.tradeoffs())


def test_no_row_is_beaten_and_each_has_its_own_threshold(pair):
    rows = list(pair.tradeoffs())
    assert len(rows) > 2
    assert all(a.score < b.score and a.dollars < b.dollars for a, b in itertools.pairwise(rows))
    thresholds = set()
    for row in (row for row in rows if row.stop_at is not None):
        pair.stop_at = row.stop_at
        assert row.threshold(0.9) == pair.threshold(0.9)
        assert row.threshold(recall={"red": 0.7}) == pair.threshold(recall={"red": 0.7})
        thresholds.add(row.threshold(precision=0.9))
    assert len(thresholds) > 1


def test_a_doubtful_answer_stays_where_the_dear_model_is_no_better():
    def unsure(number, rng):  # half of its reds and of its greens are wrong, but the dear model only mends the greens
        guess = LABELS[number % 2]
        return (TRUTHS[number] if TRUTHS[number] == guess or rng.random() < 0.5 else guess), 0.5

    def mends_greens(number, rng):
        answer, _ = unsure(number, type(rng)(f"mini {number}"))
        return TRUTHS[number] if answer == "green" else answer, 0.9

    members = on(model("mini", unsure, probabilities=False)), on(model("large", mends_greens, probabilities=False))
    ensemble = calibrated(*members, examples=questions(0, 300))
    ensemble.stop_at = 0.9
    ballots = [ensemble(question=example.question).ballot for example in NEW]
    assert {ballot.votes[0].prediction.answer for ballot in ballots if ballot.votes[1].status == "voted"} == {"green"}
    assert max(ballot.confidence for ballot in ballots if ballot.votes[0].prediction.answer == "red") < 0.8


def test_a_second_cheap_member_that_adds_nothing_does_not_hide_the_dear_one():
    same = [on(model(name, lambda number, rng: cheap(number, type(rng)(number)))) for name in ("mini", "small")]
    ensemble = calibrated(on(model("large", dear)), *same, examples=KNOWN[:80])
    ensemble.stop_at = 0.9
    assert serve(ensemble, NEW[:40])[0] > 0.92


def test_the_probabilities_of_one_model_are_used_where_the_other_gives_none():
    ensemble = calibrated(on(model("mini", cheap)), on(model("large", dear, probabilities=False)))
    within(ensemble, 0.5)
    score, (_, large) = serve(ensemble, NEW)
    assert score > 0.92 and HARD_SHARE - 0.05 < large < 0.5


@pytest.fixture(scope="module")
def free_answers():
    def guessing(number, rng):
        return f"guess {rng.random()}" if HARD[number] else f"answer {number}", 1

    def knowing(number, rng):
        return f"answer {number}", 1

    says = {"large": knowing, "mini": guessing, "small": guessing}
    examples = [
        example.copy(answer=f"answer {n}").with_inputs("question") for n, example in enumerate(questions(0, 560))
    ]
    members = [on(model(name, one, probabilities=False), program(str)) for name, one in says.items()]
    return calibrated(*members, examples=examples[:80]), examples[500:]


def test_without_probabilities_free_answers_go_on_where_the_cheap_members_differ(free_answers):
    ensemble, new = free_answers
    ensemble.stop_at = 0.9
    assert serve(ensemble, new) == (1, [pytest.approx(HARD_SHARE), 1, 1])


def test_inputs_that_look_alike_are_sent_on_by_lot_to_use_what_may_be_spent(free_answers):
    ensemble, new = free_answers
    row = within(ensemble, 0.3)
    score, (large, *_) = serve(ensemble, new)
    assert 1 - HARD_SHARE + 0.05 < score < 1 and large == pytest.approx(score - (1 - HARD_SHARE))
    assert row.score == pytest.approx(score, abs=0.12)


def test_with_one_of_three_providers_down_two_that_differ_are_doubted(free_answers, monkeypatch):
    ensemble, new = free_answers
    ensemble.stop_at = 0.9
    monkeypatch.setattr(ensemble.members[0].lm.engine, "down", True)
    easy, hard = (ensemble(question=new[HARD[500:].index(kind)].question).ballot for kind in (False, True))
    assert easy.confidence > 0.85 and hard.confidence < 0.3 and hard.votes[0].status == "failed"


@pytest.mark.parametrize("down", [0, 1])
def test_if_one_provider_is_down_the_other_answers_with_the_confidence_that_it_has_earned(pair, monkeypatch, down):
    within(pair, 0.5)
    monkeypatch.setattr(pair.members[down].lm.engine, "down", True)
    hard = [example for n, example in enumerate(questions(500, 120), 500) if HARD[n]]
    results = [pair(question=example.question) for example in hard]
    confidence = statistics.fmean(result.ballot.confidence for result in results)
    assert confidence == pytest.approx(statistics.fmean(map(is_right, hard, results)), abs=0.2)
    assert confidence > 0.85 if down else confidence < 0.6


def test_a_saved_cascade_names_its_models_and_serves_alike(pair, tmp_path):
    within(pair, 0.5)
    pair.save(path := tmp_path / "pair.json")
    assert "scripted/mini" in path.read_text()
    loaded = Consensus.from_file(path, program(), lms=[model("mini", cheap), model("large", dear)])
    assert serve(loaded, NEW[:20]) == serve(pair, NEW[:20]) and loaded.tradeoffs() == pair.tradeoffs()
    with pytest.raises(StoreError, match="scripted/large"):
        Consensus.from_file(path, program(), lms=[model("mini", cheap)])


def test_a_member_on_the_configured_model_is_not_loaded_onto_another(tmp_path):
    mini = model("mini", cheap)
    with dspy.context(lm=model("large", dear)):
        Consensus([on(mini), program()]).save(path := tmp_path / "pair.json")
    with dspy.context(lm=mini), pytest.raises(StoreError, match="scripted/large"):
        Consensus.from_file(path, program(), lms=[mini])


def test_an_unpickled_cascade_answers_only_once_its_members_have_their_models(pair):
    loaded = pickle.loads(pickle.dumps(pair))
    with dspy.context(lm=model("mini", cheap)), pytest.raises(ConfigError, match="set_lm"):
        serve(loaded, NEW)
    for member, original in zip(loaded.members, pair.members, strict=True):
        member.set_lm(original.lm)
    assert serve(loaded, NEW[:10]) == serve(pair, NEW[:10])


def test_cached_answers_cost_what_they_did_when_they_were_sent():
    members = [on(model("large", dear, cache=True)), on(model("mini", cheap, cache=True))]
    first, again = (calibrated(*members, examples=KNOWN[:30]).calibration for _ in range(2))
    assert len(members[0].lm.engine.requests) == 30
    assert (again.tokens, again.dollars, again.order) == (first.tokens, first.dollars, [1, 0])


def test_added_rows_keep_the_order_and_the_prices(pair):
    ensemble = pair.deepcopy().calibrate(questions(200, 10), is_right, add=True, sample=True, num_threads=1)
    within(ensemble, 0.5)
    assert ensemble.calibration.examples == 130 and serve(ensemble, NEW[:20])[1][0] < 0.6


def test_a_model_without_a_price_is_named_before_any_call(caplog):
    members = [on(model("large", dear)), on(model("unlisted", cheap))]
    with pytest.raises(ConfigError, match=r"price of scripted/unlisted .* prices="):
        calibrated(*members)
    assert not any(member.lm.engine.requests for member in members)
    ensemble = Consensus(members, "weighted").calibrate(KNOWN[:5], is_right)
    assert "no known price" in caplog.text and ensemble.tradeoffs()[0].dollars is None


@pytest.mark.parametrize("rule", ["majority", "medoid"])
def test_ties_go_to_the_strongest_member_although_it_is_asked_last(rule):
    ensemble = calibrated(on(model("large", dear)), on(model("mini", cheap)), rule=rule, examples=KNOWN[:30])
    ensemble.lazy = True
    for example in NEW[:15]:
        assert ensemble(question=example.question).answer == ensemble.members[0](question=example.question).answer
