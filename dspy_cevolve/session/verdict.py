"""The step after the search: the seed and the result answer examples that chose nothing, and the verdict is made."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from .._util.text import clip
from ..comparison.baselines import constant_answers, never_found
from ..comparison.result import comparison_of
from ..comparison.scoring import Scoring
from ..comparison.verdict import BEST_MEMBER, SEED, VOTE, verdict_of
from ..consensus import Consensus
from ..evaluation.evaluator import ProgramEvaluator
from ..evaluation.serving import Serving, rows_of
from ..evaluation.worker import RolloutJob
from ..lm.ledger import Halt
from ..lm.meter import JobAccount, JobCost, together
from ..rollouts.batch import Answer
from ..run import Run
from ..search.individual import Group
from ..search.scheduler import drive
from ..spend import Spend
from ..store.verdict import Basis, Verdict
from .earlier import Earlier
from .group_record import plan_fields
from .preflight import Setup
from .recorder import Choice
from .wiring import Runtime, offline_worker

FEWEST = 10  # a verdict rests on no smaller part of a larger set
COST_MARGIN = 1.1  # a plan that kept to a limit on its own rows may pass it by this much on others
_NOT_AS_DEPLOYED = (
    "Without test examples, the seed is the earlier members with a vote that is fitted anew. The earlier ensemble has "
    "not been scored as it is deployed."
)
_FIRST_MEMBER_ONLY = (
    "The ensemble that the run started from does not keep to max_answer_cost, or the budget did not cover it. So the "
    "seed is its first member, and the result may score below it."
)

Answers = dict[str, list[Answer]]  # by the name of a comparison's row


@dataclass(frozen=True)
class Entrant:
    """A `plain` one is a program as it is. Otherwise a fitted rule may change even a single member's answers."""

    group: Group
    plain: bool = False


class Judge:
    """Compares the search's choice with the program that was given."""

    def __init__(
        self, setup: Setup, runtime: Runtime, evaluator: ProgramEvaluator, choice: Choice, settings: dict[str, Any]
    ) -> None:
        self._settings = settings  # of the run
        self._setup, self._runtime, self._evaluator, self._choice = setup, runtime, evaluator, choice
        self._serving = cache(self._fit)
        start, result = self._start(), Entrant(choice.group)
        self._same_prompts = set(choice.group) == set(start.group)
        self._kept_seed = self._same_prompts and not (start.plain and self._serving(result).fit.pool_decides)
        deployed = setup.deployed if start.group == setup.template.initial_group else None
        self._earlier = Earlier(deployed, setup, runtime) if deployed and self._keeps_to_limit(deployed) else None
        if self._kept_seed:
            start = result = Entrant(choice.group, start.plain)
        self._entrants = {SEED: start, BEST_MEMBER: Entrant(choice.group[:1], plain=True), VOTE: result}
        self._members = choice.group if self._earlier else tuple(dict.fromkeys([*start.group, *choice.group]))
        self._tested: Answers = {name: [] for name in self._entrants}

    def test(self) -> None:
        """Answers as many test examples as the caps allow, and adds what that costs to the run's `test_spend`."""
        database, spent = self._runtime.database, self._runtime.spent
        size, before = self._within_rollouts(), spent()
        if not size:
            return
        try:
            for first in range(0, size, self._runtime.slots):
                if not self._test_batch(range(first, min(first + self._runtime.slots, size))):
                    break
        finally:
            database.set_meta(test_spend=(database.test_spend() + spent() - before).row())

    def conclude(self, run: Run) -> Run:
        """The run with its verdict. Once that is made, the test examples also calibrate what is served."""
        size, tested = len(self._setup.data.test), range(len(self._tested[VOTE]))
        if len(self._entrants[SEED].group) < len(self._setup.template.initial_group):
            run = replace(run, notes=(*run.notes, _FIRST_MEMBER_ONLY))
        if len(tested) < size:
            too_few = ", too few to judge by" if len(tested) < FEWEST else ""
            note = f"The budget covered {len(tested):,} of the {size:,} held-out examples{too_few}."
            run = replace(run, notes=(*run.notes, note))
        if not size or len(tested) < min(FEWEST, size):
            notes = (*run.notes, _NOT_AS_DEPLOYED) if self._earlier else run.notes
            return replace(run, verdict=self._without_test(), notes=notes)
        verdict, holdout = self._verdict("test", tested, self._tested)
        holdout["spend"] = asdict(replace(run.test_spend, seconds=0.0))
        seed_plan = None
        if verdict.deploy == "seed" and self._earlier:
            seed_plan = self._earlier.plan([member.id for member in self._setup.template.initial_group])
        elif verdict.deploy == "seed" and not self._kept_seed:
            seed_plan = self._plan(self._entrants[SEED], tested)
        return replace(
            run, verdict=verdict, holdout=holdout, seed_plan=seed_plan, **self._plan(self._entrants[VOTE], tested)
        )

    def _start(self) -> Entrant:
        """The ensemble that the run started from, if it has been measured and may be served; else its first member."""
        group = self._setup.template.initial_group
        if len(group) > 1 and self._fitted_on(Entrant(group))[0] and self._serving(Entrant(group)).fits:
            return Entrant(group)
        return Entrant(group[:1], plain=True)

    def _keeps_to_limit(self, ensemble: Consensus) -> bool:
        """Whether it does as it is deployed. If not, its members compete under a plan that does."""
        evaluator, calibration = self._evaluator, ensemble.calibration
        assert calibration is not None
        cost = calibration.cost(ensemble._stopping, ensemble.min_votes)
        seed = evaluator.rollout_scores.mean_spend(evaluator.seed)
        in_dollars = evaluator.models and cost.dollars and seed.dollars
        multiple = cost.dollars / seed.dollars if in_dollars else cost.tokens / max(1.0, seed.tokens)
        return multiple <= COST_MARGIN * evaluator.max_answer_cost

    def _fit(self, entrant: Entrant, tested: Sequence[int] = ()) -> Serving:
        chosen, fresh = (rows_of("metric", part) for part in self._fitted_on(entrant))
        fresh += rows_of("test", tested)
        return self._evaluator.estimator.serving(entrant.group, chosen, fresh, plain=entrant.plain)

    def _fitted_on(self, entrant: Entrant) -> tuple[list[int], list[int]]:
        """Of the examples that chose the result, and of the fresh ones, those on which every member has been run."""
        tables = [self._evaluator.rollout_scores.entries(member, "metric") for member in entrant.group]
        known = set.intersection(*map(set, tables))
        chosen = [one for one in self._choice.examples if one in known]
        return chosen, [one for one in self._choice.fresh if one in known]

    def _plan(self, entrant: Entrant, tested: Sequence[int]) -> dict[str, Any]:
        """The fields of a run that serve it."""
        return plan_fields(self._runtime.worker.task, entrant.group, self._fit(entrant, tested))

    def _within_rollouts(self) -> int:
        """The test examples that a cap on rollouts allows. To ask for more would stop those in progress as well."""
        database, size = self._runtime.database, len(self._setup.data.test)
        left = self._setup.caps.get("rollouts", math.inf) - database.count_results("rollout")
        for example in range(size):
            left -= sum(database.result(RolloutJob(one, "test", example).key) is None for one in self._members)
            left -= len(self._earlier.ensemble.members) if self._earlier else 0
            if left < 0:
                return example
        return size

    def _test_batch(self, examples: range) -> bool:
        """Whether all were answered. They are asked in order, so that a cap leaves whole examples."""
        for example in examples:
            for member in self._members:
                self._evaluator.rollout_scores.request(member, "test", [example])
        try:
            self._test(examples)
            return True
        except Halt as halt:
            if self._runtime.dispatcher.stop(halt) is not None:  # not a cap
                raise
        for example in examples:
            try:
                self._test([example])
            except Halt:
                break
        return False

    def _test(self, examples: Sequence[int]) -> None:
        earlier = {SEED: self._earlier.answers(examples)} if self._earlier else {}
        entrants = [entrant for name, entrant in self._entrants.items() if name not in earlier]
        served = {entrant: self._serve(entrant, examples) for entrant in dict.fromkeys(entrants)}
        for name, entrant in self._entrants.items():
            self._tested[name] += earlier.get(name) or served[entrant]

    def _serve(self, entrant: Entrant, examples: Sequence[int]) -> list[Answer]:
        group, answers = entrant.group, []
        served = drive(self._evaluator.serve(group, self._serving(entrant), rows_of("test", examples)))
        for example, one in zip(examples, served, strict=True):
            first = self._evaluator.rollout_scores.rollout(RolloutJob(group[0], "test", example))
            failed = one.prediction is None or (first.blame == "metric" and not one.score)
            answer = Answer(one.score, prediction=one.prediction, bill=JobCost(one.spend), seconds=first.seconds)
            answer.error, answer.vote = first.error if failed else "", {"confidence": one.confidence}
            answers.append(answer)
        return answers

    def _without_test(self) -> Verdict:
        """On the examples that chose nothing, here or in an earlier search, if there are enough of those."""
        chosen, fresh = self._fitted_on(self._entrants[SEED])
        table = self._serving(self._entrants[SEED]).fit.table
        assert table.chose is not None
        fresh = list(compress(fresh, ~table.chose[len(chosen) :]))
        chosen = list(compress(chosen, table.fair)) or chosen
        examples = fresh if len(fresh) >= FEWEST else chosen
        answers = {name: self._cross_validated(self._entrants[name], examples) for name in (SEED, VOTE)}
        return self._verdict("fresh" if examples is fresh else "validation", examples, answers)[0]

    def _cross_validated(self, entrant: Entrant, examples: Sequence[int]) -> list[Answer]:
        """The plan is fitted to these examples, so each is answered as if the plan had not seen it."""
        evaluator, group, serving = self._evaluator, entrant.group, self._serving(entrant)
        chosen, fresh = self._fitted_on(entrant)
        rows = rows_of("metric", [*chosen, *fresh])
        results, scores = serving.fit.served(serving.stop_at)
        predictions, asked = evaluator.estimator.predictions(group, rows, results), serving.fit.asked(serving.stop_at)
        in_order, answers = [group[member] for member in serving.fit.table.order], {}
        for row, prediction, score, count in zip(rows, predictions, scores, asked, strict=True):
            spends = [
                together(evaluator.rollout_scores.rollout(RolloutJob(one, *row)).bill for one in in_order[:count])
            ]
            if count == len(group) > 1:  # only then can the rule make requests of its own
                spends.append(Spend(calls=serving.calibration.calls[-1], tokens=serving.calibration.tokens[-1]))
            answers[row[1]] = Answer(float(score), prediction=prediction, bill=JobCost(sum(spends, Spend())))
        return [answers[example] for example in examples]

    def _verdict(self, basis: Basis, indices: Sequence[int], answers: Answers) -> tuple[Verdict, dict[str, Any]]:
        """The verdict, and the comparison that it rests on."""
        data, scorer = self._setup.data, self._evaluator.group_scorer
        examples = [(data.test if basis == "test" else data.metric)[index] for index in indices]
        weights = None if basis == "test" else self._weights(indices)
        scoring = Scoring(self._setup.options.objective, examples, scorer.rule, scorer.fields, weights)
        comparison = comparison_of(answers, scoring, indices).to_dict()
        seed, *_, vote = comparison["rows"]
        earlier, group = self._earlier if basis == "test" else None, self._choice.group
        evolved = None if self._kept_seed and not earlier else vote
        start = self._entrants[SEED]
        may_fit = not start.plain or self._evaluator.answer_cost(start.group[0]) <= self._evaluator.max_answer_cost
        settings = {**self._settings, "max_answer_cost": None} if may_fit else self._settings
        verdict = verdict_of(comparison, seed, evolved, len(group), basis, settings)
        if earlier:
            members = list(map(self._setup.template.build, group))
            verdict = earlier.judged(verdict, self._serving(self._entrants[VOTE]), members)
        deployed = answers[SEED if verdict.deploy == "seed" else VOTE]
        missed = never_found(scoring, [one.prediction for one in deployed], [one.score for one in deployed])
        has_rule = self._serving(self._entrants[VOTE]).fit.pool_decides
        verdict = replace(verdict, never_found=missed, fitted_rule=has_rule, new_prompts=not self._same_prompts)
        if best := self._best_constant(scoring):
            verdict = replace(verdict, constant_answer=best[0], constant_score=best[1])
        return verdict, comparison

    def _weights(self, indices: Sequence[int]) -> np.ndarray | None:
        """Rare classes come early among the validation examples, so a part of those is weighted back to its shares."""
        if not self._setup.options.favours_rare:
            return None
        classes = self._setup.data.metric_classes
        in_all, drawn = Counter(classes), Counter(classes[index] for index in indices)
        return np.array([in_all[classes[index]] / drawn[classes[index]] for index in indices])

    def _best_constant(self, scoring: Scoring) -> tuple[str, float] | None:
        """As text, with its score. None if there is none, or if the metric would call a model to grade it."""
        meter = offline_worker(self._setup, self._runtime.database).meter
        best, grade = None, self._setup.options.metric.grade
        for answer in constant_answers(scoring):
            try:
                with JobAccount(meter).charging("judge", "judge/constant", shared=True, trace=None):
                    scores = [grade(example, answer).score for example in scoring.examples]
                score = scoring.score(scoring.graded(scores, [answer] * len(scores)))
            except Halt:
                return None
            except Exception:  # the metric reads more of a prediction than its answer
                continue
            if best is None or score > best[1]:
                best = clip(self._evaluator.group_scorer.text(answer).replace("\n", ", "), 120), score
        return best
