"""The ensemble: a Module that asks its members and returns their vote."""

import asyncio
import copy
import inspect
import logging
import math
import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import dspy

from ._util.checks import check_number
from ._util.dspy_internals import Parameter, get_dependency_versions, is_compiled, set_compiled
from .aggregators import Aggregator, as_rule, dump_rule, load_rule, resolve_rule
from .aggregators.registry import needs_code
from .errors import ConfigError, StoreError
from .program.copying import all_predictors, copy_program, tool_names
from .program.invoke import in_thread
from .store.upgrade import ENSEMBLE_FORMAT, ENSEMBLE_VERSION, upgraded_ensemble
from .voting import pickling, serialization
from .voting.calibrated import Calibrated
from .voting.calibration import Calibration
from .voting.fanout import Question, apoll, poll
from .voting.labels import with_labels
from .voting.member_models import check_lms, dump_models, restore_models
from .voting.prompts import Prompts, prompts_of
from .voting.tally import Tally

logger = logging.getLogger(__name__)


class Consensus(Calibrated, dspy.Module, Parameter):
    """Runs its members at the same time and returns the answer that they vote for.

        ensemble = Consensus([a, b, c], aggregator="majority")
        prediction = ensemble(question="...")  # or: await ensemble.acall(question="...")
        prediction.answer, prediction.ballot.agreement, prediction.ballot.confidence

    Args:
        members: Any DSPy programs with the same inputs and outputs, strongest first.
        aggregator: "majority", "weighted", "fieldwise", "set", "top", "median", "medoid", "select", "summary", a rule
            such as `Majority(fields=...)`, or a function `(inputs, predictions) -> Prediction`.
        lazy: Ask a member only while it can change the result.
        timeout: Seconds that a member gets before it abstains.
        min_votes: With fewer answers than this, the call raises `VoteError`.

    To a Module around it, an ensemble is one parameter: saved, loaded and given an LM whole, and left alone by
    optimizers.
    """

    seen: tuple[str, ...] = ()  # digests of the inputs that the searches behind it saw, which no later one holds out
    added_labels: Mapping[str, Sequence[Any]] = MappingProxyType({})  # by output: those that updates gave its `Literal`

    def __init__(
        self,
        members: Iterable[dspy.Module],
        aggregator: str | Aggregator = "majority",
        lazy: bool = False,
        timeout: float | None = None,
        min_votes: int = 1,
    ) -> None:
        super().__init__()
        self.members = _programs(members, "members")
        self.aggregator = aggregator
        self.lazy, self.timeout, self.min_votes = lazy, timeout, min_votes
        self.run: Any = None  # the `Run` of the `compile` that made it
        _check(len(self.members), timeout, min_votes)
        self._warn_of_tools()

    @property
    def aggregator(self) -> Any:
        """The voting rule. It can be set, also by name; a built-in rule then takes over the voting fields."""
        self._check_calibration()
        return self._aggregator

    @aggregator.setter
    def aggregator(self, spec: Any) -> None:
        self._check_calibration()
        old = as_rule(vars(self).get("_aggregator"))
        self._aggregator = resolve_rule(spec) if old.custom else resolve_rule(spec, fields=old.fields, lm=old.lm)
        if calibration := self.calibration:
            self._set_trust(calibration.trust)

    def forward(self, *args: Any, **inputs: Any) -> dspy.Prediction:
        tally = self._tally(args, inputs)
        question = Question(args, inputs, self.timeout, tally.reader)
        while batch := tally.next_members():
            tally.add(poll([self.members[member] for member in batch], question))
        self._check_fields(tally)
        return tally.result(tally.decide())

    async def aforward(self, *args: Any, **inputs: Any) -> dspy.Prediction:
        tally = self._tally(args, inputs)
        question = Question(args, inputs, self.timeout, tally.reader)
        while batch := tally.next_members():
            tally.add(await apoll([self.members[member] for member in batch], question))
        self._check_fields(tally)
        if not (tally.rule.custom or tally.rule.uses_model):
            return tally.result(tally.decide())
        decision = await asyncio.wrap_future(in_thread(tally.decide))
        return tally.result(await decision if inspect.isawaitable(decision) else decision)

    def prompts(self) -> Prompts:
        """Each member's instructions and demos: `print(ensemble.prompts())`, or `ensemble.prompts()[0].messages`."""
        return prompts_of(self.members)

    def _tally(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> Tally:
        _check(len(self.members), self.timeout, self.min_votes)  # they may have been set since
        if calibration := self.calibration:
            self._check_models(calibration)
        named = self._named(args, inputs)
        return Tally(self._rule(), named, len(self.members), self.min_votes, calibration, self._stopping)

    def _named(self, args: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        """The inputs by name, so that a rule sees the same whichever way they were passed."""
        if not args:
            return inputs
        kind = type(self.members[0])
        method = getattr(kind, "forward", None) or kind.aforward
        names = list(inspect.signature(method).parameters)[1:]
        return {**dict(zip(names, args, strict=False)), **inputs}

    def _check_fields(self, tally: Tally) -> None:
        """A misspelt voting field would make all members agree, silently."""
        predictions = tally.predictions()
        for name in () if tally.rule.custom else tally.rule.fields or ():
            if not any(name in prediction for prediction in predictions) and not any(
                name in predictor.signature.output_fields for predictor in all_predictors(self).values()
            ):
                raise ConfigError(
                    f"The aggregator votes on {name!r}, but the members return {predictions[0].keys()}. "
                    "Name one of those in its `fields`."
                )

    def _warn_of_tools(self) -> None:
        if len(self.members) > 1 and (names := tool_names(self)):
            logger.warning(
                "The members call tools (%s), so a tool's side effects happen once per member, up to %d times an "
                "answer. If that is unsafe, serve one member, or vote on the decision and act after the vote.",
                ", ".join(names),
                len(self.members),
            )

    def named_parameters(self) -> list[tuple[str, Any]]:
        """The members' own, also of a member that another optimizer marked as compiled."""
        found: dict[int, tuple[str, Any]] = {}
        for index, member in enumerate(self.members):
            for name, parameter in member.named_parameters():
                path = f"members[{index}]" if parameter is member else f"members[{index}].{name}"
                found.setdefault(id(parameter), (path, parameter))
        return list(found.values())

    @property
    def lm(self) -> Any:
        """The members' LM. A parent's `get_lm` reads this, and its `set_lm` assigns to it."""
        return self.get_lm() if self.named_parameters() else None

    @lm.setter
    def lm(self, lm: Any) -> None:
        self.set_lm(lm)

    def set_lm(self, lm: Any) -> None:
        """Use `lm` for every member, and for a `select` or `summary` rule that was not given another."""
        before = {id(predictor.lm) for predictor in self.predictors()}
        for member in self.members:
            member.set_lm(lm)
        rule = as_rule(self._aggregator)
        if rule.uses_model and not rule.custom and (rule.lm is None or id(rule.lm) in before):
            rule.lm = lm

    def reset(self) -> None:
        """A parent's `reset_copy` calls this. The ensemble stays as it is, like any compiled sub-module."""

    def __repr__(self) -> str:
        parts = [f"{len(self.members)} members", f"aggregator={self._aggregator!r}", f"lazy={self.lazy}"]
        if calibration := self.calibration:
            if self._stop_at is not None:
                parts.append(f"stop_at={self._stop_at:g}")
            vote = calibration.score(self._stop_at, self.min_votes)
            members = " / ".join(f"{score:.1%}" for score in calibration.member_scores)
            parts.append(f"scores on {calibration.examples} examples: vote {vote:.1%}, members {members}")
        return f"Consensus({', '.join(parts)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Consensus":
        clone = copy_program(self)
        set_compiled(clone, is_compiled(self))
        return clone

    def __copy__(self) -> "Consensus":
        clone = object.__new__(type(self))
        clone.__dict__.update(vars(self))
        if not as_rule(self._aggregator).custom:
            clone._aggregator = copy.copy(self._aggregator)
        return clone

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickle.loads, (pickling.dumps(self, Consensus),)

    def __getstate__(self) -> dict[str, Any]:
        """The run holds the user's examples."""
        self._check_calibration()
        return {**dspy.Module.__getstate__(self), "run": None, "_watch": None}

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        calibration = self.calibration
        return {
            "format": ENSEMBLE_FORMAT,
            "version": ENSEMBLE_VERSION,
            "aggregator": dump_rule(self._aggregator),
            "lazy": bool(self.lazy),
            "timeout": self.timeout,
            "min_votes": self.min_votes,
            "stop_at": self._stop_at,
            "members": [serialization.dump_member(member, Consensus) for member in self.members],
            "models": dump_models(self.members, as_rule(self._aggregator)),
            "calibration": calibration and calibration.dump(),
            "seen": " ".join(self.seen),
            "banks": serialization.dump_banks(self.members, Consensus),
            **({"added_labels": self.added_labels} if self.added_labels else {}),
        }

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> None:
        """Take the saved members, however many, as copies of the present ones, whose LMs they use."""
        with serialization.loading("the ensemble"):
            self._restore(state)

    def _restore(self, state: dict[str, Any], aggregator: Any = None, lms: Sequence[dspy.BaseLM] = ()) -> None:
        state = upgraded_ensemble(state)
        if aggregator is None and needs_code(state["aggregator"]) and needs_code(dump_rule(self._aggregator)):
            aggregator = self._aggregator
        rule = load_rule(state["aggregator"], aggregator)
        present = as_rule(self._aggregator)
        if not (as_rule(rule).custom or present.custom):
            rule = resolve_rule(rule, lm=present.lm)
        banks, added = state["banks"], state.get("added_labels", {})
        programs = [with_labels(member, added) for member in self.members]
        members = [
            serialization.load_member(member, [*programs[index : index + 1], *programs], Consensus, lms, banks)
            for index, member in enumerate(state["members"])
        ]
        lazy, timeout, min_votes = state["lazy"], state["timeout"], state["min_votes"]
        seen = tuple(state["seen"].split())
        calibration, stop_at = state["calibration"] and Calibration.load(state["calibration"]), state["stop_at"]
        try:
            _check(len(members), timeout, min_votes)
            check_number("stop_at", stop_at or 0, 0, 1)
        except ConfigError as error:
            raise StoreError(f"It is damaged: {error}") from None
        restore_models(state["models"], members, as_rule(rule), self.members, lms)
        self.members, self._aggregator, self.run, self.seen = members, rule, None, seen
        self.lazy, self.timeout, self.min_votes = lazy, timeout, min_votes
        self.added_labels = added
        self._use(calibration, stop_at)

    def save(self, path: str | os.PathLike[str], save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write the members and the voting settings, never a key: `ensemble.save("triage.json")`."""
        if save_program or Path(path).suffix == ".pkl":
            return super().save(path, save_program, modules_to_serialize)
        if Path(path).suffix != ".json":
            raise ConfigError(f"The path must end in .json (or be a folder, with save_program=True); got {path}.")
        serialization.write(
            Path(path), {**self.dump_state(), "metadata": {"dependency_versions": get_dependency_versions()}}
        )

    def load(
        self, path: str | os.PathLike[str], allow_pickle: bool = False, allow_unsafe_lm_state: bool = False
    ) -> None:
        """Replace the members and settings by the saved ones. After an error, nothing has changed."""
        if Path(path).suffix == ".pkl":
            return super().load(path, allow_pickle, allow_unsafe_lm_state)
        with serialization.loading(path):
            self._restore(serialization.read(Path(path)))

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        program: dspy.Module | Sequence[dspy.Module],
        *,
        lms: Iterable[dspy.BaseLM] = (),
        aggregator: str | Aggregator | None = None,
        lazy: bool | None = None,
        timeout: float | None = None,
        min_votes: int | None = None,
    ) -> "Consensus":
        """The saved ensemble, as copies of `program`: `Consensus.from_file("triage.json", program)`.

        For members of different classes, pass one program for each. For members on different models, pass those as
        `lms`; they are matched by name. The other arguments replace the saved settings; `aggregator` is needed where
        the rule is your own code.
        """
        programs = _programs([program] if isinstance(program, dspy.Module) else program, "program")
        ensemble = cls(programs[:1])
        ensemble.members = programs
        with serialization.loading(path):
            ensemble._restore(serialization.read(Path(path)), aggregator, check_lms(lms))
        for name, value in (("lazy", lazy), ("timeout", timeout), ("min_votes", min_votes)):
            if value is not None:
                setattr(ensemble, name, value)
        _check(len(ensemble.members), ensemble.timeout, ensemble.min_votes)
        ensemble._warn_of_tools()
        return ensemble


def _programs(given: Any, argument: str) -> list[dspy.Module]:
    programs = list(given) if isinstance(given, Iterable) else []
    if not programs or not all(isinstance(program, dspy.Module) for program in programs):
        raise ConfigError(
            f"{argument} must be a list of one or more DSPy programs, such as [dspy.Predict('text -> label')]; "
            f"got {given!r:.200}."
        )
    return programs


def _check(size: int, timeout: Any, min_votes: Any) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ConfigError(f"timeout must be a number of seconds above 0, or None; got {timeout!r}.")
    if not (isinstance(min_votes, int) and 1 <= min_votes <= size):
        raise ConfigError(f"min_votes must be from 1 to the number of members, {size}; got {min_votes!r}.")
