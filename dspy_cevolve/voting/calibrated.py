"""The part of an ensemble that holds its calibration, and drops it once it no longer fits."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import dspy
import numpy as np

from .._util.checks import check_number
from ..aggregators import Rule, as_rule
from ..aggregators.trust import Trust
from ..comparison.compare import checked_examples
from ..errors import ConfigError
from ..program.copying import output_types
from .adding import check_can_add, on_other_rows, with_rows
from .calibration import Calibration
from .drift import Drift
from .fitting import Fit
from .likeness import KnownText
from .measuring import run_members
from .plan import stopping
from .prompts import lm_sampling, model_names, prompt_digest, types_digest
from .tradeoffs import Tradeoffs
from .watch import Watch

logger = logging.getLogger(__name__)
MAX_WARNINGS = 5  # of other LMs, since a seed may differ on every call
Self = TypeVar("Self", bound="Calibrated")


def made_for(calibration: Calibration, members: Sequence[dspy.Module]) -> Calibration:
    """The calibration, with a record of the members' prompts and models as they are now."""
    return replace(
        calibration,
        prompts=list(map(prompt_digest, members)),
        types=list(map(types_digest, members)),
        models=list(map(model_names, members)),
        sampling=list(map(lm_sampling, members)),
    )


def _difference(calibration: Calibration, members: Sequence[dspy.Module], rule: Rule) -> str:
    """How these differ from what the calibration was made for, if they do. The user's code is known by its name."""
    if calibration.prompts != list(map(prompt_digest, members)):
        return "the members or their prompts have"
    if calibration.types and calibration.types != list(map(types_digest, members)):
        return "the types or labels of the members' fields have"
    return "" if calibration.rule == rule.dump() else "the aggregator has"


def _served_as(models: Sequence[str]) -> list[str]:
    """DSPy has two prefixes for a model on an OpenAI-style server."""
    return [re.sub(r"(?<!\S)(openai|hosted_vllm)/", "", names) for names in models]


class Calibrated:
    """A base class of `Consensus`."""

    members: list[dspy.Module]
    lazy: bool
    min_votes: int
    seen: tuple[str, ...]
    _aggregator: Any
    _calibration: Calibration | None = None
    _calibrated_members: tuple[dspy.Module, ...] = ()
    _watch: Watch | None = None  # None until a calibration that was loaded or unpickled has been checked
    _stop_at: float | None = None
    _warned_of: tuple[str, ...] = ()

    def calibrate(
        self: Self,
        examples: Iterable[dspy.Example],
        metric: Callable[..., Any],
        *,
        add: bool = False,
        sample: bool = False,
        score_range: tuple[float, float] = (0, 1),
        num_threads: int | None = None,
        prices: Mapping[str, tuple[float, float]] | None = None,
    ) -> Self:
        """Run each member once on each example, and learn whom to trust and how sure a vote is. Returns the ensemble.

        ensemble = Consensus([a, b, c], "weighted").calibrate(examples, metric)

        With `add`, the earlier examples are kept, and one that is given again takes its new label. The added ones
        teach the vote, but count towards scores, confidence and thresholds only if they are a random `sample`.

        Members on different models are then asked cheapest first. `prices` are as for `Budget`.
        """
        examples = checked_examples("examples", examples)
        earlier = self._require_calibration("add=True") if add else self.calibration
        if earlier and add:
            check_can_add(earlier)
        elif earlier and not earlier.classifier and earlier.objective == "mean":
            earlier = None  # it has nothing that the new examples could not give
        rule = self._rule()
        table = run_members(self.members, rule, examples, metric, score_range, num_threads, prices or {}, earlier)
        table.chose = np.isin(table.keys, self.seen)
        if earlier is None:
            calibration = replace(Fit(table).confirmed(), known_text=KnownText.fit(table.inputs))
        elif add:
            calibration = with_rows(earlier, table, sample=sample)
        else:
            calibration = on_other_rows(earlier, table)
        self._use(made_for(calibration, self.members), self._stop_at)
        return self

    @property
    def calibration(self) -> Calibration | None:
        """What `compile` or `calibrate` measured, or None. `calibration.examples` is the number that it rests on."""
        self._check_calibration()
        return self._calibration

    @property
    def stop_at(self) -> float | None:
        """If set, members are asked one at a time, until the confidence reaches it or the result is settled.

        On different models, a higher value sends more inputs on to the dearer ones. Take one from `tradeoffs()`.
        """
        return self._stop_at if self.calibration else None

    @stop_at.setter
    def stop_at(self, confidence: float | None) -> None:
        if confidence is not None:
            check_number("stop_at", confidence, 0, 1)
            self._require_calibration("stop_at")
        self._stop_at = None if confidence is None else float(confidence)

    def threshold(self, precision: float | None = None, *, recall: Mapping[Any, float] | None = None) -> float | None:
        """The lowest confidence from which answers score `precision` or more, or None if the data cannot show it.

        sure = prediction.ballot.confidence >= ensemble.threshold(precision=0.95)

        `recall={"fraud": 0.95}` asks that this share of a class is answered rightly or falls below the threshold.
        It holds for the present `stop_at`, `lazy` and `min_votes`, which change the confidences.
        """
        return self._require_calibration("threshold").threshold(precision, self._stopping, self.min_votes, recall)

    @property
    def _stopping(self) -> float | None:
        return stopping(self._stop_at, self.lazy)

    def _rule(self) -> Rule:
        return as_rule(self._aggregator, output_types(self.members[0]))

    def _drift(self) -> Drift | None:
        calibration = self.calibration
        return Drift(calibration, self._rule(), self._stopping, self.min_votes) if calibration else None

    def tradeoffs(self) -> Tradeoffs:
        """The expected score and cost of the best member, of some values of `stop_at` and of the full vote."""
        return self._require_calibration("tradeoffs").tradeoffs(self._stopping, self.min_votes)

    def _check_calibration(self) -> None:
        calibration = self._calibration
        if calibration is None:
            return
        if list(map(id, self.members)) != list(map(id, self._calibrated_members)):
            change = "the members have"
        elif self._watch is not None:
            change = self._watch.change(self.members, self._aggregator)
        elif not (change := _difference(calibration, self.members, as_rule(self._aggregator))):
            self._watch = Watch(self.members, self._aggregator)
            self._set_trust(calibration.trust)
        if not change:
            return
        logger.warning(
            "The ensemble's calibration is dropped, because %s changed. Until you call calibrate(examples, metric), "
            "answers have no confidence, stop_at is off and a weighted vote is the majority.",
            change,
        )
        self._use(None, None)

    def _use(self, calibration: Calibration | None, stop_at: float | None) -> None:
        self._calibrated_members = tuple(self.members) if calibration else ()
        self._calibration, self._stop_at = calibration, stop_at if calibration else None
        self._watch, self._warned_of = None, ()
        self._set_trust(None)
        self._check_calibration()

    def _set_trust(self, trust: Trust | None) -> None:
        if (rule := as_rule(self._aggregator)).learns:
            rule.trust = trust

    def _require_calibration(self, wanted: str) -> Calibration:
        if calibration := self.calibration:
            return calibration
        raise ConfigError(f"{wanted} needs a calibrated ensemble. Call ensemble.calibrate(examples, metric) first.")

    def _check_models(self, calibration: Calibration) -> None:
        """The calibration stays: one model can go by several names, and a `dspy.context` may last for one call."""
        models, sampling = list(map(model_names, self.members)), list(map(lm_sampling, self.members))
        if calibration.order and len(set(models)) < len(set(calibration.models)):
            raise ConfigError(
                f"The members are asked cheapest first on {calibration.models}, but now run on {models}. Give each its "
                "model with ensemble.members[i].set_lm(...), or call calibrate(examples, metric)."
            )
        if models != calibration.models and _served_as(models) != _served_as(calibration.models):
            change = f"on {calibration.models}, and now run on {models}. If these are other models"
        elif calibration.sampling and sampling != calibration.sampling:
            change = f"with the LM settings {calibration.sampling}, and now have {sampling}. If that alters answers"
        else:
            return
        if change not in self._warned_of and len(self._warned_of) < MAX_WARNINGS:
            self._warned_of += (change,)
            logger.warning(
                "The members were calibrated %s, the weights and the confidence do not hold: "
                "call calibrate(examples, metric).",
                change,
            )
