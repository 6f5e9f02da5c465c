"""Runs written out by hand, for the report's tests."""

import random

from dspy_cevolve import Run
from dspy_cevolve.spend import Spend
from dspy_cevolve.store.record import Birth, Case, Migration, Scores, Step

SEED = "Label the ticket."
MARKUP = (
    "</pre></template></script><script>window.ran = 1</script><img src=x onerror='window.ran = 2'>"
    ' &amp; {{ 7 * 7 }} $\\frac{ $ "quoted" <!--'
)


def case(name, seed, members, vote, backers):
    answers = tuple("right" if score else "wrong" for score in members)
    seed_answer, vote_answer = ("right" if score else "wrong" for score in (seed, vote))
    return Case(name, "right", seed_answer, seed, answers, members, vote_answer, vote, backers, 4 - backers)


def small_run(text="plain"):
    """Ten cases: seed 4 right, members 6, 7 and 5, vote 8. `text` is put wherever a user or a model writes."""

    def child(name, parents, island, stage, iteration, instruction, operator="edit", **more):
        more = {
            "score": 0.5,
            "examples": 10,
            "reply": f"reply {name} {text}",
            "feedback": f"feedback {name} {text}",
        } | more
        return Birth(name, parents, island, stage, iteration, operator, {"classify": instruction}, **more)

    merged = f"c {text}"
    lineage = (
        Birth("seed", (), None, "seed", 0, "seed", {"classify": SEED}, score=0.4, examples=10),
        child("a", ("seed",), 0, "warmup", 1, f"{SEED} Refunds are billing. {text}", score=0.6),
        child("b", ("seed",), 1, "warmup", 1, "Label the complaint.", score=0.7),
        child("dropped", ("seed",), 2, "warmup", 1, "Guess.", score=None, examples=0, kept=False, reason="It lost."),
        child("shown", ("seed",), 2, "warmup", 2, SEED, "examples", demos={"classify": [{"text": text, "label": "x"}]}),
        child(merged, ("shown", "a"), 2, "voting", 3, f"{SEED} Refunds are billing. Be brief.", "merge"),
    )
    fitness = {1: (0.6, 0.7, 0.4), 2: (0.6, 0.7, 0.5), 3: (0.75, 0.72, 0.8)}
    fittest = {1: ("a", "b", "seed"), 2: ("a", "b", "shown"), 3: ("a", "b", merged)}
    history = tuple(
        Step(
            "voting" if iteration == 3 else "warmup",
            iteration,
            island,
            fittest[iteration][island],
            value,
            30 * iteration,
        )
        for iteration, values in fitness.items()
        for island, value in enumerate(values)
    )
    cases = (
        case("q0", 1, (1, 1, 1), 1, 3),
        case("q1", 1, (1, 1, 1), 1, 3),
        case("q2", 1, (1, 1, 0), 1, 2),
        case(f"q3 {text}", 0, (1, 0, 1), 1, 2),
        case("q4", 0, (1, 1, 0), 1, 2),
        case("q5", 0, (0, 1, 1), 1, 2),
        case("q6", 0, (0, 1, 1), 1, 2),
        case("q7", 0, (1, 0, 0), 1, 1),
        case("q8", 1, (0, 1, 0), 0, 1),
        case("q9", 0, (0, 0, 0), 0, 3),
    )
    return Run(
        settings={
            "strategy": "racing",
            "strategy_settings": {"max_demos": 8},
            "num_islands": 3,
            "task_model": f"openai/{text}",
            "budget": {"calls": 500, "tokens": None, "prices": {f"openai/{text}": [1, 2]}},
            "score_range": [0, 1],
            "task_description": text,
        },
        stop_reason="finished",
        scores=Scores(0.4, (0.6, 0.7, 0.5), 0.8, 10),
        members=("a", "b", merged),
        lineage=lineage,
        migrations=(Migration("a", 0, 2, 2),),
        history=history,
        cases=cases,
        spend=Spend(calls=1234, rollouts=1200, tokens=56789, dollars=1.5, seconds=300),
        spend_by_role={"task": Spend(1200, 1200, 50000, 1.0), "evolver": Spend(34, 0, 6789, 0.5)},
        notes=(f"note {text}",),
    )


def long_run(iterations=100):
    """The size of the paper's schedule: three children an iteration, each with long feedback."""
    draw = random.Random(0)
    seed = Birth("seed", (), None, "seed", 0, "seed", {"first": SEED, "second": "Check it."}, score=0.4, examples=300)
    lineage, history, migrations, islands = [seed], [], [], [[seed], [seed], [seed]]
    for iteration in range(1, iterations + 1):
        stage = "warmup" if iteration <= iterations // 2 else "voting"
        for number, island in enumerate(islands):
            parent = draw.choice(island[:4])
            rule = " ".join(f"word{draw.randrange(300)}" for _ in range(12))
            instructions = parent.instructions | {"first": f"{parent.instructions['first']}\n{rule}."}
            score = min(0.9, parent.score + draw.gauss(0, 0.015))
            name, kept = f"{number}-{iteration}", score > parent.score - 0.005
            feedback = "<example>An input, an output.</example>\n" * 200
            birth = Birth(
                name, (parent.id,), number, stage, iteration, "edit", instructions, {}, rule, feedback, score, 300, kept
            )
            lineage.append(birth)
            island[:] = sorted(island + [birth] * kept, key=lambda birth: -birth.score)
            history.append(Step(stage, iteration, number, island[0].id, island[0].score, 900 * iteration))
            if draw.random() < 0.05:
                islands[(number + 1) % 3].insert(0, island[0])
                migrations.append(Migration(island[0].id, number, (number + 1) % 3, iteration))
    small = small_run()
    members = tuple(dict.fromkeys(island[seat].id for seat, island in enumerate(islands)))
    fields = {"members": members, "lineage": tuple(lineage), "history": tuple(history), "migrations": tuple(migrations)}
    return Run(**vars(small) | fields | {"cases": small.cases * 30, "scores": Scores(0.4, (0.6, 0.7, 0.5), 0.8, 300)})


def holdout(seed, member, vote, examples=100):
    """As `compare(...).to_dict()` gives it. Each program is right on so many of the first examples."""
    rows = [("seed", seed, 1, 51), ("best member", member, 1, 231), ("vote", vote, 3, 693)]
    return {
        "examples": examples,
        "rows": [
            {"name": name, "scores": [1.0] * right + [0.0] * (examples - right), "calls": calls, "tokens": tokens}
            for name, right, calls, tokens in rows
        ],
    }
