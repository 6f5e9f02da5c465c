"""A classification task for the Ray tests. The model's probabilities and the text's words each tell half."""

import math
import random
import re

import dspy

from benchmarks.server import Server, messages_of
from dspy_cevolve import Budget, CEvolve
from tests.evaluation.ray_task import metric

WORDS = {"billing": "invoice", "delivery": "parcel", "account": "password"}
LABELS = list(WORDS)


def example(number):
    rng, label = random.Random(number), LABELS[number % 3]
    word = WORDS[label if rng.random() < 0.6 else rng.choice(LABELS)]
    return dspy.Example(text=f"About the {word}, case {number}", label=label).with_inputs("text")


def logprobs(body):
    """Of each label, the likeliest first. Empty for a request that is not the task's."""
    text = messages_of(body)[-1][1]
    if "<instruction predictor=" in text or not (found := re.search(r"case (\d+)", text)):
        return {}
    rng = random.Random(found[0])
    logits = {label: rng.gauss(1.2 * (label == LABELS[int(found[1]) % 3]), 1) for label in LABELS}
    total = math.log(sum(map(math.exp, logits.values())))
    return {label: logits[label] - total for label in sorted(logits, key=logits.get, reverse=True)}


def reply(body):
    return "".join(f"<label>{label}</label>" for label in list(logprobs(body))[:1])


def optimize(executor=None):
    def with_probabilities(number, body):
        if not body.get("logprobs"):
            return None
        answer, content = server.bill(body), []
        for step in ({"<label>": 0.0}, logprobs(body), {"</label>": 0.0}):
            top = [{"token": token, "logprob": logprob} for token, logprob in step.items()]
            content.append({**top[0], "top_logprobs": top})
        answer["choices"][0]["logprobs"] = {"content": content}
        return 200, answer, None

    rows, program = list(map(example, range(300))), dspy.Predict(f"text -> label: Literal{LABELS}")
    optimizer = CEvolve(metric, budget=Budget(rollouts=400), num_islands=1, executor=executor, progress=False)
    with Server(reply, fault=with_probabilities) as server, dspy.context(lm=server.lm()):
        return optimizer.compile(program, trainset=rows[:200], valset=rows[200:280], testset=rows[280:])
