import json
import os
import random
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import dspy
import pytest

import dspy_cevolve
from benchmarks.server import Server, error, messages_of, text_of
from dspy_cevolve import Consensus, load_run
from tests.cli import shop
from tests.report import pupil
from tests.report.reading import parse
from tests.support.scripted import scripted_lm

RUN = Path("tickets-run")


@pytest.fixture
def optimize(cevolve, server, tmp_path):
    shop.write_labelled(tmp_path / "tickets.csv", 40)

    def run(*options, command="optimize"):
        return cevolve(command, "tickets.csv", *shop.SIGNATURE, "--model", "task", "--endpoint", server.url, *options)

    return run


def asked_about(body):
    return re.findall(r"case (\d+)", messages_of(body)[-1][1])


def search_calls():
    run = load_run(RUN)
    return int(run.spend.calls - run.test_spend.calls)


def test_a_file_becomes_an_ensemble_a_report_and_a_labelled_file(cevolve, optimize, server, monkeypatch):
    done = optimize("--calls", 260, "--holdout", 10, "--price", "task=1,2", "--json")
    result, stats = done.json, server.stats()
    assert done.code == 0
    assert "Labels of label: billing (16), shipping (16), account (8)\nMetric: accuracy on label" in done.err
    assert result["spend"]["calls"] == stats.requests <= 260
    assert result["spend"]["dollars"] == pytest.approx((stats.input_tokens + 2 * stats.output_tokens) / 1e6)

    # The seed always answers "account", which is right for a fifth of the rows.
    seed, best, vote = result["holdout"]["rows"]
    assert (seed["score"], seed["calls"], best["calls"], vote["calls"]) == (0.2, 1, 1, pytest.approx(2, abs=1))
    assert (result["verdict"]["deploy"], result["verdict"]["gain"]) == ("evolved", pytest.approx(vote["difference"]))
    assert vote["score"] >= 0.8
    assert vote["difference_interval"][0] > 0

    # The held-out rows came last, one request for the seed and for each member, and the search never saw them.
    searched = search_calls()
    held_out = {case for body in server.log[searched:] for case in asked_about(body)}
    assert (len(held_out), stats.requests - searched) == (10, 10 * (1 + result["members"]))
    assert not held_out & {case for body in server.log[:searched] for case in re.findall(r"case (\d+)", text_of(body))}

    (RUN / "report.html").unlink()
    assert "On 10 held-out rows" in cevolve("report", RUN).out
    assert "20.0% on 10 held-out examples" in (RUN / "report.html").read_text(encoding="utf-8")

    page = parse((RUN / "report.html").read_text(encoding="utf-8"))
    assert page.get("spend").rows[-1][:2] == ["Total", str(stats.requests)]
    configured, names = {}, {}
    monkeypatch.setattr(dspy, "configure", configured.update)
    (saved,) = (panel for panel in page.having("class", "code") if "hidden" not in panel.attributes)
    command, code = (pre.raw for pre in saved.all("pre"))
    assert command.startswith(f"cevolve predict {RUN} NEW.csv")
    exec(code, names)
    with dspy.context(**configured):
        labels = [names["ensemble"](**inputs).label for inputs in result["holdout"]["inputs"]]
    assert labels == [prediction["label"] for prediction in vote["predictions"]]

    Path("new.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in shop.rows(5, 100)))
    assert cevolve("predict", RUN, "new.jsonl").code == 0
    labels = [json.loads(line)["label"] for line in Path("new-labelled.jsonl").read_text().splitlines()]
    right = sum(label == expected for label, (_, expected) in zip(labels, shop.rows(5, 100), strict=True))
    assert right == 5 * vote["score"]
    assert len(Consensus.from_file(RUN / "ensemble.json", dspy.Predict("text -> label")).members) == result["members"]


@pytest.mark.usefixtures("without_report")
class TestWithoutTheReportExtra:
    def test_the_cap_covers_everything_and_nothing_is_paid_twice(self, optimize, server):
        shop.write_labelled(Path("tickets.csv"), 120)
        first = optimize("--calls", 60, "--holdout", 100)
        paid = server.requests
        assert paid == 60
        assert re.search(r"The budget covered (\d+|too few) of the 100 held-out rows", first.out)
        assert "No report: it needs the 'report' extra" in first.out
        assert first.err.index("No report") < first.err.index("C-Evolve")
        assert (RUN / "ensemble.json").exists()
        verdict = str(load_run(RUN).verdict)
        assert verdict in first.out and verdict not in first.err and "children tried" in first.err

        assert optimize("--calls", 60, "--holdout", 100).out == first.out
        assert server.requests == paid

        assert optimize("--calls", 64, "--holdout", 100).code == 0
        assert server.requests == 64

        raised = optimize("--calls", 110, "--holdout", 100, "--json").json
        assert paid < raised["spend"]["calls"] == server.requests <= 110

    @pytest.mark.parametrize(("cap", "amount"), [("tokens", 16_000), ("dollars", 0.016), ("rollouts", 50)])
    def test_other_caps_cover_the_held_out_rows_too(self, optimize, server, cap, amount):
        shop.write_labelled(Path("tickets.csv"), 220)
        options = ("--holdout", 200, "--price", "task=1,1", "--reply-tokens", 50, "--json")
        result = optimize(f"--{cap}", amount, *options).json
        assert 0 < load_run(RUN).test_spend.calls < 4 * 200
        assert result["spend"]["tokens"] == server.stats().tokens
        assert amount * 0.75 < result["spend"][cap] <= amount

    def test_raising_one_cap_does_not_pass_another(self, optimize, server):
        shop.write_labelled(Path("tickets.csv"), 115)
        for rollouts in (50, 500):
            assert optimize("--holdout", 100, "--calls", 100, "--rollouts", rollouts).code == 0
        assert 90 < server.requests <= 100

    def test_the_least_budget_that_a_refusal_names_is_enough(self, optimize, server):
        refused = optimize("--calls", 5)
        assert (refused.code, server.requests) == (2, 0)
        least = int(re.search(r"would do is --calls (\d+)", refused.err)[1])
        assert optimize("--calls", least - 1).code == 2
        assert optimize("--calls", least).code == 0

    def test_ctrl_c_saves_the_best_so_far_and_the_command_resumes(self, optimize, server):
        server.fault = lambda n, body: os.kill(os.getpid(), signal.SIGINT) if n == 20 else None
        stopped = optimize("--calls", 100, "--threads", 1)
        assert stopped.code == 130 and "C-Evolve: interrupted" in stopped.err
        assert f"The best ensemble so far is in {RUN / 'ensemble.json'}. The same command resumes" in stopped.err
        assert Consensus.from_file(RUN / "ensemble.json", dspy.Predict("text -> label")).members
        assert optimize("--calls", 100, "--json").json["spend"]["calls"] == server.requests <= 100

    def test_a_refused_key_exits_with_3_and_is_not_stored(self, optimize, server, monkeypatch):
        monkeypatch.setenv("SHOP_KEY", "very-secret-key")
        server.fault = lambda n, body: error(401, "invalid_api_key", "Bad key very-secret-key")
        refused = optimize("--calls", 40, "--api-key-env", "SHOP_KEY")
        assert refused.code == 3
        assert "very-secret-key" not in refused.err
        assert "Traceback" not in refused.err
        server.fault = None
        assert optimize("--calls", 60, "--api-key-env", "SHOP_KEY").code == 0
        assert not [path for path in RUN.rglob("*") if path.is_file() and b"very-secret" in path.read_bytes()]

    def test_own_program_and_metric(self, cevolve, optimize, server, monkeypatch):
        monkeypatch.setattr(sys, "path", list(sys.path))
        Path("shop_code.py").write_text(
            "import dspy\n"
            "print('imported')\n"
            "class Router(dspy.Module):\n"
            "    def __init__(self): self.route = dspy.Predict('message -> label')\n"
            "    def forward(self, text): return self.route(message=text)\n"
            "def points(gold, pred): return 25\n"
        )
        own = ("--calls", 70, "--program", "shop_code:Router", "--metric", "shop_code.py:points")
        assert "--score-range WORST BEST" in optimize(*own).err
        result = optimize(*own, "--score-range", 0, 100, "--json").json
        assert [row["score"] for row in result["holdout"]["rows"]] == [0.25] * 3
        assert "--program shop_code:Router" in cevolve("predict", RUN, "tickets.csv").err
        assert cevolve("predict", RUN, "tickets.csv", "--limit", 2, "--program", "shop_code:Router").code == 0

    def test_an_extra_that_the_metric_lacks_is_no_score_of_zero(self, optimize, monkeypatch):
        monkeypatch.setattr(sys, "path", list(sys.path))
        Path("needy_code.py").write_text(
            "from dspy_cevolve._util.extras import require\n"
            "def score(gold, pred): return bool(require('colorsys', 'programs'))\n"
        )
        options = ("--auto", "light", "--metric", "needy_code:score")
        monkeypatch.setitem(sys.modules, "colorsys", None)
        done = optimize(*options)
        assert (done.code, "'programs' extra" in done.err) == (2, True)

    def test_where_the_held_out_rows_favour_the_seed_it_is_what_is_saved_and_served(self, cevolve, optimize):
        options, labels = ("--calls", 260, "--holdout", 10), dict(shop.rows(40))
        assert optimize(*options, "--run-dir", "first").code == 0
        held_out = [inputs["text"] for inputs in load_run("first").holdout["inputs"]]

        def reply(body):  # on those rows only the seed, which names no topic, is right
            *context, (_, question) = messages_of(body)
            text = re.search(r"About my \w+, case \d+|$", question)[0]
            if "<instruction predictor=" in text_of(body) or text not in held_out:
                return shop.reply(body)
            is_seed = not any(topic in message for _, message in context for topic in shop.TOPICS)
            return f"<label>{labels[text] if is_seed else 'account'}</label>"

        Path("new.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in held_out))
        with Server(reply) as shifted:
            done = optimize(*options, "--endpoint", shifted.url)
            result = optimize(*options, "--endpoint", shifted.url, "--json").json
            assert cevolve("predict", RUN, "new.jsonl").code == 0
        assert "Keep the seed." in done.out and f"What the search found: {result['evolved']}" in done.out
        assert (result["verdict"]["deploy"], result["members"]) == ("seed", 1)
        served = [json.loads(line)["label"] for line in Path("new-labelled.jsonl").read_text().splitlines()]
        assert served == [labels[text] for text in held_out]
        shown = cevolve("prompts", RUN).out
        (RUN / "ensemble.json").unlink()
        assert cevolve("prompts", RUN).out == shown
        evolved = Consensus.from_file(result["evolved"], dspy.Predict("text -> label"))
        assert any(topic in str(evolved.prompts()) for topic in shop.TOPICS)

    def test_the_objective_reaches_the_verdict_which_names_a_class_that_is_never_found(self, optimize):
        rare = random.Random(0).sample(range(100), 10)
        rows = [f"About my login, case {n};{'billing' if n in rare else 'account'}" for n in range(100)]
        Path("tickets.csv").write_text("\n".join(["text;label", *rows]))
        done = optimize("--calls", 160, "--objective", "balanced-accuracy", "--aggregator", "majority")
        assert "balanced_accuracy of 50.0% on 20 held-out examples." in done.out
        assert 'Always answering "account" scores 50.0%' in done.out and 'Never found: "billing" (0 of 2)' in done.out

    def test_rows_with_one_input_are_on_one_side_of_the_split(self, optimize, server):
        Path("tickets.csv").write_text("text;label\n" + "".join(f"{a};{b}\n" for a, b in shop.rows(10) * 4))
        assert optimize("--calls", 90, "--islands", 1, "--json").json["holdout"]["examples"] == 8
        searched = search_calls()
        before, after = (
            {c for b in part for c in asked_about(b)} for part in (server.log[:searched], server.log[searched:])
        )
        assert len(after) == 2
        assert not before & after

    def test_context_and_thinking_reach_local_models_and_are_saved(self, cevolve, monkeypatch):
        made = []

        def local_lm(source, **options):
            made.append((source, options.get("context"), options.get("thinking")))
            return scripted_lm(lambda system, messages: "billing", model=f"local/{source}")

        monkeypatch.setattr("dspy_cevolve.local.LocalLM", local_lm)
        shop.write_labelled(Path("tickets.csv"), 10)
        models = ("--model", "local:small", "--evolver", "local:large", "--context", 9000, "--thinking")
        assert cevolve("optimize", "tickets.csv", *shop.SIGNATURE, *models, "--calls", 20).code == 0
        assert cevolve("predict", RUN, "tickets.csv", "--no-thinking").code == 0
        assert made == [("small", 9000, True), ("large", 9000, True), ("small", 9000, False)]

    def test_the_demo_scores_the_bundled_task(self, cevolve, monkeypatch):
        lm = scripted_lm(lambda system, messages: "billing", model="local/scripted")
        monkeypatch.setattr("dspy_cevolve.local.LocalLM", lambda **options: lm)
        result = cevolve("demo", "--json").json
        assert result["spend"]["calls"] == len(lm.engine.requests) <= 1500
        assert result["holdout"]["examples"] == 200
        assert [row["name"] for row in result["holdout"]["rows"]] == ["seed", "best member", "vote"]
        assert result["holdout"]["rows"][0]["score"] == 0.25  # one label of four

    def test_the_demo_shows_its_children_and_ends_with_prompts_and_code_that_loads_them(self, cevolve, monkeypatch):
        lm = scripted_lm(pupil.reply, model="local/scripted")
        monkeypatch.setattr("dspy_cevolve.local.LocalLM", lambda **options: lm)
        monkeypatch.setattr("dspy_cevolve.local.PlainAdapter", dspy.XMLAdapter)
        done = cevolve("demo", "--calls", 700, "--seed", 1)
        assert load_run("demo-run").settings["seed"] == 1
        children = [birth for birth in load_run("demo-run").lineage if birth.parents]
        assert len(re.findall(r"Child \d+ (?:kept|dropped)", done.err)) == len(children) > 0
        assert re.search(r"Child \d+ kept .*Mind kind", done.err) and f"of {len(children)} tried" in done.err

        text, _, code = done.out.partition("To load them in Python:")
        configured, names = {}, {}
        monkeypatch.setattr(dspy, "configure", configured.update)
        exec(code, names)
        assert text.strip().endswith(str(names["ensemble"].prompts()))
        with dspy.context(**configured):
            assert names["ensemble"](text="Where is my parcel?").ballot.confidence > 0


def test_estimate_makes_a_few_calls_and_stores_nothing(optimize, server):
    result = optimize("--calls", 400, "--price", "task=1,1", "--json", command="estimate").json
    assert result["spent"]["calls"] == server.requests <= 8
    assert result["search"]["calls"] < result["total"]["calls"] <= 400
    assert result["total"]["dollars"] == pytest.approx(result["total"]["tokens"] / 1e6, rel=0.01)
    assert not RUN.exists()


@pytest.mark.parametrize(("words", "address"), [((), None), (("ray://head:10001",), "ray://head:10001")])
def test_ray_reaches_the_optimizer(optimize, monkeypatch, words, address):
    def executor(address):
        def start(*arguments):
            raise dspy_cevolve.ConfigError(f"started on {address}")

        return SimpleNamespace(start=start)

    monkeypatch.setitem(vars(dspy_cevolve), "RayExecutor", executor)
    assert f"started on {address}" in optimize("--ray", *words).err


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (("--dollars", 1), "--price openai/task=IN,OUT"),
        (("--price", "task=1"), "MODEL=IN,OUT"),
        (("--signature", "text -> ballot", "--column", "ballot=label"), "'ballot' is reserved"),
        (("--holdout", 39), "Lower --holdout"),
        (("--aggregator", "most"), "majority"),
        (("--program", "nowhere:Thing"), "No module named 'nowhere'"),
        (("--program", "json:dumps"), "called with no arguments"),
        (("--metric", "json"), "MODULE:NAME"),
        (("--api-key-env", "NO_SUCH_VARIABLE"), "is not set"),
        (("--endpoint", "localhost:11434"), "a URL such as"),
        (("--endpoint", "http://me:secret@127.0.0.1/v1"), "takes no password"),
        (("--max-instruction-chars", 5), "from 5,"),
        (("--context", 8192), "are for local models"),
        (("--model", "local"), "--endpoint needs --model"),
        (("--run-dir", "tickets.csv"), "--run-dir that is a writable folder"),
    ],
)
def test_a_mistake_is_named_before_any_call(optimize, server, monkeypatch, options, advice):
    monkeypatch.setattr(sys, "path", list(sys.path))
    done = optimize(*options)
    assert (done.code, server.requests) == (2, 0)
    assert advice in done.err
