import json

import dspy
import pytest

from benchmarks.server import Server, error, text_of
from dspy_cevolve import ConfigError, Consensus, MetricError, ProgramError, ProviderError, compare
from dspy_cevolve._util.extras import require
from tests.support.voters import Fixed, obedient_lm, obey, saying

pytestmark = pytest.mark.quick
TESTSET = [dspy.Example(question=f"q{n}", answer=a).with_inputs("question") for n, a in enumerate("ABBBABBB")]


def exact(example, prediction):
    return example.answer == prediction.answer


def serve(fault):
    return Server(lambda body: obey(text_of(body), []), fault=fault)


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    for name, seconds in {"FIRST_WAIT": 0.02, "LONGEST_WAIT": 0.1, "PATIENCE": 2.0}.items():
        monkeypatch.setattr(f"dspy_cevolve.lm.backoff.{name}", seconds)


def test_scores_differences_and_costs():
    def judged(example, prediction):
        return 100 * (saying(example.answer)(question="judge").answer == prediction.answer)

    programs = {"seed": saying("A"), "<b>vote": Consensus([saying(answer) for answer in "ABB"])}
    with dspy.context(lm=obedient_lm()):
        result = compare(programs, TESTSET, judged, score_range=(0, 100))
    seed, vote = result
    assert (seed.score, vote.score, seed.difference, vote.difference) == (0.25, 0.75, None, 0.5)
    assert vote.difference_interval == pytest.approx((0.4 - 0.568, 0.4 + 0.568), abs=1e-3)
    assert (seed.calls, vote.calls) == (1, 3) and vote.tokens == 3 * seed.tokens > 0 < vote.latency
    assert seed.scores == (1, 0, 0, 0, 1, 0, 0, 0) and vote.predictions[0].ballot.agreement == 2 / 3
    assert "+50.0%" in str(result) and "cached" not in str(result) and result["seed"] is seed
    assert "&lt;b&gt;vote" in result._repr_html_() and "<b>" not in result._repr_html_()
    row = json.loads(json.dumps(result.to_dict(), allow_nan=False))["rows"][1]
    assert (row["name"], row["scores"][:2], row["predictions"][0]) == ("<b>vote", [0, 1], {"answer": "B"})


def test_cached_calls_are_pointed_out():
    with dspy.context(lm=obedient_lm(cache=True, model="scripted/compare-cache")):
        compare({"a": saying("A")}, TESTSET, exact)
        result = compare({"a": saying("A")}, TESTSET, exact)
    assert (result["a"].calls, result["a"].cached_calls) == (1, 1) and "cache=False" in str(result)


def test_a_programs_error_scores_zero_on_its_own_example():
    def program(question):
        return dspy.Prediction(answer="B" * (1 // (question != "q2")))

    result = compare({"p": program}, TESTSET, exact)
    assert (result["p"].scores, result["p"].failures) == ((0, 1, 0, 1, 0, 1, 1, 1), 1)
    assert result["p"].predictions[2] is None and "ZeroDivisionError" in str(result)


def test_a_fault_is_retried_even_if_the_program_caught_it():
    programs = {"vote": Consensus([saying("B"), saying("A")])}
    refused = set()

    def once(n, body):
        if "Say B" in (text := text_of(body)) and text not in refused:
            refused.add(text)
            return error(429, "rate_limit_exceeded")

    with serve(once) as server, dspy.context(lm=server.lm(num_retries=0)):
        result = compare(programs, TESTSET, exact)
    assert (result["vote"].score, result["vote"].calls, len(refused), result.left_out) == (0.75, 2, 8, ())


def test_a_lasting_fault_leaves_the_example_out_for_all_but_an_overflow_is_a_failure():
    def fault(n, body):
        if "Say B" in text_of(body) and "q0" in text_of(body):
            return error(503, "overloaded")
        return error(400, "context_length_exceeded") if "q1" in text_of(body) else None

    with serve(fault) as server, dspy.context(lm=server.lm(num_retries=0)):
        result = compare({"a": saying("A"), "b": saying("B")}, TESTSET, exact)
    assert (result.left_out, result["a"].score, result["b"].score, result["b"].failures) == ((0,), 1 / 7, 5 / 7, 1)
    assert "left out" in str(result)


@pytest.mark.parametrize("status, size, most", [(401, 50, 4), (503, 50, 40), (400, 1, 16)])
def test_a_refusal_or_an_outage_is_an_error_not_a_score(status, size, most):
    with serve(lambda n, body: error(status, "no")) as server, dspy.context(lm=server.lm(num_retries=0)):
        with pytest.raises(ProviderError):
            compare({"a": saying("A")}, TESTSET * size, exact, num_threads=1)
        assert server.requests <= most


@pytest.mark.parametrize(
    "programs, testset, metric, kind, message",
    [
        ([Fixed("A")], TESTSET, exact, ConfigError, "dict"),
        ({"a": Fixed("A")}, [], exact, ConfigError, "empty"),
        ({"a": Fixed("A")}, [dspy.Example(question="?")], exact, ConfigError, "with_inputs"),
        ({"a": Fixed("A")}, TESTSET, lambda e, p: 7, MetricError, "score_range"),
        ({"a": Fixed("A")}, TESTSET, lambda e, p: e.label, MetricError, "every example.*label"),
        ({"a": saying("A")}, TESTSET, exact, ProgramError, "No LM"),
    ],
)
def test_mistakes(programs, testset, metric, kind, message):
    with dspy.context(lm=None), pytest.raises(kind, match=message):
        compare(programs, testset, metric)


def test_credit_that_runs_out_as_a_400_is_no_wrong_answer():
    broke = error(400, "invalid_request_error", "Your credit balance is too low to access the API.")
    with (
        serve(lambda n, body: broke if n >= 4 else None) as server,
        dspy.context(lm=server.lm(num_retries=0)),
        pytest.raises(ProviderError, match="Add credit"),
    ):
        compare({"a": saying("B")}, TESTSET, exact, num_threads=1)


def test_a_key_that_the_server_repeats_is_not_in_the_result():
    filtered = error(400, "content_filter", "Refused for very-secret-key.")
    with serve(lambda n, body: filtered if "q1" in text_of(body) else None) as server:
        program = saying("B")
        program.lm = server.lm(num_retries=0, api_key="very-secret-key")
        result = compare({"a": program}, TESTSET, exact)
    assert "Refused for [key]." in result["a"].errors[1]
    assert "very-secret" not in str(result) + json.dumps(result.to_dict())


def test_a_missing_extra_is_no_score_of_zero():
    def metric(example, prediction):
        return example.question != "q3" or require("no_such_checker", "programs")

    with pytest.raises(ConfigError, match="'programs' extra"):
        compare({"a": Fixed("A")}, TESTSET, metric)


def always(answer):
    return lambda question: dspy.Prediction(answer=answer)


def test_an_objective_is_scored_with_a_paired_interval():
    from sklearn.metrics import f1_score

    labels = ["A" if n % 10 == 0 else "B" for n in range(200)]
    testset = [dspy.Example(question=str(n), answer=one).with_inputs("question") for n, one in enumerate(labels)]
    eager = ["A" if n % 10 < 2 else "B" for n in range(200)]
    programs = {"never": always("B"), "eager": lambda question: dspy.Prediction(answer=eager[int(question)])}
    assert compare(programs, testset, exact)["eager"].difference == pytest.approx(0)

    def own(examples, predictions):
        return sum(exact(*pair) for pair in zip(examples, predictions, strict=True) if pair[0].answer == "A") / 200

    result = compare(programs, testset, exact, objective="macro_f1")
    expected = [f1_score(labels, given, average="macro") for given in (["B"] * 200, eager)]
    assert [row.score for row in result] == pytest.approx(expected) and "macro_f1" in str(result)
    low, high = result["eager"].difference_interval
    assert 0.15 < low < result["eager"].difference < high < 0.5
    assert compare(programs, testset, exact, objective=own)["eager"].score == 0.1


@pytest.mark.parametrize("objective", ["mean", "balanced_accuracy"])
def test_intervals_rest_on_the_different_inputs(objective):
    programs = {"a": always("A"), "b": always("B")}
    once, often = (compare(programs, TESTSET[:4] * times, exact, objective=objective) for times in (1, 15))
    assert often["b"].interval == pytest.approx(once["b"].interval)
    assert often["b"].difference_interval == pytest.approx(once["b"].difference_interval)
    assert "4 different inputs" in str(often)


def test_a_few_right_answers_are_no_certainty_under_any_objective():
    answers = {example.question: example.answer for example in TESTSET}
    programs = {"right": lambda question: dspy.Prediction(answer=answers[question])}
    assert compare(programs, TESTSET, exact, objective="macro_f1")["right"].interval[0] < 0.7


def test_an_example_among_one_programs_demos_is_scored_for_none():
    shown = saying("A")
    shown.demos = TESTSET[:2]
    with dspy.context(lm=obedient_lm()):
        result = compare({"plain": saying("B"), "shown": shown}, TESTSET, exact)
        assert (result.in_prompt, result.indices[0], result["plain"].score) == ((0, 1), 2, 5 / 6)
        with pytest.raises(ConfigError, match="among the demos"):
            compare({"shown": shown}, TESTSET[:2], exact)
