"""The task and the scripted model that the samples were made with. The samples depend on every text here.

Commit 061f1b9 wrote those of format 1, and fd9b54b those of format 2. They are never made again.
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dspy
from dspy.lm15 import Message, Response, Usage

from dspy_cevolve import Budget, CEvolve, Paper, Racing

SAMPLES = Path(__file__).parent / "samples"
VERSIONS = {1: SAMPLES, 2: SAMPLES / "format-2"}
CALLS = 200
LABELS = ("red", "green", "blue")
ROWS = [(f"parcel {number}", LABELS[number % 3]) for number in range(30)]
STRATEGIES = {"racing": Racing(), "paper": Paper(warmup_iterations=2, voting_iterations=2, island_size=3, groups=3)}


class Sorter(dspy.Module):
    def __init__(self):
        super().__init__()
        self.sort = dspy.Predict("text -> label")

    def forward(self, text):
        return self.sort(text=text)


def metric(example, prediction, trace=None):
    return float(example.label == prediction.label)


def examples():
    return [dspy.Example(text=text, label=label).with_inputs("text") for text, label in ROWS]


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Model:
    """Plays task model and evolver. Each hint in the instruction makes it right on more parcels, but never on all."""

    def __init__(self):
        self.calls = 0
        self.task_requests = []
        self.parcels = {}  # that each of them asked about
        self.lock = threading.Lock()

    def __deepcopy__(self, memo):
        return self

    def reply(self, name, texts):
        whole = "\n".join(texts)
        with self.lock:
            self.calls += 1
            if name.endswith("evolver"):
                return f"<<<<<<< SEARCH\n=======\nFollow hint {int(digest(whole), 16) % 1000}.\n>>>>>>> REPLACE"
            self.task_requests.append(digest(whole))
        number = self.parcels[digest(whole)] = int(re.findall(r"parcel (\d+)", texts[-1])[-1])
        known = {0, *(int(hint) % 4 for hint in re.findall(r"hint (\d+)", whole))}
        mistake = 0 if number % 5 in known else 1
        return f"<label>{LABELS[(number + mistake) % 3]}</label>"

    def complete(self, request):
        texts = ["".join(part.text for part in message.parts) for message in request.messages]
        message = Message.assistant(self.reply(request.model, [request.system or "", *texts]))
        usage = Usage(input_tokens=50, output_tokens=5)
        return Response(id=None, model=request.model, finish_reason="stop", message=message, usage=usage)

    def lm(self, role="task"):
        return dspy.LM(f"scripted/{role}", engine=self, cache=False)

    def configured(self):
        return dspy.context(lm=self.lm(), adapter=dspy.XMLAdapter())

    @contextmanager
    def served(self):
        """Yields the URL of an OpenAI-style server for this model."""
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                text = model.reply(request["model"], [_text(message["content"]) for message in request["messages"]])
                choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
                usage = {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 55}
                reply = {"id": "1", "object": "chat.completion", "model": request["model"], "usage": usage}
                body = json.dumps({**reply, "choices": [choice]}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *args):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()


def _text(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def sets(strategy, version):
    """The later samples have sets that overlap, and a split that `compile` made itself."""
    if version == 1:
        return {"trainset": examples()[:9], "valset": examples()[9:21]}
    if strategy == "racing":
        return {"trainset": examples()[:24], "valset": examples()[18:]}
    return {"trainset": examples()[:18]}


def compile_run(strategy, folder, model, callbacks=(), version=1, **changes):
    optimizer = CEvolve(
        metric,
        evolver_lm=model.lm("evolver"),
        strategy=STRATEGIES[strategy],
        budget=Budget(calls=CALLS),
        num_threads=1,
        log_dir=folder,
        callbacks=callbacks,
        progress=False,
    )
    with model.configured():
        return optimizer.compile(Sorter(), **{**sets(strategy, version), **changes})


def optimize_command(folder, endpoint):
    """Writes the data into the current folder, and returns the command's arguments."""
    Path("parcels.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in ROWS))
    return [
        *("optimize", "parcels.csv", "--signature", "text -> label", "--run-dir", str(folder)),
        *("--model", "task", "--evolver", "evolver", "--endpoint", endpoint),
        *("--calls", str(CALLS), "--threads", "1", "--quiet", "--json"),
    ]


def prompts(ensemble):
    return [
        [
            {"instructions": predictor.signature.instructions, "demos": [dict(demo) for demo in predictor.demos]}
            for predictor in member.predictors()
        ]
        for member in ensemble.members
    ]


def answers(ensemble):
    with Model().configured():
        return [ensemble(text=text).label for text, _ in ROWS[:10]]


def right_answers(ensemble):
    with Model().configured():
        return sum(ensemble(text=text).label == label for text, label in ROWS)


def behaviour(ensemble):
    with Model().configured():
        confidences = [ensemble(text=text).ballot.confidence for text, _ in ROWS[:10]]
    return {"prompts": prompts(ensemble), "answers": answers(ensemble), "confidences": confidences}
