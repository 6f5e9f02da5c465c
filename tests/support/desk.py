"""A help desk whose model knows a topic once its class is among the labels, and errs on a fifth of the tickets."""

import random
import re

import dspy

TOPICS = {"invoice": "billing", "parcel": "shipping", "login": "account", "wallet": "crypto"}
OLD, NEW = ("invoice", "parcel", "login"), ("wallet",)
FILLER = "please help with this today as it has been a problem for some time now thanks".split()  # noqa: SIM905


def ticket(number, topics=OLD):
    topic = topics[number % len(topics)]
    words = "bitcoin token exchange ledger staking".split() if topic in NEW else FILLER  # noqa: SIM905
    return f"About my {topic}: {' '.join(random.Random(number).choices(words, k=5))} case {number}", TOPICS[topic]


def examples(start, count, topics=OLD):
    tickets = (ticket(number, topics) for number in range(start, start + count))
    return [dspy.Example(text=text, label=label).with_inputs("text") for text, label in tickets]


def answer(system, question):
    topic, number = re.search(r"About my (\w+).* case (\d+)", question).groups()
    is_known = TOPICS[topic] in system and random.Random(f"error {number}").random() > 0.2
    return f"<label>{TOPICS[topic] if is_known else 'billing' if topic == 'login' else 'account'}</label>"


def reply(system, messages):
    return "No edit." if "<instruction predictor=" in messages[-1] else answer(system, messages[-1])


def right(example, prediction):
    return example.label == prediction.label
