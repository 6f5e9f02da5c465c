"""`compile` with members on a cheap and a dear model."""

from dataclasses import replace

import dspy
import pytest

from dspy_cevolve import Budget, BudgetError, CEvolve, ConfigError, Consensus, Racing, StoreError, load_run
from dspy_cevolve.evaluation.ray.payload import _recipe
from dspy_cevolve.program.template import ProgramTemplate
from dspy_cevolve.search.individual import Individual
from tests.support.two_models import PRICES, TRUTHS, cheap, dear, is_right, model, on, program, questions, serve


def compiled(lms, student=None, *, text="Question {n}", calls=900, dollars=None, prices=PRICES, test=0, **options):
    """The last of the models is the configured one."""
    options = {"task_lms": lms, "strategy": Racing(max_demos=0), "evolver_lm": model("evolver", None), **options}
    optimizer = CEvolve(
        is_right, budget=Budget(calls=calls, dollars=dollars, prices=prices), num_threads=1, progress=False, **options
    )
    sets = {
        "trainset": questions(0, 40, text),
        "valset": questions(40, 100, text),
        "testset": questions(200, test, text) or None,
    }
    with dspy.context(lm=lms[-1]):
        return optimizer.compile(program() if student is None else student, **sets)


def pair():
    return [model("mini", cheap), model("large", dear)]


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    folder, lms = tmp_path_factory.mktemp("run"), pair()
    ensemble = compiled(lms, max_answer_cost=0.5, log_dir=folder, test=30)
    return ensemble, lms, folder, [len(lm.engine.requests) for lm in lms]


def test_the_result_scores_as_the_dear_model_within_half_of_its_cost(half):
    ensemble, _, _, _ = half
    score, shares = serve(ensemble, questions(500, 100))
    cost = sum(
        share * PRICES[one.lm.model.partition("/")[2]][0] for share, one in zip(shares, ensemble.members, strict=True)
    )
    assert score > 0.93 and cost / PRICES["large"][0] < 0.55


def test_prompts_evolve_for_their_own_models_and_mostly_for_the_cheap_one(half):
    ensemble, _, _, (mini_calls, large_calls) = half
    births = {birth.id: birth for birth in ensemble.run.lineage}
    children = [birth for birth in births.values() if birth.parents]
    assert all(child.model == births[child.parents[0]].model for child in children)
    models = [child.model for child in children]
    assert models.count("scripted/mini") > 2 * models.count("") > 0
    assert mini_calls > large_calls


def test_the_verdict_is_in_dollars_and_never_falls_back_on_a_seed_that_costs_too_much(half):
    verdict = half[0].run.verdict
    assert verdict.basis == "test" and verdict.deploy == "evolved" and verdict.gain <= 0
    assert "to keep to the cost limit" in verdict.headline
    assert f"1,000 answers cost ${1000 * verdict.evolved.dollars:.2f}, 0." in str(verdict)


def test_without_test_examples_the_verdict_charges_the_members_in_the_order_of_asking():
    start = Consensus([on(model("large", dear)), on(model("mini", cheap))], "weighted")
    run = compiled(pair(), start, max_answer_cost=0.5, calls=500).run
    assert run.verdict.deployed.dollars == pytest.approx(run.scores.vote_dollars, rel=0.35)


def test_the_saved_file_and_the_run_give_each_member_its_model_or_name_the_missing_one(half, tmp_path):
    ensemble, lms, folder, _ = half
    ensemble.save(path := tmp_path / "saved.json")
    names = [member.lm.model for member in ensemble.members]
    for load in (
        lambda lms: Consensus.from_file(path, program(), lms=lms),
        lambda lms: load_run(folder).ensemble(program(), lms=lms),
    ):
        loaded = load(lms)
        assert [member.lm.model for member in loaded.members] == names and loaded.stop_at == ensemble.stop_at
        with dspy.context(lm=lms[0]), pytest.raises(StoreError, match="scripted/large"):
            load(lms[:1])


def test_a_run_resumes_for_free_and_only_on_the_same_models(half):
    ensemble, _, folder, _ = half
    with pytest.raises(StoreError, match="task_lms"):
        compiled([model("small", cheap), pair()[1]], max_answer_cost=0.5, log_dir=folder, test=30)
    again = compiled(lms := pair(), max_answer_cost=0.5, log_dir=folder, test=30)
    assert again.run.members == ensemble.run.members and not any(lm.engine.requests for lm in lms)


@pytest.mark.parametrize("members", [("large", "mini"), ("mini", "large"), ("mini",)])
def test_an_ensemble_is_compiled_again_under_a_share_of_the_configured_models_cost(members):
    lms = dict(zip(("mini", "large"), pair(), strict=True))
    start = Consensus([on(lms[name]) for name in members], "weighted")
    task_lms = () if len(members) > 1 else list(lms.values())
    ensemble = compiled([lms["large"]], start, task_lms=task_lms, max_answer_cost=0.5, calls=400, test=15)
    assert {member.lm.model for member in ensemble.members} == {"scripted/mini", "scripted/large"}
    assert ensemble.run.scores.vote_dollars < 0.55 * ensemble.run.scores.seed_dollars


def test_without_a_limit_models_that_err_apart_vote():
    def erring(number, rng):
        return TRUTHS[number] if rng.random() < 0.75 else rng.choice(sorted(set(TRUTHS) - {TRUTHS[number]})), 0.7

    lms = [model(name, erring, probabilities=False) for name in PRICES]
    ensemble = compiled(lms, calls=1200)
    assert len({member.lm.model for member in ensemble.members}) == 3
    assert serve(ensemble, questions(500, 150))[0] > 0.8


@pytest.mark.parametrize("has_other_output", [False, True])
def test_a_sure_classifier_answers_with_no_call_where_the_label_is_the_only_output(has_other_output):
    class Explained(dspy.Module):
        def __init__(self):
            self.predict = program()

        def forward(self, question):
            return dspy.Prediction(answer=self.predict(question=question).answer, reason="It looks so.")

    text, student = "Question {n} {hint}", Explained() if has_other_output else None
    ensemble = compiled(pair(), student, text=text, max_answer_cost=0.5, calls=400, strategy=Racing(max_demos=1))
    score, shares = serve(ensemble, questions(500, 60, text))
    assert score > 0.88
    assert max(shares) == 1 if has_other_output else max(shares) < 0.7


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prices": {"large": (1, 1)}}, BudgetError, r"price of scripted/mini.*Budget\(prices="),
        ({"prices": {"mini": (1, 1)}}, BudgetError, "price of scripted/large"),
        ({"max_answer_cost": 0.01}, ConfigError, "scripted/mini, costs 0.05 times"),
        ({"max_answer_cost": 0.5, "task_lms": ()}, ConfigError, "add a cheaper model with task_lms"),
        ({"max_answer_cost": 0.5, "prices": {"mini": (1, 1), "large": (0, 0)}}, ConfigError, "is free"),
        ({"strategy": "paper"}, ConfigError, "runs on one model"),
        ({"task_lms": ["openai/gpt-4o"]}, ConfigError, "list of dspy.LM"),
        ({"task_lms": 2 * pair()}, ConfigError, "twice"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(options, error, message):
    lms = pair()
    with pytest.raises(error, match=message):
        compiled(lms, **options)
    assert not any(lm.engine.requests for lm in lms)


def test_workers_that_build_the_program_from_a_factory_get_the_models():
    template = ProgramTemplate(program())
    template.lms = {"openai/mini": dspy.LM("openai/mini")}
    built = _recipe(template, program, {}).build({})
    assert built.build(replace(built.seed, model="openai/mini")).lm.model == "openai/mini"


def test_an_estimate_counts_a_model_that_is_dearer_than_the_seeds():
    mini, large = pair()
    with dspy.context(lm=mini):
        alone, both = (
            CEvolve(is_right, task_lms=lms, budget=Budget(calls=400, prices=PRICES)).estimate(
                program(), trainset=questions(0, 90)
            )
            for lms in ([], [mini, large])
        )
    assert both.dollars > 5 * alone.dollars


def test_under_a_dollar_cap_the_search_finishes_within_it():
    lms = [model("mini", cheap, max_tokens=50), model("large", dear, max_tokens=50)]
    options = {"evolver_lm": model("small", None, max_tokens=500), "max_answer_cost": 0.5}
    run = compiled(lms, calls=None, dollars=0.4, **options).run
    assert run.stop_reason != "budget" and run.spend.dollars <= 0.4 and len(run.lineage) > 2
    assert run.scores.vote_dollars <= 0.55 * run.scores.seed_dollars


def test_a_model_gives_an_individual_another_id_and_the_seeds_model_keeps_the_stored_one():
    assert Individual(("Answer.",)).id == "8e5f5c3f7379" != Individual(("Answer.",), model="openai/mini").id


def test_an_earlier_ensemble_that_is_better_is_not_served_over_a_lower_limit(half):
    earlier, lms, _, _ = half
    ensemble = compiled(lms, earlier, max_answer_cost=0.12, calls=400, test=30)
    assert ensemble.calibration.cost(ensemble.stop_at).dollars < 0.2 * ensemble.run.scores.seed_dollars


def test_added_rows_leave_a_cascade_on_one_model_a_cascade():
    text = "Question {n} {hint}"
    ensemble = compiled(pair(), text=text, max_answer_cost=0.06, calls=300, strategy=Racing(max_demos=1), num_islands=2)
    before = ensemble.calibration
    ensemble.calibrate(questions(300, 5, text), is_right, add=True, num_threads=1)
    assert (len(set(before.models)), before.fewest_asked) == (1, 0)
    assert (ensemble.calibration.order, ensemble.calibration.fewest_asked) == (before.order, 0)
