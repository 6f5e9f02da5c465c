"""What `compile` promises about the vote that it returns."""

import random
import re

import dspy
import pydantic
import pytest

from dspy_cevolve import Budget, ConfigError, Consensus, Majority, Paper, StoreError, load_run
from dspy_cevolve.report import write_report
from tests.support.topics import QUESTION, Bench, block, exact, examples, gold, seed_program

VALSET = examples(40, start=100)


def add_style(system, messages):
    return block("", f"Style {random.Random(messages[-1]).randrange(10**6)}.")


def scattered(system, messages):
    """Any child is better than the seed and errs on its own, so a vote helps."""
    topic, number = QUESTION.findall(messages[-1])[-1]
    rng = random.Random(system + messages[-1])
    right = rng.random() < (0.65 if "Style" in system else 0.2)
    return f"<answer>{gold(topic, number) if right else f'guess {rng.randrange(999)}'}</answer>"


def search(task=scattered, **options):
    bench = Bench(task, add_style)
    return bench, bench.compile(trainset=examples(16), valset=VALSET, **{"budget": Budget(rollouts=600), **options})


def tokens_per_answer(program, bench):
    with dspy.context(lm=bench.task), dspy.track_usage() as usage:
        for example in VALSET:
            program(**example.inputs())
    return sum(entry["total_tokens"] for entry in usage.get_total_tokens().values()) / len(VALSET)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, *search(log_dir=folder)


def test_compile_returns_a_calibrated_ensemble_and_so_does_its_folder(finished, caplog):
    folder, bench, ensemble = finished
    again_bench, again = search(log_dir=folder)
    assert again_bench.calls == 0 and len(ensemble.members) > 1
    with dspy.context(lm=bench.task):
        confidences = [
            [one(**example.inputs()).ballot.confidence for example in VALSET[:8]]
            for one in (ensemble, again, load_run(folder).ensemble(seed_program()))
        ]
    assert confidences[0] == confidences[1] == confidences[2] and len(set(confidences[0])) > 1
    assert "calibrat" not in caplog.text


def test_the_run_alone_has_what_a_report_needs(finished):
    folder, bench, ensemble = finished
    run = load_run(folder)
    assert run == ensemble.run
    assert run.tradeoffs() == ensemble.tradeoffs() and run.tradeoffs()[-1].score == pytest.approx(run.scores.vote)
    assert run.threshold(0.5) == ensemble.threshold(0.5) is not None
    assert run.prompts() == ensemble.prompts() and run.prompts()[0].messages
    assert all(0 < case.confidence < 1 for case in run.cases)
    assert sum(row.examples for row in run.by_class()) == run.scores.examples == 30
    assert run.scores.examples + run.verdict.examples == len(VALSET) and run.verdict.basis == "fresh"
    assert run.scores.seed_tokens == pytest.approx(tokens_per_answer(seed_program(), bench))
    assert run.scores.vote_tokens == pytest.approx(tokens_per_answer(ensemble, bench), rel=0.01)
    assert f"An answer takes {run.verdict.evolved.tokens:,.0f} tokens" in run.summary()


def test_a_run_does_not_lend_its_calibration_to_another_rule(finished, caplog):
    assert load_run(finished[0]).ensemble(seed_program(), aggregator="medoid").calibration is None
    assert "calibration is dropped" in caplog.text


def test_another_cost_limit_is_another_run(finished):
    with pytest.raises(StoreError, match="max_answer_cost"):
        search(log_dir=finished[0], max_answer_cost=2)


def test_a_run_over_records_is_voted_field_by_field_and_calibrated():
    class Pair(pydantic.BaseModel):
        topic: str
        number: int

    def extract(system, messages):
        topic, number = QUESTION.findall(messages[-1])[-1]
        rng = random.Random(system + messages[-1])
        skill = 0.75 if "Style" in system else 0.3
        topic, number = (value if rng.random() < skill else rng.randrange(999) for value in (topic, number))
        return f'<answer>{{"topic": "{topic}", "number": {number}}}</answer>'

    def labelled(example):
        topic, number = QUESTION.search(example.question).groups()
        return example.copy(answer=Pair(topic=topic, number=number)).with_inputs("question")

    bench, valset = Bench(extract, add_style), list(map(labelled, VALSET))
    program = dspy.Predict(dspy.Signature("question -> answer").with_updated_fields("answer", type_=Pair))
    ensemble = bench.compile(program, trainset=map(labelled, examples(16)), valset=valset, budget=Budget(rollouts=600))
    scores, scored = ensemble.run.scores, {case.inputs for case in ensemble.run.cases}
    chose = [example for example in valset if f"question: {example.question}" in scored]
    with dspy.context(lm=bench.task):
        results = [ensemble(**example.inputs()) for example in chose]
    assert sum(map(exact, chose, results)) / scores.examples == pytest.approx(scores.vote)
    assert ensemble.aggregator.name == "fieldwise" and scores.vote > scores.best_member
    assert set(results[0].ballot.fields) == {"answer.topic", "answer.number"} and results[0].ballot.confidence


def test_a_class_that_got_much_worse_is_named_in_the_summary_and_the_report(tmp_path):
    def trading(system, messages):
        topic = QUESTION.findall(messages[-1])[-1][0]
        return f"<answer>{topic if (topic == 'ants') != ('Style' in system) else 'other'}</answer>"

    def by_topic(rows):
        return [row.copy(answer=row.answer.partition("-")[0]).with_inputs("question") for row in rows]

    sets = {"trainset": by_topic(examples(16)), "valset": by_topic(VALSET)}
    run = Bench(trading, add_style).compile(**sets, num_islands=1, aggregator="majority").run  # which mends nothing
    assert run.scores.vote > run.scores.seed
    assert [row.label for row in run.by_class() if row.regressed] == ["ants"]
    write_report(run, tmp_path / "report.html")
    for text in (run.summary(), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert re.search(r"ants\S+ fell from 100% to 0% on 7 examples", text)


@pytest.mark.parametrize(
    "rule, ties", [("auto", "lot"), (Majority(key=str.lower), "lot"), (Majority(ties="strongest"), "strongest")]
)
def test_paper_draws_lots_unless_the_rule_says_otherwise(rule, ties, tmp_path):
    ensemble = Bench().compile(strategy=Paper(1, 1), aggregator=rule, seed=4, metric=lambda gold, pred: 1.0)
    served = ensemble.aggregator
    assert (served.name, served.ties, served.plurality) == ("majority", ties, ties == "strongest")
    ensemble.save(tmp_path / "saved.json")
    loaded = Consensus.from_file(tmp_path / "saved.json", seed_program(), aggregator=None if rule == "auto" else rule)
    assert loaded.aggregator.dump() == served.dump() and loaded.calibration


@pytest.mark.parametrize("limit", [0.5, 0, -1, "2", float("nan")])
def test_a_cost_limit_that_nothing_can_meet_is_refused_before_any_call(limit):
    bench = Bench()
    with pytest.raises(ConfigError, match="max_answer_cost"):
        bench.compile(max_answer_cost=limit)
    assert bench.calls == 0


STRATEGIES = pytest.mark.parametrize("strategy", ["racing", Paper(2, 2, groups=3)], ids=["racing", "paper"])


@STRATEGIES
@pytest.mark.parametrize("limit", [1.3, 2.9])
def test_an_answer_stays_within_the_cost_limit(strategy, limit):
    bench, ensemble = search(strategy=strategy, max_answer_cost=limit)
    scores = ensemble.run.scores
    assert scores.vote > scores.seed and scores.vote_tokens <= limit * scores.seed_tokens
    assert tokens_per_answer(ensemble, bench) == pytest.approx(scores.vote_tokens, rel=0.1)
    if limit > 2:  # three members fit, but only if they stop early
        assert len(ensemble.members) == 3 and ensemble.stop_at == ensemble.run.stop_at is not None
        assert strategy == "racing" or limit * scores.seed_tokens < ensemble.calibration.cost().tokens


@STRATEGIES
@pytest.mark.parametrize("seed", range(2))
def test_the_first_member_is_the_best_and_the_vote_is_no_worse(strategy, seed):
    """Members err alike here, and differ much in strength, so a vote is often below its best member."""

    def alike(system, messages):
        topic, number = QUESTION.findall(messages[-1])[-1]
        skill = random.Random(system).uniform(0.3, 0.9) if "Style" in system else 0.2
        noise = random.Random(system + messages[-1]).gauss(0, 0.1)
        right = random.Random(messages[-1]).random() + noise < skill
        return f"<answer>{gold(topic, number) if right else 'no'}</answer>"

    scores = search(alike, strategy=strategy, seed=seed, aggregator="majority")[1].run.scores
    assert scores.members[0] == scores.best_member
    assert scores.vote >= scores.best_member > scores.seed
