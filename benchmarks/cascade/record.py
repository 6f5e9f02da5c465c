"""Records a served model's answers to TREC questions, with the probability of each label.

python -m benchmarks.cascade.record DATA REPLIES.sqlite --port 8361 --out benchmarks/results/cascade-trec.json
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import dspy

from benchmarks.classify import tasks
from benchmarks.classify.meter import Meter
from benchmarks.torch_lm.client import served_lm
from dspy_cevolve.local import PlainAdapter
from dspy_cevolve.program.invoke import call_program
from dspy_cevolve.program.probabilities import LabelReader, label_logprobs

ROWS, THREADS = 300, 8


def record(data: Path, replies: Path, port: int) -> dict[str, Any]:
    """By the model's name. It holds no text of the data set."""
    task, served = tasks.load("trec", data, 0, (0, 0, ROWS)), served_lm(port, max_tokens=20)
    program, reader = task.program(), LabelReader("label", task.labels)
    with closing(Meter(served.engine, replies)) as meter:
        lm = served.copy(engine=meter)

        def answer(example: dspy.Example) -> dict[str, Any]:
            with dspy.context(lm=lm, adapter=PlainAdapter()):
                prediction = call_program(program, {"text": example.text}, reader=reader)
            return {"gold": example.label, "answer": prediction.label, "logprobs": label_logprobs(prediction)}

        with ThreadPoolExecutor(THREADS) as pool:
            rows = list(pool.map(answer, task.test))
        tokens = (meter.spend["input_tokens"] + meter.spend["output_tokens"]) / ROWS
    return {served.model: {"labels": task.labels, "tokens": round(tokens, 1), "rows": rows}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    recorded = record(args.data, args.replies, args.port)
    known = json.loads(args.out.read_text()) if args.out.exists() else {}
    args.out.write_text(json.dumps({**known, **recorded}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
