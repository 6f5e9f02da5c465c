"""The probability of each declared label, read from the log-probabilities of the tokens in a reply."""

import copy
import enum
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import dspy
from dspy import lm15

from .._util.dspy_hooks import Outputs
from .._util.equality import LOGPROBS, match_label

ALTERNATIVES = 20  # for each token; the most that OpenAI, vLLM and Ollama give
_LEAST = 1e-12  # no label is impossible, although OpenAI writes -9999
_DIGITS = 4  # so that a stored value is short, and the same on every machine
_OPENING = b" \t\r\n\"'`*"  # may stand between a field's name and its value
_KEPT_AS = "_cevolve_label_logprobs"  # an attribute, so not among a prediction's fields


@dataclass(frozen=True)
class LabelReader:
    """Names an output field and its labels. Give it to `call_program`, and the result to `label_logprobs`."""

    field: str
    labels: tuple[Any, ...]

    def read(self, tokens: Sequence[lm15.TokenLogprob], answer: Any) -> tuple[float, ...] | None:
        """Each label's log-probability. None unless the tokens show `answer` as the value of the field."""
        if (chosen := self.place(answer)) is None:
            return None
        pieces = [_bytes(token) for token in tokens]
        text, spellings = b"".join(pieces), _spellings(tuple(map(_texts, self.labels)))
        for start in _markers(self.field, text):
            is_the_value = text[start:].strip(_OPENING) and spellings.fitting(text[start:] + b"\n") == {chosen}
            if is_the_value and (shares := _shares(tokens, pieces, start, spellings, chosen)):
                floored = [max(share, _LEAST) for share in shares]
                total = sum(floored)
                return tuple(round(math.log(share / total), _DIGITS) for share in floored)
        return None

    def place(self, answer: Any) -> int | None:
        label = match_label(answer, [one for one in self.labels if one is not None])
        if label is None and answer is not None:
            return None
        return next((place for place, one in enumerate(self.labels) if one == label and type(one) is type(label)), None)


def label_logprobs(prediction: dspy.Prediction) -> tuple[float, ...] | None:
    """The log-probability of each of the reader's labels, in their order. The probabilities add up to 1.

    None if the program ran without a reader, the provider sent none, or the answer is not one that a predictor gave.
    """
    return vars(prediction).get(_KEPT_AS)


def with_label_logprobs(prediction: dspy.Prediction, logprobs: Sequence[float] | None) -> dspy.Prediction:
    """The prediction, or a copy of it, for which `label_logprobs` gives these."""
    if logprobs is None and label_logprobs(prediction) is None:
        return prediction
    prediction = copy.copy(prediction)
    setattr(prediction, _KEPT_AS, None if logprobs is None else tuple(logprobs))
    return prediction


def without_token_scores(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An LM with `logprobs=True` adds the score of every token to a prediction's fields."""
    return {name: value for name, value in fields.items() if not _is_token_scores(name, value)}


def _is_token_scores(name: str, value: Any) -> bool:
    if not isinstance(value, tuple | list):
        return False
    return isinstance(value[0], lm15.TokenLogprob) if value else name == LOGPROBS


class Reading:
    """One run of a program under a reader. Only predictors that write the field are asked for log-probabilities."""

    def __init__(self, reader: LabelReader) -> None:
        self._reader = reader
        self._replies: list[tuple[Any, Sequence[lm15.TokenLogprob]]] = []

    def before(self, lm: dspy.BaseLM, options: dict[str, Any], signature: Any) -> Callable[[Outputs], Outputs] | None:
        given = {**lm.kwargs, **options}
        outputs = signature.output_fields
        if self._reader.field not in outputs or LOGPROBS in outputs or given.get("logprobs") is False:
            return None
        is_ours = not given.get("logprobs")
        if is_ours or (given["logprobs"] is True and given.get("top_logprobs") is None):
            options.update(logprobs=True, top_logprobs=ALTERNATIVES)
        return partial(self._note, is_ours)

    def _note(self, is_ours: bool, completions: Outputs) -> Outputs:
        self._replies += [(one.get(self._reader.field), one.get(LOGPROBS) or ()) for one in reversed(completions)]
        return [without_token_scores(one) for one in completions] if is_ours else completions

    def attached(self, prediction: dspy.Prediction) -> dspy.Prediction:
        """With the labels' log-probabilities in the last reply that gave the program's answer."""
        answer = prediction.get(self._reader.field)
        place = self._reader.place(answer)
        replies = [tokens for given, tokens in self._replies if self._reader.place(given) == place]
        return with_label_logprobs(prediction, self._reader.read(replies[-1], answer) if replies else None)


class _Spellings:
    """The ways to write each label. They are bytes, since a token can hold half a character."""

    def __init__(self, texts: Sequence[Sequence[str]]) -> None:
        self.count = len(texts)
        # Case and separators count only if they are all that tells two labels apart.
        self._is_exact = len({_folded(one[0].lower().encode()) for one in texts}) < len(texts)
        self._all = []
        for place, names in enumerate(texts):
            cased = [] if self._is_exact else [text for one in names for text in (one.lower(), one.capitalize())]
            written = {*names, *cased, *(json.dumps(one)[1:-1] for one in names)}
            self._all += [(spelling, place) for spelling in {self._plain(one.encode()) for one in written}]

    def _plain(self, text: bytes) -> bytes:
        text = text.lstrip(_OPENING)
        return text if self._is_exact else _folded(text)

    def fitting(self, begun: bytes) -> frozenset[int]:
        """The labels that a value which starts like this can still be."""
        begun = self._plain(begun)
        if unfinished := frozenset(place for text, place in self._all if text.startswith(begun)):
            return unfinished
        ended = [
            (len(text), place)
            for text, place in self._all
            if begun.startswith(text) and not begun[len(text) : len(text) + 1].isalnum()
        ]
        return frozenset([max(ended)[1]] if ended else [])


_spellings = lru_cache(maxsize=64)(_Spellings)


def _texts(label: Any) -> tuple[str, ...]:
    if label is None:
        return ("null", "None")
    return (str(label.value), label.name) if isinstance(label, enum.Enum) else (str(label),)


def _folded(text: bytes) -> bytes:
    return text.lower().replace(b"_", b" ")


def _bytes(token: Any) -> bytes:
    return bytes(token.bytes) if token.bytes else token.token.encode(errors="replace")


def _markers(field: str, text: bytes) -> list[int]:
    """Where the field's value may begin, the likeliest place first. Reasoning can mention the field before it."""
    name = re.escape(field.encode())
    words = b"[ _]".join(re.escape(word.encode()) for word in field.strip("_").split("_"))
    patterns = (
        rb"<%b>|\[\[ ## %b ## \]\]|(?<!\\)[\"']%b[\"']\s*:" % (name, name, name),  # XML, chat and JSON
        rb"(?im)^[ \t#*]*%b\**:" % words,  # PlainAdapter, whose first field may also go unnamed
    )
    ends = [match.end() for pattern in patterns for match in reversed(list(re.finditer(pattern, text)))]
    return ends or [0]


def _shares(
    tokens: Sequence[lm15.TokenLogprob], pieces: Sequence[bytes], start: int, spellings: _Spellings, chosen: int
) -> list[float] | None:
    """Follows the generated tokens until only the chosen label is left. At each, the others branch off."""
    shares, reach = [0.0] * spellings.count, 1.0
    live, text = frozenset(range(spellings.count)), b""
    for token, piece in zip(tokens, pieces, strict=True):
        before, text = text, text + piece
        if len(text) < start:
            continue
        # A token may span the start of the value, as `>bill` does. Its alternatives count if they also reach it.
        branches: dict[frozenset[int], float] = {}
        listed = _alternatives(token, piece)
        for other, probability in listed:
            written = before + (other or b"\n")  # an empty token ends the reply
            if written[:start] == text[:start] and (labels := spellings.fitting(written[start:]) & live):
                branches[labels] = branches.get(labels, 0.0) + probability
        taken = spellings.fitting((before + (piece or b"\n"))[start:]) & live
        if chosen not in taken:
            return None
        if taken != live:
            branches.pop(live, None)  # white space, which tells nothing about the label
        if unseen := live.difference(*branches):
            probabilities = [probability for _, probability in listed]
            branches[unseen] = max(0.0, min(1 - sum(probabilities), min(probabilities) * len(unseen)))
        total = sum(branches.values())
        for labels, probability in branches.items():
            for place in labels if labels != taken else ():
                shares[place] += reach * probability / total / len(labels)
        reach, live = reach * branches[taken] / total, taken
        if len(live) == 1:
            break
    # Several are left if the reply ended on a label that begins others, since the end of a reply has no score.
    for place in live:
        shares[place] += reach / 2 / len(live)
    shares[chosen] += reach / 2
    return shares


def _alternatives(token: lm15.TokenLogprob, piece: bytes) -> list[tuple[bytes, float]]:
    """The listed tokens and the generated one, which sampling or a grammar may have taken from outside the list."""
    listed = [(_bytes(other), other.logprob) for other in token.top]
    if all(other != piece for other, _ in listed):
        listed.append((piece, token.logprob))
    return [(other, max(_LEAST, math.exp(min(0.0, logprob)))) for other, logprob in listed]
