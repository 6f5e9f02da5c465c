"""How a search behaves when the task or the evolver is awkward, and that voting finds what warm-up cannot."""

import itertools
import random
import re
import shutil

import dspy
import pytest

from dspy_cevolve import Budget, Majority, Paper, ProgressCallback, Racing, load_run
from tests.support.scripted import scripted_lm
from tests.support.topics import (
    QUESTION,
    Bench,
    accuracy,
    answer,
    block,
    exact,
    examples,
    gold,
    instructions,
    seed_program,
)

SEED = instructions(seed_program())
BOTH = pytest.mark.parametrize("strategy", [Racing(max_demos=0), Paper()])
AMPLE = Budget(rollouts=50_000)


@BOTH
def test_a_perfect_seed_stops_the_run(strategy):
    bench = Bench()
    ensemble = bench.compile(trainset=examples(60, topics=["ants"]), strategy=strategy, budget=AMPLE)
    assert ensemble.run.stop_reason == "perfect"
    assert "already perfect" in ensemble.run.summary()
    assert (len(ensemble.members), bench.calls) == (1, 40)


def test_racing_stops_once_it_has_a_perfect_answer():
    run = Bench().compile(budget=AMPLE).run
    assert (run.stop_reason, run.scores.vote) == ("perfect", 1)
    assert run.spend.rollouts < 1_500


@BOTH
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("The instruction should know more about bees.", "no SEARCH/REPLACE block"),
        (None, "no SEARCH/REPLACE block"),
        ("<think>" + block("", "Know bees."), "no SEARCH/REPLACE block"),
        ("<<<<<<< SEARCH\nKnow ants.\n=======\nKnow bees. And", "cut off"),
        (block("Know wasps.", "Know bees."), "is not in any instruction"),
        (block("", "Know bees. " * 1_000), "the limit is 8,000"),
    ],
)
def test_an_unusable_evolver_changes_nothing_and_ends_the_run_with_the_reason(reply, reason, strategy):
    bench = Bench(evolver=lambda system, messages: reply)
    ensemble = bench.compile(strategy=strategy, budget=AMPLE)
    assert [birth.instructions for birth in ensemble.run.lineage] == [SEED]
    assert list(map(instructions, ensemble.members)) == [SEED]
    assert ensemble.run.stop_reason == "stalled"
    assert reason in ensemble.run.summary()
    assert "Nothing beat the seed" in ensemble.run.summary()
    assert bench.calls < 200
    assert sum("could not be used" in request for request in bench.requests) == len(bench.requests) * 2 / 3


def test_the_evolver_is_told_what_was_wrong_and_may_mend_it():
    def second_try(system, messages):
        return block("", "Know bees.") if "'Know wasps.' is not in" in messages[-1] else block("Know wasps.", "x")

    assert Bench(evolver=second_try).compile(strategy=Paper(1, 0)).run.scores.vote == 0.5


@BOTH
def test_always_the_same_edit_costs_one_child_and_gives_distinct_members(strategy):
    bench = Bench(evolver=lambda system, messages: "```\nKnow ants. Know bees.\n```")
    ensemble = bench.compile(strategy=strategy, budget=AMPLE)
    assert ensemble.run.stop_reason == "stalled"
    assert ensemble.run.spend.rollouts <= 2 * 32
    assert "already known" in ensemble.run.summary() or "changes nothing" in ensemble.run.summary()
    assert len(set(ensemble.run.members)) == len(ensemble.members) <= 2
    assert accuracy(ensemble, bench.task) == 0.5


def test_one_individual_on_every_island_takes_one_seat():
    run = Bench().compile(strategy=Paper(4, 2, island_size=1, migration_rate=1.0), budget=AMPLE).run
    assert run.migrations
    assert len(set(run.members)) == len(run.members)


@BOTH
def test_pasted_training_questions_are_refused(strategy):
    def paste(system, messages):
        return block("", "Know bees. " + re.search(r"question: (.*)", messages[-1])[1] + " has the answer given.")

    run = Bench(evolver=paste).compile(strategy=strategy).run
    assert len(run.lineage) == 1
    assert "copies inputs" in run.summary()


@BOTH
def test_an_instruction_that_doubles_stops_at_the_limit(strategy):
    def double(system, messages):
        text = re.search(r'<instruction predictor="self">\n(.*?)\n</instruction>', messages[-1], re.DOTALL)[1]
        return f"```\n{text} Know bees. {text}\n```"

    run = Bench(evolver=double).compile(strategy=strategy, max_instruction_chars=100, budget=AMPLE).run
    assert 60 < max(len(birth.instructions["self"]) for birth in run.lineage) <= 100
    assert "the limit is 100" in run.summary()


def test_a_parent_drawn_twice_gets_a_fresh_reply_with_the_cache_on():
    numbers = itertools.count()
    bench = Bench(evolver=lambda system, messages: block("", f"Remark {next(numbers)}."), cache=True)
    run = bench.compile(trainset=examples(1, start=1), valset=examples(8), strategy=Paper(1, 0), num_threads=1).run
    assert len(set(bench.requests)) == 1
    assert len(bench.requests) == len(run.lineage) - 1 == 3


def stylist(system, messages):
    """Plain styles are right on the same 70%. Each odd one is wrong on another third, so their vote never is."""
    topic, number = QUESTION.findall(messages[-1])[-1]
    style = re.search(r"Be (\w+) (\d+)", system)
    if style is None:
        right = int(number) % 10 < 3
    else:
        right = int(number) % 10 < 7 if style[1] == "plain" else int(number) % 3 != int(style[2]) % 3
    return f"<answer>{gold(topic, int(number) + (not right))}</answer>"


def any_style(system, messages):
    rng = random.Random(messages[-1])
    return f"```\nBe {rng.choice(['plain', 'odd'])} {rng.randrange(9_999)}.\n```"


@pytest.mark.parametrize("seed", range(2))
def test_the_voting_stage_finds_complementary_members_and_warm_up_alone_does_not(seed):
    sets = {"trainset": examples(30, topics=["ants"]), "valset": examples(30, start=30, topics=["ants"])}
    settings = {"island_size": 4, "temperature": 0.1, "alpha": 0.5}

    def compile_with(warmup, voting):
        strategy = Paper(warmup, voting, **settings)
        return Bench(stylist, any_style).compile(**sets, strategy=strategy, budget=AMPLE, seed=seed).run

    def perfect_groups(run):
        """Of the last ten iterations. Under `Paper` a child inherits its fitness, so the fittest come and go."""
        groups = [run.ensemble(seed_program(), iteration=number).members for number in range(11, 21)]
        styles = [re.findall(r"Be odd (\d+)", str([one.signature.instructions for one in group])) for group in groups]
        return [{int(number) % 3 for number in found} == {0, 1, 2} for found in styles]

    alone, voted = compile_with(20, 0), compile_with(2, 18)
    assert alone.scores.vote == pytest.approx(0.7)
    assert alone.scores.members == pytest.approx([0.7] * 3)
    assert not any(perfect_groups(alone))
    assert sum(perfect := perfect_groups(voted)) >= 2
    assert (voted.scores.vote == 1) == perfect[-1]  # the result is the last group


def test_the_default_finds_members_that_can_win_only_together_in_most_runs():
    sets = {"trainset": examples(30, topics=["ants"]), "valset": examples(30, start=30, topics=["ants"])}
    runs = (Bench(stylist, any_style).compile(**sets, budget=Budget(rollouts=2_000), seed=n).run for n in range(4))
    perfect = list(itertools.islice((run.scores for run in runs if run.scores.vote == 1), 3))
    assert len(perfect) == 3
    assert all(scores.members == pytest.approx([2 / 3] * 3) for scores in perfect)


def test_group_feedback_shows_the_grouping_the_outputs_the_consensus_and_the_scores():
    bench = Bench()
    bench.compile(strategy=Paper(2, 3), budget=AMPLE)
    assert "Group 1" not in bench.requests[0]
    request = next(request for request in reversed(bench.requests) if "Group 1" in request)
    assert re.search(r"Group 1 \(scores \d\.\d\d on the metric set\)", request)
    assert re.search(r"this program answered '.+' \(score \d\.\d\d\)", request)
    assert re.search(r"partner \w+ answered '.+'", request)
    assert re.search(r"consensus: '.+' \(score \d\.\d\d\)", request)


def test_scoring_groups_reruns_no_program():
    bench = Bench()
    run = bench.compile(strategy=Paper(2, 4, groups=30), budget=AMPLE).run
    sent = [(system, messages[-1]) for system, messages in bench.task.engine.requests]
    assert len(sent) == len(set(sent)) == run.spend.rollouts


def last_word(inputs, predictions):
    return dspy.Prediction(answer=min(prediction.answer for prediction in predictions))


@pytest.mark.parametrize("strategy", ["racing", Paper(2, 2)])
@pytest.mark.parametrize("aggregator", ["majority", "medoid", "select", "summary", Majority(key=len), last_word])
def test_the_recorded_scores_are_what_the_ensemble_gets(aggregator, strategy, tmp_path):
    def noisy(system, messages):
        if "<candidate" in messages[-1]:
            return "2"
        rng = random.Random(system + messages[-1])
        return answer(system, messages) if rng.random() < 0.7 else f"<answer>guess {rng.randrange(9)}</answer>"

    bench = Bench(noisy)
    ensemble = bench.compile(aggregator=aggregator, strategy=strategy, log_dir=tmp_path, budget=Budget(calls=1200))
    scores, valset = ensemble.run.scores, examples(16, start=100)
    with dspy.context(lm=bench.task):
        measured = [sum(exact(one, program(**one.inputs())) for one in valset) / 16 for program in ensemble.members]
        assert sum(exact(one, ensemble(**one.inputs())) for one in valset) / 16 == scores.vote >= scores.seed
    assert tuple(measured) == scores.members
    assert load_run(tmp_path) == ensemble.run


@pytest.mark.parametrize("seed", range(3))
def test_the_result_is_never_worse_than_the_seed_where_nothing_helps(seed):
    options = {"strategy": Racing(classifier=False), "seed": seed}
    run = Bench(shaky, any_style).compile(trainset=examples(60, topics=["bees"]), **options).run
    assert run.scores.vote >= run.scores.seed
    assert ("no better than" in run.summary() or len(run.members) == 1) == (run.scores.vote <= run.scores.best_member)


@pytest.mark.parametrize(
    ("signature", "reply", "rule"),
    [
        ("question -> answer", "yes", "weighted"),
        ("question -> answer: list[str]", '["a", "b"]', "set"),
        ("question -> answer: float", "0.5", "median"),
        ("question -> answer", "{} is one that takes a good many words to answer in full", "select"),
    ],
)
def test_auto_chooses_the_rule_from_the_outputs_and_says_so(signature, reply, rule):
    bench = Bench(lambda system, messages: f"<answer>{reply.format(QUESTION.search(messages[-1])[0])}</answer>")
    with dspy.context(adapter=dspy.XMLAdapter()):
        run = bench.compile(dspy.Predict(signature), metric=lambda gold, pred: 1.0).run
    assert run.settings["aggregator"] == rule
    assert f'"{rule}"' in run.summary()


@BOTH
def test_callbacks_hear_of_every_child_and_a_broken_one_stops_nothing(strategy):
    class Broken(ProgressCallback):
        def on_child(self, child):
            raise RuntimeError("oops")

    class Listener(ProgressCallback):
        def __init__(self):
            self.events = []

        on_start = on_child = on_iteration = on_end = lambda self, event: self.events.append(event)

    listener = Listener()
    run = Bench().compile(strategy=strategy, callbacks=[Broken(), listener]).run
    first, *middle, last = listener.events
    assert (first["num_islands"], last) == (3, run)
    assert [event.id for event in middle if hasattr(event, "id")] == [birth.id for birth in run.lineage[1:]]
    iterations = [event.iteration for event in middle if hasattr(event, "fraction")]
    assert iterations == sorted({step.iteration for step in run.history})


def shaky(system, messages):
    """Right on 60% of the questions, and on others under each instruction."""
    knows = random.Random(system + messages[-1]).random() < 0.6
    return answer("Know bees. " * knows + "<answer>", messages)


def test_a_raised_budget_never_gives_a_worse_result(tmp_path):
    def run_with(budget, folder):
        bench = Bench(lambda system, messages: (shaky if "Be " in system else answer)(system, messages), any_style)
        return bench.compile(trainset=examples(60, topics=["bees"]), budget=budget, log_dir=folder).run

    first = run_with(Budget(calls=450), tmp_path / "first")
    assert len(first.members) == 3
    for number, raised in enumerate([Budget(calls=520), Budget(calls=900), Budget(rollouts=300)]):
        folder = shutil.copytree(tmp_path / "first", tmp_path / str(number))
        assert run_with(raised, folder).scores.vote >= first.scores.vote, raised


def test_a_rule_of_ones_own_that_calls_a_model_is_planned_for():
    def chaired(inputs, predictions):
        dspy.settings.lm(f"{inputs['question']} {[prediction.answer for prediction in predictions]}")
        return max(predictions, key=lambda prediction: prediction.answer != "no idea")

    bench = Bench(shaky, any_style)
    options = {"aggregator": chaired, "budget": Budget(calls=700), "strategy": Racing(max_demos=0)}
    run = bench.compile(trainset=examples(150, topics=["bees"]), **options).run
    assert run.stop_reason in ("finished", "perfect") and len(run.members) == 3
    assert run.spend_by_role["aggregator"].calls >= run.scores.examples >= 30


def test_an_answer_that_the_key_cannot_read_abstains():
    rule = Majority(key=lambda text: int(text.split("-")[1]))
    assert Bench().compile(aggregator=rule).run.scores.vote == 1


def test_a_cap_on_tokens_leaves_enough_to_score_members_whose_demos_make_them_dear():
    def helped_by_demos(system, messages):
        knows = random.Random(repr(messages)).random() < (0.75 if len(messages) > 1 else 0.4)
        return answer("Know bees. " * knows + "<answer>", messages)

    bench = Bench(helped_by_demos, any_style, max_tokens=300)
    bench.task = scripted_lm(helped_by_demos, max_tokens=20)
    options = {"strategy": Racing(classifier=False), "budget": Budget(tokens=200_000)}
    run = bench.compile(trainset=examples(360, topics=["bees"]), **options).run
    assert run.stop_reason in ("finished", "perfect") and len(run.members) == 3
    assert run.scores.vote_tokens > 3 * run.scores.seed_tokens
