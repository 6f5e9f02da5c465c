"""`compile` of an ensemble, whose members seed the islands."""

import dspy
import pytest

from dspy_cevolve import CEvolve, ConfigError, Consensus, Majority, Paper, StoreError, Weighted
from dspy_cevolve.session.preflight import preflight
from tests.support.topics import Bench, accuracy, exact, examples, instructions, seed_program


def member(text, demos=(), kind=dspy.Predict, fields="question -> answer"):
    program = kind(dspy.Signature(fields, text))
    program.predictors()[0].demos = list(demos)
    return program


def prompts(program):
    return [(one.signature.instructions, [dict(demo) for demo in one.demos]) for one in program.predictors()]


def set_up(ensemble, **options):
    with dspy.context(lm=Bench().task):
        return preflight(CEvolve(exact, **options)._options(), ensemble, examples(16), examples(16, start=100), None)


@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought])
def test_each_member_becomes_an_individual_that_builds_exactly_that_member(kind):
    demos = examples(3, start=500)
    members = [member("Know ants.", demos[:2], kind), member("Know bees.", (), kind), member("Know ants.", demos, kind)]
    template = set_up(Consensus([*members, members[1]])).template
    assert template.seed == template.initial_group[0]
    assert [prompts(template.build(one)) for one in template.initial_group] == list(map(prompts, members))


@pytest.mark.parametrize("strategy", ["racing", Paper(2, 2)])
def test_last_months_ensemble_gives_a_flat_ensemble_whose_file_loads(strategy, tmp_path):
    last_month = Consensus([member(f"Know {topic}.", examples(1, start=500)) for topic in ("ants", "bees", "cats")])
    before, bench = prompts(last_month), Bench()
    ensemble = bench.compile(last_month, strategy=strategy)
    assert prompts(last_month) == before
    assert all(type(one) is dspy.Predict for one in ensemble.members)
    ensemble.save(tmp_path / "ensemble.json")
    loaded = Consensus.from_file(tmp_path / "ensemble.json", seed_program())
    assert prompts(loaded) == prompts(ensemble)
    assert accuracy(loaded, bench.task) > accuracy(last_month, bench.task)


def with_other_settings():
    program = member("Know bees.")
    program.config["temperature"] = 0.9
    return program


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (member("Know bees.", kind=dspy.ChainOfThought), "its class"),
        (member("Know bees.", fields="question -> answer: int"), "the fields of self"),
        (with_other_settings(), "the model of self, or its settings"),
    ],
)
def test_members_that_are_different_programs_are_refused_before_any_call(other, difference):
    bench = Bench()
    with pytest.raises(ConfigError, match=rf"members\[1\] .* in {difference}"):
        bench.compile(Consensus([member("Know ants."), other]))
    assert bench.calls == 0


def test_protected_text_must_be_in_every_member():
    with pytest.raises(ConfigError, match=r"no instruction of members\[1\]"):
        set_up(Consensus([member("Be kind. Know ants."), member("Know bees.")]), protected=["Be kind."])


def test_a_rule_that_was_chosen_for_the_ensemble_is_kept():
    members, rule = [member("Know ants."), member("Know bees.")], Majority(key=len)
    assert set_up(Consensus(members, rule)).options.aggregator.key is len
    assert set_up(Consensus(members, Weighted(key=len))).options.aggregator.key is len
    assert set_up(Consensus(members, Majority(fields=["answer"], skip_empty=True))).options.aggregator.skip_empty
    assert set_up(Consensus(members)).options.aggregator == "auto"
    assert set_up(Consensus(members, rule), aggregator="medoid").options.aggregator == "medoid"


def test_a_stored_run_belongs_to_its_members(tmp_path):
    def compile_with(second):
        return Bench().compile(Consensus([member("Know ants."), member(second)]), log_dir=tmp_path)

    first = compile_with("Know bees.")
    assert list(map(instructions, compile_with("Know bees.").members)) == list(map(instructions, first.members))
    with pytest.raises(StoreError, match="members' instructions"):
        compile_with("Know cats.")


@pytest.mark.parametrize("strategy", ["racing", Paper(2, 2)])
def test_the_members_seed_the_islands_and_stand_if_nothing_beats_their_vote(strategy):
    texts = ["Know ants. Know bees.", "Know bees. Know cats.", "Know cats. Know ants."]  # 50% each, and 75% together
    bench = Bench(evolver=lambda system, messages: f"```\nForget it all, {len(messages[-1])}.\n```")
    run = bench.compile(Consensus(map(member, texts)), strategy=strategy).run
    starts = {birth.id: birth.instructions["self"] for birth in run.lineage if not birth.parents}
    assert list(starts.values()) == texts
    first_parents = {birth.island: birth.parents for birth in run.lineage if birth.iteration == 1}
    assert first_parents and all(parents == (list(starts)[island],) for island, parents in first_parents.items())
    assert (set(run.members), run.scores.vote, run.scores.examples) == (set(starts), 0.75, 16)


@pytest.mark.parametrize("strategy", ["racing", Paper(2, 2)])
def test_the_result_is_served_like_its_start_and_the_summary_compares_them(strategy):
    members = [member("Know ants."), member("Know ants. Know bees."), member("Know bees. Know cats.")]
    last_month, bench = Consensus(members, lazy=True, timeout=30, min_votes=3), Bench()
    ensemble = bench.compile(last_month, strategy=strategy)
    assert (ensemble.lazy, ensemble.timeout, ensemble.min_votes) == (True, 30, len(ensemble.members))
    verdict = ensemble.run.verdict
    assert ensemble.run.scores.seed < 0.5 <= verdict.seed.score <= verdict.deployed.score
    assert all(f"{one.score:.1%}" in ensemble.run.summary() for one in (verdict.seed, verdict.deployed))


@pytest.mark.parametrize("strategy", ["racing", Paper(2, 2)])
def test_the_summary_says_when_the_start_costs_more_than_the_limit(strategy):
    start = Consensus(map(member, ["Know ants. Know bees.", "Know bees. Know cats.", "Know cats. Know ants."]))
    bench = Bench(evolver=lambda system, messages: f"```\nForget it all, {len(messages[-1])}.\n```")
    run = bench.compile(start, strategy=strategy, max_answer_cost=1.2).run
    assert run.scores.vote < 0.75 and any("may score below it" in note for note in run.notes)


def test_a_run_gives_the_trade_offs_of_the_ensemble_as_it_is_served():
    members = [member("Know ants."), member("Know ants. Know bees."), member("Know bees. Know cats.")]
    ensemble = Bench().compile(Consensus(members, lazy=True, min_votes=3), strategy=Paper(0, 1))
    assert ensemble.min_votes == 3 and ensemble.run.tradeoffs() == ensemble.tradeoffs()


def test_a_cost_limit_that_min_votes_could_break_is_refused_before_any_call():
    bench = Bench()
    with pytest.raises(ConfigError, match="min_votes=2"):
        bench.compile(Consensus([member("Know ants."), member("Know bees.")], min_votes=2), max_answer_cost=1.5)
    assert bench.calls == 0
