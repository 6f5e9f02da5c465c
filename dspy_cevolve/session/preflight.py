"""Everything that can be checked before the first paid call."""

import math
from dataclasses import dataclass, replace
from typing import Any

import dspy

from .._util.text import show_fields
from ..aggregators import resolve_rule
from ..budget import PLANNED_SHARE, caps_of
from ..consensus import Consensus
from ..errors import BudgetError, ConfigError
from ..evaluation.banks import refreshed
from ..evolver.limits import Limits
from ..evolver.request import TaskView
from ..lm.pricing import MESSAGE_TOKENS, Pricing, max_tokens_of
from ..program.copying import all_predictors, tool_names
from ..program.template import ProgramTemplate
from ..spend import Spend
from ..store.budgets import TEST_SHARE
from .data import Data, class_labels, no_classes, prepare, shared_inputs
from .evolver_setup import describe_task, evolver_limits, protected_text
from .options import Options
from .task_models import check_prices, member_lms, seed_of
from .warm_start import (
    as_deployed,
    brought_up_to_date,
    check_cost_limit,
    ensemble_template,
    members_of,
    with_ensembles_rule,
)

AUTO_CANDIDATES = {"light": 6, "medium": 12, "heavy": 18}
EDIT_TOKENS = (2_000, 500)  # a guess at an evolver request and its reply, until one has been seen
AUTO_EXAMPLES = 300  # the paper's metric set; a larger one does not raise the default budget
FEWEST_SCORED = 50  # of a larger metric set, a budget must cover at least this stratified part
_SHORT_REPLY_TOKENS = 10
_ADAPTER_CHARS = 300  # an adapter's own text in a prompt, and as much again for every four fields


@dataclass(frozen=True)
class Setup:
    """The checked arguments of one `compile` or `estimate`, and what follows from them."""

    options: Options
    program: dspy.Module  # for an ensemble, its first member without demos
    ensemble: Consensus | None  # that the run starts from
    deployed: Consensus | None  # that one as it was given, if it is calibrated for the models that it runs on
    teacher: dspy.Module | None
    template: ProgramTemplate
    data: Data
    task_lms: dict[str, dspy.BaseLM]  # by predictor
    evolver_lm: dspy.BaseLM
    aggregator_lm: dspy.BaseLM
    pricing: Pricing
    caps: dict[str, float]  # enforced
    planned: dict[str, float]  # those, and the rollouts of `auto`
    evolver_task: TaskView
    evolver_limits: Limits
    protected: list[str]  # the user's, and the seed's placeholders
    warnings: list[str]

    @property
    def description(self) -> str:
        return self.evolver_task.description

    @property
    def test_rollouts(self) -> int:
        """At most: the starting program and each member of the result, on every test example."""
        return len(self.data.test) * (len(self.template.initial_group) + self.options.num_islands)


def preflight(
    options: Options,
    program: Any,
    trainset: Any,
    valset: Any,
    teacher: Any,
    testset: Any = None,
    corrections: Any = None,
    outputs_from: Any = None,
) -> Setup:
    if not isinstance(program, dspy.Module):
        raise ConfigError(f"The program must be a dspy.Module, such as dspy.Predict('text -> label'), not {program!r}.")
    data = prepare(
        program,
        trainset,
        valset,
        options.seed,
        testset=testset,
        corrections=corrections,
        spare=options.strategy.confirms,
        favour_rare=options.favours_rare,
        log_dir=options.log_dir,
    )
    if options.objective.needs_labels and not class_labels(program, data):
        raise no_classes(options.objective, "no label of the examples is one")
    tools = tool_names(program)
    acts_once = bool(tools) and not options.repeat_tools
    if acts_once:  # each island gives the ensemble one member at most
        options = replace(options, num_islands=1)
    deployed = as_deployed(program, options)
    program = brought_up_to_date(program, data, options, outputs_from)
    seed = seed_of(options, program.members) if isinstance(program, Consensus) else program
    template = ProgramTemplate(seed, options.frozen, shared_inputs([*data.feedback, *data.metric]))
    template.lms = member_lms(options, [seed, *members_of(program)])
    ensemble = program if isinstance(program, Consensus) else None
    if ensemble is not None:
        check_cost_limit(options, ensemble)
        options = with_ensembles_rule(options, ensemble)
        template = ensemble_template(ensemble, template)
        if acts_once:
            template = template.starting_from(template.initial_group[:1])
        program = template.program
    teacher = _checked_teacher(teacher, template)
    if ensemble is not None and options.strategy.max_demos:
        template = refreshed(template, teacher, data.training)
    _check_lengths(template, options.max_instruction_chars)
    task_lms = {name: _lm_of(name, predictor) for name, predictor in template.predictors.items()}
    default = dspy.settings.lm or next(iter(task_lms.values()))
    caps = caps_of(options.budget)
    planned = dict(caps)
    if options.auto or not caps:
        level = options.auto or "light"
        rollouts = auto_rollouts(level, len(template.names), len(data.validation), options.num_islands)
        planned["rollouts"] = min(rollouts, caps.get("rollouts", rollouts))
    warnings = list(data.warnings)
    if tools:
        warnings.append(_tool_warning(tools, acts_once))
    evolver_lm = options.evolver_lm or default
    pricing = Pricing(caps, options.budget.prices, forecast=bool(template.lms))
    check_prices(options, template, list(task_lms.values()), pricing)
    is_task_model = options.evolver_lm is None or any(evolver_lm is lm for lm in task_lms.values())
    setup = Setup(
        options=options,
        program=program,
        ensemble=ensemble,
        deployed=deployed,
        teacher=teacher,
        template=template,
        data=data,
        task_lms=task_lms,
        evolver_lm=evolver_lm,
        aggregator_lm=getattr(options.aggregator, "lm", None) or options.aggregator_lm or default,
        pricing=pricing,
        caps=caps,
        planned=planned,
        evolver_task=describe_task(options, template, data),
        evolver_limits=evolver_limits(evolver_lm, pricing, caps, is_task_model=is_task_model),
        protected=protected_text(options, template),
        warnings=warnings,
    )
    _check_budget(setup)
    return setup


def _tool_warning(tools: list[str], acts_once: bool) -> str:
    if acts_once:
        served = "the result is one member, unless you say with repeat_tools that they are safe to repeat"
    else:
        served = "they run once per member in every answer"
    return (
        f"The program calls tools ({', '.join(tools)}), so {served}. Their side effects also happen in every rollout "
        "of the search: if that is unsafe, compile with harmless tools."
    )


def auto_rollouts(level: str, predictors: int, metric_size: int, islands: int) -> int:
    """What GEPA allows itself at that level, and at least enough to score the seed and a group on the metric set."""
    metric_size = min(metric_size, AUTO_EXAMPLES)
    candidates = AUTO_CANDIDATES[level]
    trials = int(max(4 * predictors * math.log2(candidates), 1.5 * candidates))
    gepa = metric_size * (2 + (trials + 1) // 5) + 5 * candidates + 35 * trials
    return max(gepa, math.ceil((islands + 1) * metric_size / (0.8 * PLANNED_SHARE)) + 1)


def edit_guess(setup: Setup, inputs: float = EDIT_TOKENS[0]) -> tuple[Spend, Spend]:
    """The likely cost of one evolver request, and what it has to reserve."""
    lm, outputs = setup.evolver_lm, EDIT_TOKENS[1]
    longest = setup.evolver_limits.reply_tokens
    likely = setup.pricing.cost(lm, inputs, min(outputs, longest or outputs))
    return likely, setup.pricing.ceiling(lm, inputs, longest)


def _lm_of(name: str, predictor: dspy.Predict) -> dspy.BaseLM:
    lm = predictor.lm or dspy.settings.lm
    if not isinstance(lm, dspy.BaseLM):
        raise ConfigError(
            f"The predictor {name} has no LM{'' if lm is None else f' (only {lm!r})'}. Call "
            'dspy.configure(lm=dspy.LM("provider/model")) or program.set_lm(...) first.'
        )
    return lm


def _check_lengths(template: ProgramTemplate, limit: int) -> None:
    for individual in template.initial_group:
        for name, text in template.editable(individual).items():
            if len(text) > limit:
                raise ConfigError(
                    f"The instruction of {name} already has {len(text):,} characters. Raise max_instruction_chars "
                    f"from {limit:,}, or add the predictor to frozen."
                )


def _checked_teacher(teacher: Any, template: ProgramTemplate) -> dspy.Module | None:
    """Of a list, as `dspy.BetterTogether` passes it, the first writes the demos."""
    if isinstance(teacher, list | tuple):
        teacher = teacher[0] if teacher else None
    if teacher is None:
        return None
    if not isinstance(teacher, dspy.Module) or list(dict(teacher.named_predictors())) != list(template.predictors):
        raise ConfigError(f"teacher must be a program with the same predictors, {list(template.predictors)}.")
    for name, predictor in teacher.named_predictors():
        _lm_of(f"{name} of the teacher", predictor)
    return teacher


def _frame_chars(predictor: dspy.Predict) -> int:
    """About how long a prompt is without its inputs."""
    signature = predictor.signature
    demos = sum(len(show_fields(demo)) for demo in predictor.demos)
    return int(_ADAPTER_CHARS * (1 + len(signature.fields) / 4)) + len(signature.instructions) + demos


def _check_budget(setup: Setup) -> None:
    """What scoring the seed costs with short replies must fit, and so must each model's reservation."""
    pricing, size = setup.pricing, min(len(setup.data.validation), FEWEST_SCORED)
    programs = [setup.template.program, *([setup.teacher] if setup.teacher else [])]
    users = [
        (one.lm or dspy.settings.lm, one.config) for program in programs for one in all_predictors(program).values()
    ]
    users += [(lm, one.config) for lm in setup.template.lms.values() for one in setup.template.predictors.values()]
    users.append((setup.evolver_lm, {"max_tokens": setup.evolver_limits.reply_tokens}))
    if setup.options.aggregator != "auto" and getattr(resolve_rule(setup.options.aggregator), "uses_model", False):
        users.append((setup.aggregator_lm, {}))
    ceilings = [pricing.ceiling(lm, 0, max_tokens_of(lm, config)) for lm, config in users if lm is not None]
    least = Spend(calls=size * len(setup.task_lms), rollouts=size)
    if pricing.reserves:
        inputs = [len(show_fields(example.inputs())) for example in setup.data.metric]
        for name, lm in setup.task_lms.items():
            predictor = setup.template.predictors[name]
            frame = _frame_chars(predictor)
            cost = pricing.cost(lm, (sum(inputs[:size]) + size * frame) / 4, size * _SHORT_REPLY_TOKENS)
            least += Spend(tokens=cost.tokens, dollars=cost.dollars)
            longest = max(inputs) + frame + 4 * MESSAGE_TOKENS
            ceilings.append(pricing.ceiling(lm, longest, max_tokens_of(lm, predictor.config)))
    for name, cap in setup.caps.items():
        reserved = max(getattr(ceiling, name) for ceiling in ceilings) if name != "calls" else 0
        needed = max(getattr(least, name) / PLANNED_SHARE, getattr(least, name) + reserved)
        if setup.data.test:
            for_test = {"rollouts": setup.test_rollouts, "calls": setup.test_rollouts * len(setup.task_lms)}
            needed += min(for_test.get(name, math.inf), needed * TEST_SHARE / (1 - TEST_SHARE))
        needed = math.ceil(needed * 10_000) / 10_000 if name == "dollars" else math.ceil(round(needed, 6))
        if cap < needed:
            error = BudgetError(
                f"Budget({name}={cap:g}) is too small to score the seed on the {size} validation examples that a run "
                f"needs. The smallest budget that would do is Budget({name}={needed}); a useful search takes five "
                "times that or more."
            )
            error.too_small = (name, needed)
            raise error
