"""The shapes of program and data that users bring."""

import asyncio
import base64
import copy
import logging
import random
import re
import threading

import dspy
import pytest
from dspy.teleprompt import Teleprompter

from dspy_cevolve import Budget, CEvolve, ConfigError, Consensus, Paper, Racing
from dspy_cevolve.session.data import prepare
from tests.support.scripted import scripted_lm
from tests.support.topics import (
    Bench,
    accuracy,
    answer,
    block,
    exact,
    examples,
    failed_topics,
    instructions,
    question,
    seed_program,
)

EDITS_ONLY = Racing(max_demos=0)
BOTH = pytest.mark.parametrize("strategy", [EDITS_ONLY, Paper(4, 2)])


def focus(request):
    return re.search(r"improve the instruction of (\S+)\.(?:\s|$)", request)[1]


def test_a_metric_and_a_trainset_are_all_that_is_needed(capsys):
    bench = Bench()
    both = scripted_lm(lambda system, messages: answer(system, messages) if system else bench.evolver(messages[-1])[0])
    optimizer = CEvolve(metric=exact)
    with dspy.context(lm=both):
        ensemble = optimizer.compile(seed_program(), trainset=examples(60))
    assert isinstance(optimizer, Teleprompter)
    assert isinstance(ensemble, Consensus)
    assert accuracy(ensemble, both) == 1
    shown = capsys.readouterr()
    assert not shown.out
    assert re.search(r"C-Evolve \w+ .*best [\d.]+%, kept \d+ of \d+ tried, [\d,]+ calls", shown.err)
    assert ensemble.run.summary() in shown.err


class Nested(dspy.Module):
    def __init__(self):
        self.inner = Listed()

    def forward(self, question):
        return self.inner(question=question)


class Listed(dspy.Module):
    """Two predictors with one signature; the second is reached only by questions about dogs."""

    def __init__(self):
        self.steps = [seed_program(), seed_program()]

    def forward(self, question):
        return self.steps["dogs" in question](question=question)


@BOTH
@pytest.mark.parametrize(
    ("program", "names"),
    [
        (seed_program(), ["self"]),
        (seed_program(dspy.ChainOfThought), ["predict"]),
        (Nested(), ["inner.steps[0]", "inner.steps[1]"]),
    ],
)
def test_each_predictor_evolves_under_its_own_name(program, names, strategy):
    bench = Bench()
    run = bench.compile(program, strategy=strategy, budget=Budget(rollouts=600)).run
    seed = instructions(program)
    assert list(seed) == names
    assert all(any(birth.instructions[name] != seed[name] for birth in run.lineage) for name in names)
    assert run.scores.vote > run.scores.seed


def test_feedback_names_the_predictor_that_ran_and_the_rare_one_is_mended():
    bench = Bench()
    ensemble = bench.compile(Listed(), strategy=EDITS_ONLY, budget=Budget(rollouts=900))
    for request in bench.requests:
        for shown in re.findall(r"<example>.*?</example>", request, re.DOTALL):
            assert f"steps[{int('about dogs' in shown)}] received" in shown
    assert any("Know dogs." in instructions(member)["steps[1]"] for member in ensemble.members)
    assert accuracy(ensemble, bench.task) == 1


class Twice(dspy.Module):
    def __init__(self):
        self.solve = seed_program()

    def forward(self, question):
        self.solve(question=f"First: {question}")
        return self.solve(question=f"Second: {question}")


def test_both_calls_of_one_predictor_are_shown():
    bench = Bench()
    bench.compile(Twice(), strategy=Paper(1, 0))
    assert re.search(
        r"solve received:\nquestion: First.*solve received:\nquestion: Second", bench.requests[0], re.DOTALL
    )


def test_predictors_inside_best_of_n_are_traced_under_their_names():
    bench = Bench()
    program = dspy.BestOfN(Twice(), N=1, reward_fn=lambda inputs, pred: 1.0, threshold=1.0)
    bench.compile(program, strategy=Paper(1, 0))
    assert "module.solve received" in bench.requests[0]


def test_react_keeps_its_tool_protocol_and_warns_of_side_effects(caplog):
    def look_up(term: str) -> str:
        """Look a term up."""
        return term

    def agent(system, messages):
        text = re.search(r"<answer>(.*)</answer>", answer(f"{system} <answer>", messages))[1]
        calls = f'{{"tool_calls": [{{"name": "submit", "args": {{"answer": "{text}"}}}}]}}'
        return f'{{"next_thought": "done", "tool_calls": {calls}}}'

    def rewrite(system, messages):
        return "```\nKnow ants. Know bees. Know cats.\n```"

    program = dspy.ReAct(dspy.Signature("question -> answer", "Know ants."), tools=[look_up])
    protocol = instructions(program)["react"].removeprefix("Know ants.")
    bench = Bench(agent, rewrite)
    with dspy.context(adapter=dspy.JSONAdapter()), caplog.at_level(logging.WARNING):
        ensemble = bench.compile(program, strategy=Paper(1, 0))
    assert instructions(ensemble.members[0]) == {"react": "Know ants. Know bees. Know cats." + protocol}
    assert "`submit`" in protocol
    assert "`submit`" not in bench.requests[0]
    assert ensemble.aggregator.fields == ("answer",)
    assert "look_up" in caplog.text


class Heavy(dspy.Module):
    def __init__(self):
        self.solve, self.lock, self.index = seed_program(), threading.Lock(), list(range(100_000))

    def forward(self, question):
        with self.lock:
            pass
        return self.solve(question=question)


def test_members_share_locks_and_indexes_and_nothing_of_the_users_changes():
    program, trainset, bench = Heavy(), examples(48), Bench()
    before = copy.deepcopy(trainset), instructions(program), program.solve.stage, dict(vars(bench.task))
    settings, state = dict(dspy.settings.config), random.getstate()
    ensemble = bench.compile(program, trainset=trainset, budget=Budget(rollouts=150))
    assert all(member.lock is program.lock and member.index is program.index for member in ensemble.members)
    assert len({id(member.solve) for member in [program, *ensemble.members]}) == len(ensemble.members) + 1
    assert (trainset, instructions(program), program.solve.stage, vars(bench.task)) == before
    assert (program.solve.demos, program.solve.lm, bench.task.history, bench.task.num_retries) == ([], None, [], 3)
    assert (dict(dspy.settings.config), random.getstate()) == (settings, state)


class OnlyAsync(dspy.Module):
    def __init__(self):
        self.solve = seed_program()

    async def aforward(self, question):
        return await self.solve.acall(question=question)


def test_an_async_program_compiles_inside_a_running_loop():
    bench = Bench()

    async def cell():
        return bench.compile(OnlyAsync(), strategy=Paper(2, 0))

    run = asyncio.run(cell()).run
    assert run.scores.vote > run.scores.seed
    assert run.spend.calls == bench.calls


def test_workers_use_the_predictors_lm_and_the_contexts_adapter_and_tracker():
    own = scripted_lm(lambda system, messages: '{"answer": "ants-0"}', model="scripted/own")
    program = seed_program()
    program.lm = own
    bench = Bench()
    with dspy.context(adapter=dspy.JSONAdapter()), dspy.track_usage() as usage:
        ensemble = bench.compile(program, strategy=Paper(1, 0), num_threads=8)
    assert not bench.task.engine.requests
    assert all("JSON" in system for system, _ in own.engine.requests)
    assert len(usage.usage_data["scripted/own"]) == len(own.engine.requests) == ensemble.run.spend.rollouts
    assert ensemble.members[0].lm is own


class Staged(dspy.Module):
    def __init__(self):
        self.done = seed_program(dspy.ChainOfThought)
        self.done._compiled = True
        self.fixed, self.solve = seed_program(dspy.ChainOfThought), seed_program()

    def forward(self, question):
        self.done(question=question)
        self.fixed(question=question)
        return self.solve(question=question)


def test_demos_stay_and_frozen_parts_are_left_alone():
    program, demo = Staged(), dspy.Example(question=question("ants", 999), answer="ants-1")
    program.solve.demos = [demo]
    program._compiled = True  # as another optimizer leaves it
    ensemble = Bench().compile(program, frozen=["fixed"])
    assert ensemble.run.scores.vote > ensemble.run.scores.seed
    for member in ensemble.members:
        assert member.solve.demos[0] == demo
        assert member.done._compiled
        for part in (member.done.predict, member.fixed.predict):
            assert (part.signature.instructions, part.demos) == ("Answer the question. Know ants.", [])


def imitator(system, messages):
    """Gets a topic right only after a demo of it."""
    shown = " ".join(f"Know {topic}." for topic in re.findall(r"<answer>\s*(\w+)-\d", " ".join(messages[:-1])))
    return answer(f"{system} {shown}", messages)


def useless(system, messages):
    return "I would rather not."


@pytest.mark.parametrize(
    ("strategy", "sizes", "score"), [("racing", (4, 8), 1), (Racing(2), (1, 2), None), (Paper(2, 2), (0,), 0.25)]
)
def test_demos_come_from_the_trainset_and_only_under_racing(strategy, sizes, score):
    """A set of demos has the largest size, or half of it."""
    bench = Bench(imitator, useless)
    ensemble = bench.compile(strategy=strategy)
    assert max(len(member.demos) for member in ensemble.members) in sizes
    assert all(demo in examples(16) for member in ensemble.members for demo in member.demos)
    assert score is None or accuracy(ensemble, bench.task) == score


def test_a_teacher_writes_the_demos():
    teacher = seed_program(dspy.ChainOfThought)
    teacher.set_lm(
        scripted_lm(lambda s, m: answer(f"{s} Know bees. Know cats. Know dogs.", m), model="scripted/teacher")
    )
    alone = Bench(imitator, useless).compile(seed_program(dspy.ChainOfThought))
    taught = Bench(imitator, useless).compile(seed_program(dspy.ChainOfThought), teacher=teacher)
    assert (alone.run.scores.vote, taught.run.scores.vote) == (0.25, 1)
    assert all(str(demo.reasoning) == demo.answer for demo in taught.members[0].predict.demos)


class Retrieving(dspy.Module):
    def __init__(self):
        self.solve = dspy.Predict(dspy.Signature("passages, question -> answer", "Know ants."))

    def forward(self, question):
        return self.solve(passages="A long passage. " * 12_500, question=question)


def test_a_long_trace_is_compressed_by_a_model_and_the_request_stays_small():
    bench = Bench(evolver=lambda system, messages: "GIST" if "<steps>" in messages[-1] else block("", "Know bees."))
    run = bench.compile(Retrieving(), strategy=Paper(1, 0), num_islands=1).run
    assert max(map(len, bench.requests)) < 26_000
    assert bench.requests[-1].count("GIST") == run.spend_by_role["compressor"].calls
    assert bench.requests[-1].count("GIST") == len(failed_topics(bench.requests[-1])) > 0


def test_an_image_is_not_pasted_as_text():
    payload = base64.b64encode(random.Random(0).randbytes(300)).decode()
    image = dspy.Image(url=f"data:image/png;base64,{payload}")
    trainset = [one.copy(picture=image).with_inputs("question", "picture") for one in examples(24)]
    bench = Bench()
    run = bench.compile(dspy.Predict("picture: dspy.Image, question -> answer"), trainset=trainset).run
    assert "picture: [image]" in bench.requests[0]
    assert not any(payload[:40] in text for text in [*bench.requests, *(case.inputs for case in run.cases)])


class Empty(dspy.Module):
    def forward(self, question):
        return dspy.Prediction(answer="")


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"program": Empty()}, "no predictors"),
        ({"program": len}, "dspy.Module"),
        ({"trainset": []}, "trainset is empty"),
        ({"trainset": examples(6), "valset": []}, "valset is empty"),
        ({"trainset": [dspy.Example(question="q", answer="a")]}, "with_inputs"),
        ({"trainset": [{"question": "q"}]}, "dspy.Example"),
        ({"trainset": [dspy.Example(text="q", answer="a").with_inputs("text")]}, r"\['text'\].*\['question'\]"),
        ({"program": Twice(), "trainset": [dspy.Example(text="q").with_inputs("text")]}, r"\['text'\].*\['question'\]"),
        ({"frozen": ["solver"]}, "solver.*self"),
        ({"frozen": ["self"]}, "nothing to evolve"),
        ({"max_instruction_chars": 5}, "max_instruction_chars"),
        ({"teacher": Twice()}, "same predictors"),
        ({"strategy": "fast"}, "racing"),
        ({"auto": "lite"}, "light"),
        ({"aggregator": "vote"}, "majority"),
        ({"budget": 500}, r"Budget\(calls"),
        ({"num_islands": 0}, "num_islands"),
        ({"score_range": (1, 1)}, "score_range"),
    ],
)
def test_a_mistake_is_explained_before_any_call(change, advice):
    bench = Bench()
    with pytest.raises(ConfigError, match=advice):
        bench.compile(**change)
    assert bench.calls == 0


def test_a_missing_lm_is_explained():
    with dspy.context(lm=None), pytest.raises(ConfigError, match=r"dspy\.configure"):
        CEvolve(exact).compile(seed_program(), trainset=examples(6))


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_three_percent_is_in_both_sets_and_its_failures_are_shown(seed):
    trainset = examples(97, topics=["ants"]) + [one.copy(answer="bees-0") for one in examples(6, topics=["bees"])[::2]]
    bench = Bench()
    run = bench.compile(trainset=trainset, seed=seed, strategy=EDITS_ONLY, budget=Budget(rollouts=900)).run
    assert (run.settings["feedback_examples"], run.settings["metric_examples"]) == (33, 67)
    assert sum("bees" in one.question for one in prepare(seed_program(), trainset, None, seed).metric) == 2
    assert any("bees" in case.inputs for case in run.cases)  # the part of that set which chose the result
    assert any("bees" in failed_topics(request) for request in bench.requests)
    assert run.scores.vote == 1


@pytest.mark.parametrize(
    ("sets", "warning"),
    [
        ({"trainset": examples(6)}, "only 4 examples"),
        ({"trainset": examples(2)}, "only 1 example"),
        ({"trainset": examples(8), "valset": examples(30)}, "share 8 inputs"),
    ],
)
def test_few_or_shared_examples_run_with_a_warning(sets, warning, caplog):
    run = Bench().compile(**sets).run
    assert warning in caplog.text
    assert "mean little" in run.summary()
    assert run.scores.vote >= run.scores.seed
