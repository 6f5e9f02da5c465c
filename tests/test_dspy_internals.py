"""What we take from DSPy beyond its documentation is in one module, is checked first, and is put back."""

import ast
import json
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import dspy
import pytest
from dspy import lm15
from dspy._vendor.lm15.serde import response_to_dict
from dspy.clients import call_result, execution

import dspy_cevolve
from dspy_cevolve import Budget, BudgetError, StoreError
from dspy_cevolve._util import dspy_internals
from dspy_cevolve._util.patch import Patch
from dspy_cevolve.lm.replies import dump_reply, load_reply
from dspy_cevolve.spend import Spend
from tests.support import quiz

PACKAGE = Path(dspy_cevolve.__file__).parent
DOCUMENTED = {"dspy", "dspy.lm15", "dspy.utils", "dspy.teleprompt"}


def private_names():
    """Of the DSPy classes whose objects we handle."""
    predict, example = dspy.Predict("a -> b"), dspy.Example(a=1)
    objects = [predict, dspy.Module(), example, dspy.Prediction(), dspy.LM("openai/x"), dspy.XMLAdapter()]
    return {name for one in objects for name in dir(one) if name.startswith("_") and not name.startswith("__")}


def private_uses(source, names):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            yield from (one for one in modules if one.partition(".")[0] == "dspy" and one not in DOCUMENTED)
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            if (node.attr in names and owner != "self") or (owner, node.attr) == ("dspy", "clients"):
                yield node.attr
        elif isinstance(node, ast.Constant) and node.value in names:
            yield node.value


def test_no_other_module_uses_a_private_part_of_dspy():
    names = private_names()
    uses = {path: set(private_uses(path.read_text(encoding="utf-8"), names)) for path in PACKAGE.rglob("*.py")}
    assert {"dspy.clients", "_input_keys", "_compiled", "_store"} <= uses.pop(Path(dspy_internals.__file__))
    uses.pop(PACKAGE / "_util" / "dspy_hooks.py", None)
    assert {name: found for name, found in uses.items() if found} == {}


def bypassed(name):
    """A DSPy whose LMs hold the function itself, so that wrapping it has no effect."""

    def change(monkeypatch):
        function = getattr(execution, name)

        def call(lm, prompt, **options):
            return function(lm, execution.prepare(lm, prompt, options)).outputs

        async def acall(lm, prompt, **options):
            return (await function(lm, execution.prepare(lm, prompt, options))).outputs

        monkeypatch.setattr(dspy.BaseLM, *(("__call__", call) if name == "execute" else ("acall", acall)))

    return change


CHANGES = {
    "sync": bypassed("execute"),
    "async": bypassed("aexecute"),
    "no execute": lambda monkeypatch: monkeypatch.delattr(execution, "execute"),
    "cache read": lambda monkeypatch: monkeypatch.delattr(execution, "_cached"),
    "cache write": lambda monkeypatch: monkeypatch.setattr(execution, "_store", lambda lm, call, result, more: None),
    "replay": lambda monkeypatch: monkeypatch.delattr(call_result.CallResult, "native"),
}


@pytest.fixture
def untouched_dspy(monkeypatch):
    """As in a new process. Here a thread of an earlier test may still be winding down."""
    with dspy_internals.intercepting(), monkeypatch.context() as patches:
        for name in ("execute", "aexecute"):
            patches.setattr(execution, name, dspy_internals._patch.original[name])
        patches.setattr(dspy_internals, "_patch", Patch(*dspy_internals._patch._replacements))
        dspy_internals._test_dspy.cache_clear()
        yield patches


@pytest.mark.parametrize("change", CHANGES)
def test_a_dspy_that_has_changed_is_refused_before_any_call(change, untouched_dspy):
    CHANGES[change](untouched_dspy)
    before = execution.aexecute
    with quiz.serve() as server, pytest.raises(BudgetError, match=r"DSPy 3\S+ works in a way .* Upgrade dspy-cevolve"):
        quiz.run(server.lm())
    assert server.requests == 0
    assert execution.aexecute is before


def test_a_helper_that_dspy_has_moved_is_named_at_import():
    code = "import dspy.adapters.base as moved; del moved.user_message; from dspy_cevolve import CEvolve"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "user_message" in (last := done.stderr.splitlines()[-1]) and "Upgrade dspy-cevolve" in last


def test_dspy_is_put_back_when_the_last_run_ends(untouched_dspy):
    originals, wrapped = (execution.execute, execution.aexecute), []

    def metric(gold, prediction):
        if not wrapped:  # another run starts and ends during this one
            wrapped.append(None)
            inner = threading.Thread(target=lambda: quiz.run(other.lm(), Budget(calls=20)))
            inner.start()
            inner.join()
            wrapped.append(execution.execute is not originals[0])
        return gold.answer == prediction.answer

    with quiz.serve() as server, quiz.serve() as other:
        run = quiz.run(server.lm(), Budget(calls=20), metric=metric, num_threads=1).run
    assert wrapped == [None, True]
    assert run.spend.calls == server.requests and other.requests > 0
    assert (execution.execute, execution.aexecute) == originals


STATE = (lm15.ContinuationState("anthropic", "thinking_signature", {"signature": "s", "parts": [1]}),)
PARTS = (
    lm15.ThinkingPart("Hm.", continuation=STATE),
    lm15.TextPart(""),
    lm15.CitationPart(url="https://example.com"),
    lm15.ToolCallPart("1", "search", {"message": {"usage": [None]}}),
    lm15.ImagePart(media_type="image/png", data="aGk="),
)
LOGPROBS = (lm15.TokenLogprob("a", 0.0, bytes=(97,), top=(lm15.TopLogprob("", -1.5),)),)
PLAIN = lm15.Response(None, "m", lm15.Message.assistant("4"), "stop", lm15.Usage())
RESPONSES = [
    PLAIN,
    replace(PLAIN, id="1", message=lm15.Message("assistant", PARTS, STATE), usage=lm15.Usage(0, 3), logprobs=LOGPROBS),
    replace(PLAIN, message=lm15.Message("assistant", (lm15.DataPart(None),))),
    replace(PLAIN, message=lm15.Message("assistant", (lm15.RefusalPart("No."),)), finish_reason="content_filter"),
]


@pytest.mark.parametrize("response", RESPONSES)
def test_a_reply_reads_back_from_our_form_and_from_the_form_that_was_released(response):
    cost = Spend(calls=1, tokens=3, dollars=0.5)
    released = json.dumps({"response": response_to_dict(response), "cost": cost.row()})
    assert load_reply(dump_reply(response, cost)) == load_reply(released) == (response, cost)


def test_a_reply_of_a_later_version_is_refused():
    with pytest.raises(StoreError, match="newer"):
        load_reply(json.dumps({**json.loads(dump_reply(PLAIN, Spend())), "version": 3}))
