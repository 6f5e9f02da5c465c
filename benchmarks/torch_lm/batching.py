"""Answers requests together, a few tokens of each in every pass, and reads a common prefix only once."""

import queue
from collections import OrderedDict
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from .model import Model, State

READING_TOKENS = 192  # in one pass
CACHE_BYTES = 2 << 30
WORTH_SHARING = 16  # tokens of a prefix
LONG_TURN = 96  # tokens, from which a last turn may hold a prefix of later requests
TOP_K, TOP_P, MIN_P = 40, 0.95, 0.05  # llama.cpp's defaults
SMOLLM2_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
NO_THINKING = "<think>\n\n</think>\n"


class Completion:
    """One request: `messages`, `prefill`, `max_tokens`, `temperature`, `seed`, `stop` and perhaps `choices`."""

    state: State

    def __init__(self, body: dict[str, Any], prompt: list[int], prefix: int) -> None:
        self.body, self.prompt, self.prefix = body, np.array(prompt), prefix
        self.unread = prompt
        self.written: list[int] = []
        self.steps: list[tuple[str, dict[str, float]]] = []  # of a choice: each token, and those allowed in its place
        self.generator = torch.Generator().manual_seed(body["seed"])
        self.reply: Future[dict[str, Any]] = Future()


class Batcher:
    """`submit` from any thread, and `run` on one."""

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._writing_tokens = 24 if model.is_smollm3 else 96  # in a pass while a reply is written, so that it moves on
        self._end: int = tokenizer.get_vocab()["<|im_end|>"]
        self._spellings: dict[str, list[int]] = {}
        for token, text in enumerate(tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())])):
            self._spellings.setdefault(text, []).append(token)
        self._arrivals: queue.SimpleQueue[Completion] = queue.SimpleQueue()
        self._waiting: list[Completion] = []
        self._active: list[Completion] = []
        self._cache: OrderedDict[int, tuple[np.ndarray, torch.Tensor]] = OrderedDict()

    def submit(self, body: dict[str, Any]) -> dict[str, Any]:
        opening = NO_THINKING if self._model.is_smollm3 else ""
        messages = body["messages"]
        if messages[0][0] != "system" and not self._model.is_smollm3:
            messages = [("system", SMOLLM2_SYSTEM), *messages]
        turns = [
            f"<|im_start|>{role}\n{opening if role == 'assistant' else ''}{text}<|im_end|>\n" for role, text in messages
        ]
        prefix = self._encode("".join(turns[:-1]))
        rest = self._encode(f"{turns[-1]}<|im_start|>assistant\n{opening}{body['prefill']}")
        completion = Completion(body, prefix + rest, len(prefix) + (len(rest) if len(rest) > LONG_TURN else 0))
        self._arrivals.put(completion)
        return completion.reply.result()

    @torch.inference_mode()
    def run(self) -> None:
        while True:
            while not self._arrivals.empty() or not (self._waiting or self._active):
                self._waiting.append(self._arrivals.get())
            batch = self._next_batch()
            hidden = self._model.read([(completion.state, tokens) for completion, tokens in batch])
            due = [(one, vector) for (one, _), vector in zip(batch, hidden, strict=True) if not one.unread]
            for completion, vector in due:
                if not completion.written:
                    self._remember(completion)
                    completion.state.is_writing = True
                if completion.body.get("choices"):
                    self._choose(completion, vector)
            if free := [(one, vector) for one, vector in due if not one.body.get("choices")]:
                logits = self._model.logits(torch.stack([vector for _, vector in free]))
                for (completion, _), row in zip(free, logits, strict=True):
                    self._write(completion, row)

    def _next_batch(self) -> list[tuple[Completion, list[int]]]:
        writing = any(one.written and not one.body.get("choices") for one in self._active)
        room = self._writing_tokens if writing else READING_TOKENS
        # A long reply takes many passes, so it does not wait behind the choices, which take one or two.
        for completion in sorted(self._waiting, key=lambda one: bool(one.body.get("choices"))):
            if sum(len(one.unread) for one in self._active) >= room:
                break
            self._admit(completion)
        batch = []
        for completion in sorted(self._active, key=lambda one: not one.written):
            if room > 0:
                tokens, completion.unread = completion.unread[:room], completion.unread[room:]
                batch.append((completion, tokens))
                room -= len(tokens)
        return batch

    def _admit(self, completion: Completion) -> None:
        """Start it from the longest cached prefix, unless a longer one is being read just now."""
        prompt = completion.prompt[:-1]
        overlaps = {key: _overlap(prompt, tokens) for key, (tokens, _) in self._cache.items()}
        cached = max(overlaps.values(), default=0)
        reading = [one.prompt[: one.prefix] for one in self._active if not one.written]
        if any(_overlap(prompt, tokens) > cached + WORTH_SHARING for tokens in reading):
            return
        shared = self._model.empty(0)
        if cached:
            key = max(overlaps, key=overlaps.__getitem__)
            self._cache.move_to_end(key)
            shared = self._cache[key][1][:, :, :, :cached]
        completion.unread = completion.unread[cached:]
        completion.state = State(shared, self._model.empty(len(completion.unread) + completion.body["max_tokens"]))
        self._waiting.remove(completion)
        self._active.append(completion)

    def _remember(self, completion: Completion) -> None:
        if completion.state.shared.shape[3] < completion.prefix:
            self._cache[hash(completion.prompt.tobytes())] = completion.prompt, completion.state.whole()
            while sum(tensor.nbytes for _, tensor in self._cache.values()) > CACHE_BYTES:
                self._cache.popitem(last=False)

    def _choose(self, completion: Completion, hidden: torch.Tensor) -> None:
        """The likeliest token that continues a choice, until one choice is left."""
        text = self._tokenizer.decode(completion.written)
        rests = [choice[len(text) :] for choice in completion.body["choices"] if choice.startswith(text)]
        beginnings = sorted({rest[:size] for rest in rests for size in range(1, len(rest) + 1)})
        allowed = [token for beginning in beginnings for token in self._spellings.get(beginning, ())]
        if "" in rests:
            allowed.append(self._end)
        logits = self._model.embeddings[allowed].float() @ hidden
        token = allowed[_sample(logits, completion)]
        texts = self._tokenizer.decode_batch([[one] for one in allowed])
        completion.steps.append(
            (texts[allowed.index(token)], dict(zip(texts, logits.log_softmax(0).tolist(), strict=True)))
        )
        completion.written.append(token)
        text = self._tokenizer.decode(completion.written)
        left = [choice for choice in completion.body["choices"] if choice.startswith(text)]
        if token == self._end or len(left) == 1:
            self._finish(completion, text if token == self._end else left[0], cut_off=False)
        else:
            completion.unread = [token]

    def _write(self, completion: Completion, logits: torch.Tensor) -> None:
        token = _sample(logits, completion)
        completion.written.append(token)
        text = self._tokenizer.decode(completion.written)
        stops = [text.index(stop) for stop in completion.body["stop"] if stop in text]
        if stops or token == self._end:
            self._finish(completion, text[: min(stops, default=None)], cut_off=False)
        elif len(completion.written) >= completion.body["max_tokens"]:
            self._finish(completion, text, cut_off=True)
        else:
            completion.unread = [token]

    def _finish(self, completion: Completion, text: str, *, cut_off: bool) -> None:
        self._active.remove(completion)
        counts = {"input_tokens": len(completion.prompt), "output_tokens": len(completion.written)}
        completion.reply.set_result({"text": text, "cut_off": cut_off, "steps": completion.steps, **counts})

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids


def _overlap(first: np.ndarray, second: np.ndarray) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(first[:size] != second[:size])
    return int(differences[0]) if len(differences) else size


def _sample(logits: torch.Tensor, completion: Completion) -> int:
    if not (temperature := completion.body["temperature"]):
        return int(logits.argmax())
    best, tokens = logits.topk(min(TOP_K, len(logits)))
    chances = best.softmax(0)
    kept = (chances.cumsum(0) - chances < TOP_P) & (chances >= MIN_P * chances[0])
    return int(tokens[torch.multinomial((best[kept] / temperature).softmax(0), 1, generator=completion.generator)])
