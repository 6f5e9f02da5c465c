"""A scripted model for all the pipelines. It proves their wiring and says nothing about accuracy.

It looks up the right answer, but gives it only if the instruction holds a hint. Each hint covers a different two
thirds of the examples, and the evolver hands out the three hints in turn.
"""

import itertools
import re
import zlib

from programs import constraints
from tests.support.scripted import scripted_lm

GOOD_RESPONSES = ["fine", '"My answer is yes."', "<<Title>> [a] [b] *c* *d* P.S. bye"]


def right_outputs(example):
    if "documents" in example:
        return {"query": " ".join(example.documents)}
    if "constraints" in example:
        good = [text for text in GOOD_RESPONSES if all(constraints.is_met(c, text) for c in example.constraints)]
        return {"answer": good[0]} if good else {}
    return {"answer": rf"\boxed{{{example.answer}}}" if "problem" in example else example.answer}


def scripted_tasks(examples):
    known = {next(iter(example.inputs().values())).strip(): right_outputs(example) for example in examples}
    edits = itertools.count()

    def reply(system, messages):
        request = messages[-1]
        if "<instruction predictor=" in request:
            number, names = next(edits), re.findall(r'<instruction predictor="(.*?)">', request)
            block = f"<<<<<<< SEARCH\n=======\nHint {number % 3}, draft {number}.\n>>>>>>> REPLACE"
            return "\n".join(f"{name}\n{block}" for name in names)
        outputs = re.findall(r"`(\w+)`", system.partition("Your output fields are:")[2].partition("Output format")[0])
        if not outputs:
            return "2"  # the aggregator's request
        if outputs[0] == "new_instruction":  # GEPA's reflection
            return '{"new_instruction": "Think. Hint 0."}'
        first_input = re.search(r"<(question|claim|prompt|problem)>\n(.*?)\n</\1>", request, re.S)
        text, hints = first_input[2].strip() if first_input else "", re.findall(r"Hint (\d)", system)
        right = known.get(text, {}) if hints and zlib.crc32(text.encode()) % 3 != int(hints[-1]) else {}
        filler = f"Hmm, {hints[-1] if hints else 'unsure'}." if text else "Think. Hint 0."  # MIPROv2's proposal
        return "\n".join(f"<{name}>\n{right.get(name, filler)}\n</{name}>" for name in outputs)

    return scripted_lm(reply, temperature=1.0, max_tokens=100)
