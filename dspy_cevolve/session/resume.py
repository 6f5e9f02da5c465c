"""What makes a stored run the same run."""

import inspect
import json
import logging
from dataclasses import asdict
from typing import Any

import dspy

from .._util.digest import digest
from .._util.dspy_internals import CLIENT_KEYS
from .._util.secrets import is_secret
from .._util.text import clip
from ..aggregators import dump_rule, resolve_rule
from ..errors import StoreError
from ..program.copying import all_predictors
from ..program.template import describe_signature
from ..store.database import Database
from .data import examples_digest, fingerprint
from .edited_code import scores_as_stored
from .preflight import Setup

logger = logging.getLogger(__name__)

_BY_ROLE = {"evolver model": ("evolver", "compressor"), "aggregator model": ("aggregator",)}
_HASHED = ("data", "demos", "options", "instructions", "description")


def check_resumable(database: Database, setup: Setup) -> None:
    """Make the folder this run's, or refuse it and name what differs."""
    if database.durable:
        _claim(database, setup)
    if database.meta("seen") is None:
        database.set_meta(seen=setup.data.seen)


def _claim(database: Database, setup: Setup) -> None:
    ours, sources = json.loads(json.dumps(_identity(setup), default=str)), _sources(setup)  # as it is read back
    theirs = database.meta("identity")
    edited = [name for name, code in database.meta("sources", {}).items() if sources.get(name) != code]
    if theirs == ours and not edited and not _has_other_testset(database, setup):
        return
    # Until the search has results, a mistake in the call can be mended; so can a model that has never answered.
    if theirs is not None and database.meta("legs") and database.count_results("rollout"):
        differences = [
            _difference(name, theirs.get(name), value)
            for name, value in ours.items()
            if theirs.get(name) != value and _has_mattered(name, database)
        ]
        differences += ["test data"] * _has_other_testset(database, setup)
        if edited and not differences:
            differences = _edit_differences(database, setup, edited)
        if differences:
            raise StoreError(
                f"The folder holds another run. It differs in: {'; '.join(differences)}. Nothing in "
                f"{database.path} was changed.",
                "Restore those to resume it, or use another $log_dir.",
            )
    elif theirs is not None:
        database.start_over()
    database.set_meta(identity=ours, sources=sources)


def _edit_differences(database: Database, setup: Setup, edited: list[str]) -> list[str]:
    code = f"the code of the {' and the '.join(edited)}"
    same = scores_as_stored(database, setup, rerun="program" in edited)
    if same is None:
        logger.warning(
            "The stored scores stand, though %s has changed: the edit could not be tested on them. If it affects them, "
            "start again in another folder.",
            code,
        )
    return [f"{code}, which no longer gives the stored scores"] if same is False else []


def _has_other_testset(database: Database, setup: Setup) -> bool:
    """A test set can be added to a stored run, or left out. Its results are stored by position, so it cannot change."""
    stored = database.meta("testset")
    return bool(setup.data.test and stored) and stored != examples_digest(setup.data.test)


def _has_mattered(name: str, database: Database) -> bool:
    roles = _BY_ROLE.get(name.removesuffix(" options"))
    if roles is None:
        return True
    return any(map(database.has_replies, roles)) or ("evolver" in roles and database.count_results("draft") > 0)


def _difference(name: str, stored: Any, given: Any) -> str:
    if name.endswith(_HASHED):
        return name
    return f"{name} (stored {clip(repr(stored), 200)}, given {clip(repr(given), 200)})"


def _identity(setup: Setup) -> dict[str, Any]:
    options, predictors = setup.options, all_predictors(setup.template.program)
    adapter = dspy.settings.adapter or dspy.XMLAdapter()
    teacher, lms = all_predictors(setup.teacher) if setup.teacher else {}, setup.template.lms.values()
    return {
        "training data": examples_digest(setup.data.feedback),
        "validation data": examples_digest(setup.data.metric),
        "signatures": {name: describe_signature(one.signature) for name, one in predictors.items()},
        "seed instructions": digest([one.signature.instructions for one in predictors.values()]),
        "demos": digest([[fingerprint(demo) for demo in one.demos] for one in predictors.values()]),
        "task model": {name: lm.model for name, lm in setup.task_lms.items()},
        "task model options": digest([_predictor_options(one) for one in predictors.values()]),
        "task_lms": [lm.model for lm in lms] or None,
        "task_lms options": [_options(lm.kwargs) for lm in lms] or None,
        "evolver model": setup.evolver_lm.model,
        "evolver model options": _options(setup.evolver_lm.kwargs),
        "aggregator model": setup.aggregator_lm.model,
        "aggregator model options": _options(setup.aggregator_lm.kwargs),
        "teacher options": digest([(one.signature.instructions, _predictor_options(one)) for one in teacher.values()]),
        "adapter": type(adapter).__name__,
        "adapter options": _options({k: v for k, v in vars(adapter).items() if isinstance(v, str | int | float)}),
        "aggregator": "auto" if options.aggregator == "auto" else dump_rule(resolve_rule(options.aggregator)),
        "strategy": {"name": type(options.strategy).__name__, **asdict(options.strategy)},
        "score_range": [options.metric.worst, options.metric.best],
        "frozen": [name for name in setup.template.predictors if name not in setup.template.names],
        "task_description": digest(options.task_description),
        "members' instructions": _members(setup),
        "protected": sorted(options.protected) or None,
        "guidance": options.guidance or None,
        "max_answer_cost": options.max_answer_cost,
        "objective": options.objective.name,
        **{name: getattr(options, name) for name in ("num_islands", "seed", "max_instruction_chars", "run_tag")},
    }


def _members(setup: Setup) -> str | None:
    """Of an ensemble that is compiled again, with their demos."""
    group = setup.template.initial_group
    return digest([member.id for member in group]) if len(group) > 1 or group[0].demos or group[0].nearest else None


def _predictor_options(predictor: dspy.Predict) -> tuple[str | None, str]:
    lm = predictor.lm or dspy.settings.lm
    return getattr(lm, "model", None), _options({**getattr(lm, "kwargs", {}), **predictor.config})


def _options(options: dict[str, Any]) -> str:
    """Keys, addresses and timeouts may change when a run is resumed."""
    kept = {name: value for name, value in options.items() if name not in CLIENT_KEYS and not is_secret(name)}
    return fingerprint({name: value for name, value in kept.items() if value is not None})


def _sources(setup: Setup) -> dict[str, str]:
    metric = setup.options.metric.metric
    return {"metric": _source(getattr(metric, "func", metric)), "program": _source(setup.program)}


def _source(thing: Any) -> str:
    """Of an object, its class's methods: reading a whole class parses its file, which on 3.11 is not thread-safe."""
    if not inspect.isroutine(thing):
        own = [kind for kind in type(thing).__mro__ if kind.__module__.partition(".")[0] != "dspy"]
        return digest([_source(one) for kind in own for one in vars(kind).values() if inspect.isfunction(one)])
    try:
        return digest(inspect.getsource(thing))
    except (OSError, TypeError):  # typed at a prompt, or built in
        code = getattr(thing, "__code__", None)
        return digest(code and (code.co_code.hex(), code.co_names))
