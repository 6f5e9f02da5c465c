"""A program of four stages, each of which reads the one before, and scripted models for it."""

import re
import zlib
from functools import partial

import dspy

from dspy_cevolve import Budget, CEvolve, Racing
from tests.support.scripted import scripted_lm

STAGES = ("read", "plan", "check", "respond")


class Chain(dspy.Module):
    def __init__(self, last="Respond.", output="answer"):
        self.read = dspy.Predict(dspy.Signature("question -> notes", "Read."))
        self.plan = dspy.Predict(dspy.Signature("question, notes -> outline", "Plan."))
        self.check = dspy.Predict(dspy.Signature("question, outline -> remarks", "Check."))
        self.respond = dspy.Predict(dspy.Signature(f"question, remarks -> {output}", last))

    def forward(self, question):
        notes = self.read(question=question).notes
        outline = self.plan(question=question, notes=notes).outline
        return self.respond(question=question, remarks=self.check(question=question, outline=outline).remarks)

    async def aforward(self, question):
        notes = (await self.read.acall(question=question)).notes
        outline = (await self.plan.acall(question=question, notes=notes)).outline
        remarks = (await self.check.acall(question=question, outline=outline)).remarks
        return await self.respond.acall(question=question, remarks=remarks)


def trio(**options):
    """Members that differ only in the last stage."""
    return [Chain(f"Respond as member {number}.", **options) for number in range(3)]


def truth(number):
    return f"town{number}"


def rows(first, count, label=truth):
    numbers = range(first, first + count)
    return [dspy.Example(question=f"q{one}?", answer=label(one)).with_inputs("question") for one in numbers]


def exact(example, prediction):
    return prediction.answer == example.answer


def code(*texts):
    return zlib.crc32(repr(texts).encode())


def reply(write, system, messages):
    """`write(field, number, system, messages)` gives a stage's output for that question, or None for a broken reply."""
    if "<candidate" in messages[-1]:
        return "1"
    field = re.search(r"Your output fields are:\W+1\. `(\w+)`", system)[1]
    value = write(field, int(re.findall(r"q(\d+)\?", messages[-1])[0]), system, messages)
    return "Hm." if value is None else f"<{field}>{value}</{field}>"


def model(write, **options):
    return scripted_lm(partial(reply, write), **{"temperature": 0.0, **options})


def by_chance(field, number, system, messages):
    """Any edit changes all that follows it, and half of the answers are right."""
    luck = code(system, messages)
    return truth(number) if field == "answer" and luck % 2 else f"text {luck}"


def by_member(field, number, system, messages):
    """Each of the trio is wrong on its own third of the questions."""
    if field != "answer":
        return "as before"
    member = re.search(r"as member (\d)", system)
    return truth(number) if member and int(member[1]) != number % 3 else truth(number + 1)


def evolver(write=lambda request: f"Hint {code(request)}."):
    return scripted_lm(
        lambda _, messages: f"<new_instruction>{write(messages[-1])}</new_instruction>", "scripted/evolver"
    )


def focuses(evolver_lm):
    """The predictor that each request asked about."""
    return [re.search(r"improve the instruction of (\w+)", sent[-1])[1] for _, sent in evolver_lm.engine.requests]


def search(lm, program=None, *, metric=exact, label=truth, testset=None, teacher=None, **options):
    defaults = {"evolver_lm": evolver(), "strategy": Racing(max_demos=0), "budget": Budget(rollouts=300)}
    optimizer = CEvolve(metric, **{**defaults, "num_threads": 2, "progress": False, **options})
    with dspy.context(lm=lm):
        sets = {"trainset": rows(100, 20, label), "valset": rows(0, 24, label), "testset": testset}
        return optimizer.compile(program or Chain(), teacher=teacher, **sets)


def repeats(lm):
    sent = list(map(repr, lm.engine.requests))
    return len(sent) - len(set(sent))
