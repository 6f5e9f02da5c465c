"""A small task for a loopback server. Every reply is a function of its request, so a run can be repeated.

Each hint in an instruction makes right answers likelier, and different prompts err independently, so a vote helps.
"""

import json
import re
import zlib
from collections import Counter

import dspy

from benchmarks.server import Server, messages_of, text_of
from dspy_cevolve import Budget, CEvolve
from dspy_cevolve.lm.diagnosis import CONTROL_PROMPT

OPTIONS = "ABCDEFGH"
PRICES = {"openai/task": (2.0, 8.0), "openai/evolver": (2.0, 8.0), "openai/judge": (2.0, 8.0)}


def examples(first, count):
    return [
        dspy.Example(question=f"q{number}?", answer=OPTIONS[number % 8]).with_inputs("question")
        for number in range(first, first + count)
    ]


TRAIN, VAL = examples(100, 12), examples(0, 16)


def program():
    return dspy.Predict(dspy.Signature("question -> answer", "Answer with a letter."))


def metric(example, prediction):
    return prediction.answer == example.answer


def chance(text):
    return zlib.crc32(text.encode()) / 2**32


def number_of(body):
    """Of the question that a request asks, if any."""
    found = re.findall(r"q(\d+)\?", messages_of(body)[-1][1])
    return int(found[-1]) if found else None


def answer(body):
    text, number = text_of(body), number_of(body)
    skill = 0.35 + 0.25 * min(1, text.count("Hint")) + 0.02 * min(3, text.count("Hint"))
    return OPTIONS[number % 8 if chance(text) < skill else (number + 1 + int(7 * chance(text[::-1]))) % 8]


def reply(body):
    text = text_of(body)
    if "<instruction predictor=" in text:
        return f"<<<<<<< SEARCH\n=======\nHint {zlib.crc32(text.encode()):08x}.\n>>>>>>> REPLACE"
    if "<steps>" in text:
        return "It read the question and answered."
    if text == CONTROL_PROMPT:
        return "OK"
    if "<candidate" in text:
        return "1"
    if text.startswith("Same?"):
        return "yes" if len(set(text.split()[1:])) == 1 else "no"
    return f"<answer>{answer(body)}</answer>"


def serve(**options):
    return Server(**{"reply": reply, "log": "bodies", **options})


def optimizer(lm, budget=None, **options):
    """The evolver is the same server under the model name "evolver"."""
    defaults = {
        "metric": metric,
        "evolver_lm": lm.copy(model=f"{lm.model.partition('/')[0]}/evolver"),
        "budget": budget or Budget(rollouts=200),
        "num_threads": 4,
        "progress": False,
    }
    return CEvolve(**{**defaults, **options})


def run(lm, budget=None, *, student=None, trainset=TRAIN, valset=VAL, action="compile", **options):
    with dspy.context(lm=lm):
        return getattr(optimizer(lm, budget, **options), action)(student or program(), trainset=trainset, valset=valset)


def outcome(ensemble):
    """All that should be the same when a run is repeated."""
    run = ensemble.run
    prompts = [
        (predictor.signature.instructions, [dict(demo) for demo in predictor.demos])
        for member in ensemble.members
        for predictor in member.predictors()
    ]
    return prompts, run.scores, run.stop_reason, run.lineage, run.history


def requests(server):
    """How often each request arrived."""
    return Counter(json.dumps(body, sort_keys=True) for body in server.log)


def dollars(server):
    stats = server.stats()
    return (2.0 * stats.input_tokens + 8.0 * stats.output_tokens) / 1e6


def judge_with(lm):
    """A metric that keeps its own LM in a closure."""
    return lambda example, prediction: lm(f"Same? {example.answer} {prediction.answer}")[0] == "yes"
