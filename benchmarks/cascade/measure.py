"""Each way to serve is set up on some rows and scored on the others, over many splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import dspy
import numpy as np
from dspy import lm15

from dspy_cevolve import Budget, CEvolve, Racing
from dspy_cevolve.voting.fitting import Fit

from .data import LETTERS, PRICES, Recording, hosted, read, replayed, spread

VALIDATION, TRAINING = 250, 10
CHECKED = 20  # held-out rows that each compiled ensemble answers itself, to check the replay
BARGAIN_TARGETS = (0.85, 0.9, 0.95, 0.98)


class Outcomes:
    """Of one way to serve. Costs are shares of what the dear model costs on the same rows."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._costs = recording, list[float]()
        self._values: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, rows: np.ndarray, scores: np.ndarray, dollars: float, own: np.ndarray | None = None) -> None:
        """For the same money, the best of the members that it pays for sends inputs on at random to the last one.

        `own` has the members' scores for that, if they are not those of their plain answers.
        """
        rights, prices = self._recording.rights[rows].astype(float), self._recording.dollars[rows].mean(axis=0)
        own, dear = rights if own is None else own, -1
        shares = np.clip((dollars - prices[:dear]) / prices[dear], 0, 1)
        mixes = (1 - shares) * own[:, :dear] + shares * own[:, [dear]]
        at_random = mixes[:, np.where(prices[:dear] <= dollars + 1e-12, mixes.mean(axis=0), -prices[:dear]).argmax()]
        best = self._recording.rights.mean(axis=0).argmax()
        self._costs.append(dollars / prices[dear])
        differences = {"score": 0, "over_dear": rights[:, dear], "over_random": at_random, "over_best": rights[:, best]}
        for name, other in differences.items():
            self._values[name].append(np.full(len(self._recording.golds), np.nan))
            self._values[name][-1][rows] = scores - other

    def summary(self) -> dict[str, Any]:
        """Each figure in points, with half its 95% interval, which counts the draws of both the rows and the splits."""
        figures = {}
        for name, values in self._values.items():
            table = np.array(values)[:, ~np.isnan(values).all(axis=0)]
            variance = sum(np.var(means, ddof=1) / len(means) for means in (np.nanmean(table, axis) for axis in (0, 1)))
            figures[name] = [round(100 * np.nanmean(table), 2), round(196 * np.sqrt(variance), 2)]
        return {**figures, "costs": np.round(self._costs, 3).tolist()}


def split(recording: Recording, seed: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.RandomState(seed).permutation(len(recording.golds))
    return rows[:size], rows[size:]


def curve(recording: Recording, limits: Sequence[float], size: int, seeds: Sequence[int]) -> dict[str, Any]:
    """The plan that `calibrate` fits, at the `stop_at` that `compile` would set. The last member is the dear one."""
    members = range(len(recording.names))
    outcomes = {limit: Outcomes(recording) for limit in limits}
    for seed in seeds:
        known, new = split(recording, seed, size)
        fit = Fit(recording.table(known, members))
        held_out = replayed(fit.calibration, recording.table(new, members, fit.table.labels))
        own = np.column_stack([_fitted_alone(recording, member, known, new) for member in members])
        for limit, outcome in outcomes.items():
            stop_at, _ = fit.stopping_in_dollars(limit * recording.dollars[known, -1].mean())
            outcome.add(new, held_out.served(stop_at).scores, held_out.cost(stop_at).dollars, own)
    limited = {f"{limit:g}": outcome.summary() for limit, outcome in outcomes.items()}
    return {"rows": [size, len(recording.golds) - size], "alone": alone(recording), "limits": limited}


def _fitted_alone(recording: Recording, member: int, known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Its scores as an ensemble of one. Reading a small model by its probabilities gains much, with no second model."""
    fit = Fit(recording.table(known, [member]))
    return replayed(fit.calibration, recording.table(new, [member], fit.table.labels)).served().scores


def alone(recording: Recording) -> dict[str, list[float]]:
    """Each member's score and cost on all the rows."""
    scores, costs = 100 * recording.rights.mean(axis=0), recording.dollars.mean(axis=0)
    return {name: [round(scores[at], 1), round(costs[at] / costs[-1], 3)] for at, name in enumerate(recording.names)}


class Replay:
    """An engine that gives a model's recorded answer, tokens and probability, whatever the prompt."""

    def __init__(self, answers: list[dict[str, Any]]) -> None:
        self.answers = answers

    def __deepcopy__(self, memo: Any) -> "Replay":
        return self

    def complete(self, request: lm15.Request) -> lm15.Response:
        found = re.search(r"<question>\s*(\d+)", getattr(request.messages[-1].parts[0], "text", ""))
        if not (self.answers and found):  # the evolver, which has no edit to offer
            return self._response(request, "None.", [1, 1], None)
        one = self.answers[int(found[1])]
        top = tuple(lm15.TopLogprob(*pair) for pair in zip(LETTERS, np.log(spread(one)).tolist(), strict=True))
        steps = (("<answer>", 0.0, ()), (one["answer"], one["logprob"], top), ("</answer>", 0.0, ()))
        tokens = tuple(lm15.TokenLogprob(token, logprob, top=others) for token, logprob, others in steps)
        return self._response(request, f"<answer>{one['answer']}</answer>", one["tokens"], tokens)

    def _response(self, request: lm15.Request, text: str, tokens: list[int], logprobs: Any) -> lm15.Response:
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(text),
            finish_reason="stop",
            usage=lm15.Usage(input_tokens=tokens[0], output_tokens=tokens[1]),
            logprobs=logprobs if request.config.logprobs is not None else None,
        )


def compiled(data: Path, names: Sequence[str], limit: float | None, seeds: Sequence[int]) -> dict[str, Any]:
    """On MMLU, with the last model configured. No prompt can change a recorded answer, so none is evolved."""
    recording, rows = hosted(data, "mmlu", names), read(data / "hosted" / "mmlu.jsonl.gz")
    lms = [
        dspy.LM(f"recorded/{name}", engine=Replay([row["answers"][name] for row in rows]), cache=False)
        for name in names
    ]
    examples = [
        dspy.Example(question=str(at), answer=row["gold"]).with_inputs("question") for at, row in enumerate(rows)
    ]
    fields: Any = {"question": (str, dspy.InputField()), "answer": (Literal[LETTERS], dspy.OutputField())}
    outcome, chosen = Outcomes(recording), []
    for seed in seeds:
        known, new = split(recording, seed, VALIDATION + TRAINING)
        optimizer = CEvolve(
            lambda gold, pred: gold.answer == pred.answer,
            task_lms=lms,
            max_answer_cost=limit,
            evolver_lm=dspy.LM("recorded/evolver", engine=Replay([]), cache=False),
            strategy=Racing(max_demos=0),
            budget=Budget(calls=20_000, prices=PRICES),
            num_threads=1,
            seed=seed,
            progress=False,
        )
        with dspy.context(lm=lms[-1]):
            train, val = ([examples[row] for row in part] for part in (known[:TRAINING], known[TRAINING:]))
            ensemble = optimizer.compile(dspy.Predict(dspy.Signature(fields)), trainset=train, valset=val)
        plan = ensemble.calibration
        assert plan is not None
        members = [lms.index(member.get_lm()) for member in ensemble.members]
        held_out = replayed(plan, recording.table(new, members, plan.labels))
        scores = held_out.served(ensemble.stop_at).scores
        served = [ensemble(question=str(row)).answer == rows[row]["gold"] for row in new[:CHECKED]]
        assert served == scores[:CHECKED].tolist(), "the replay differs from the ensemble"
        outcome.add(new, scores, held_out.cost(ensemble.stop_at).dollars)
        chosen.append([names[members[member]] for member in plan.order])
    return {"limit": limit, "alone": alone(recording), **outcome.summary(), "members": chosen}


def bargain(recording: Recording, seeds: Sequence[int]) -> dict[str, Any]:
    """BARGAIN_A on the held-out rows, and our plan with what that spent as its limit.

    It uses no labels. It asks the dear model on a sample of those rows, and the sample is part of its cost.
    """
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    assert recording.logprobs is not None
    answers, sureness = recording.answers, np.exp(recording.logprobs[:, 0].max(axis=1))
    proxy, oracle = Proxy(verbose=False), Oracle(verbose=False)
    proxy.proxy_func = lambda row: (str(answers[row][0]), sureness[row])
    oracle.oracle_func = lambda row, given: (given == str(answers[row][1]), str(answers[row][1]))
    outcomes = {
        target: {name: Outcomes(recording) for name in ("bargain", "ours", "lead")} for target in BARGAIN_TARGETS
    }
    for seed in seeds:
        known, new = split(recording, seed, VALIDATION)
        fit = Fit(recording.table(known, [0, 1]))
        held_out, dollars = (
            replayed(fit.calibration, recording.table(new, [0, 1], fit.table.labels)),
            recording.dollars[new],
        )
        for target, outcome in outcomes.items():
            given, asked = BARGAIN_A(proxy, oracle, target, verbose=False, seed=seed).process(new.tolist(), True)
            theirs = np.array(given) == np.array(recording.golds)[new]
            spent = (dollars[:, 0] + dollars[:, 1] * asked).mean()
            stop_at, _ = fit.stopping_in_dollars(spent / dollars[:, 1].mean() * recording.dollars[known, 1].mean())
            ours = held_out.served(stop_at).scores
            outcome["bargain"].add(new, theirs, spent)
            outcome["ours"].add(new, ours, held_out.cost(stop_at).dollars)
            outcome["lead"].add(new, ours - theirs, 0.0)
    return {
        f"{target:g}": {
            "bargain": one["bargain"].summary(),
            "ours": one["ours"].summary(),
            "lead": one["lead"].summary()["score"],
        }
        for target, one in outcomes.items()
    }
