"""A scripted model for the demo task and the notebooks' multi-hop and extraction tasks.

Every question is of one of eight kinds. The model gets two of them right, and any other that its instruction names;
as the evolver, it names one more.
"""

import re
from zlib import crc32

from dspy_cevolve.demo import task

KINDS = 8
LABELS = {example.text: example.label for part in task.splits() for example in part}
FACTS = {"river": r"river (\w+)", "exported": r"exports (\w+)", "landmark": r"landmark is the ([\w ]+)"}


def reply(system, messages):
    request = messages[-1]
    if "<instruction predictor=" in request:
        names = re.findall(r'<instruction predictor="([^"]+)">', request)
        return f"{names[-1]}\n<<<<<<< SEARCH\n=======\nMind kind {crc32(request.encode()) % KINDS}.\n>>>>>>> REPLACE"
    inputs = {name: text.strip() for name, text in re.findall(r"<(\w+)>(.+?)</\1>", request, re.DOTALL)[::-1]}
    if "passage" in inputs:
        return f"<query>{inputs['passage'].split()[-1]}</query>"
    question = inputs.get("text") or inputs.get("note") or inputs["question"]
    kind = crc32(question.encode()) % KINDS
    knows = kind < 2 or f"Mind kind {kind}." in system
    if "note" in inputs:
        return _order(question, None if knows else crc32((system + question).encode()) % 3)
    if "text" in inputs:
        truth = LABELS.get(question, "delivery")
        wrong = sorted(set(LABELS.values()) - {truth})[crc32((system + question).encode()) % 3]
        return f"<label>{truth if knows else wrong}</label>"
    pattern = next(pattern for word, pattern in FACTS.items() if word in question)
    return f"<answer>{re.search(pattern, inputs['passages'])[1] if knows else 'unknown'}</answer>"


def _order(note, wrong_field):
    """In every template, what is ordered is named after any item, number or town that is not."""
    patterns = {"item": r"\d+ ([a-z]+)", "quantity": r"\d+", "town": r"(?:in|to|the) ([A-Z]\w+)"}
    values = [re.findall(pattern, note)[-1] for pattern in patterns.values()]
    if wrong_field is not None:
        values[wrong_field] = "0"
    return "".join(f"<{name}>{value}</{name}>" for name, value in zip(patterns, values, strict=True))
