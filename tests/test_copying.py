import functools
import threading
import types

import dspy
import pytest

from dspy_cevolve.program.copying import all_predictors, copy_program, tool_names
from tests.support.voters import obedient_lm, saying

pytestmark = pytest.mark.quick


def reward(inputs, prediction):
    return 1.0


class Everything(dspy.Module):
    def __init__(self):
        super().__init__(callbacks=[dspy.utils.BaseCallback()])
        self.lock, self.index, self.table = threading.Lock(), ["row"] * 20_000, {n: [n] for n in range(20_000)}
        self.client, self.retriever = types.SimpleNamespace(calls=0), dspy.Module()
        self.first = self.alias = saying("A")
        self.nested = [[saying("B"), self.lock], {"key": (saying("C"),)}]
        self.crowd = [*["text"] * 200, saying("D"), *["text"] * 200]
        self.frozen = dspy.ChainOfThought("question -> answer")
        self.frozen._compiled = True
        self.frozen.parent = self
        self.best = dspy.BestOfN(saying("E"), 2, reward, 1.0)
        self.refine = dspy.Refine(saying("F"), 2, reward, 1.0)
        self.agent = dspy.ReAct("question -> answer", tools=[self.ask])
        self.method, self.partial = self.ask, functools.partial(self.ask, question="?")
        self.closure = lambda: self.ask("?")
        self.helper = types.SimpleNamespace(predictor=self.first, lock=self.lock)

    def ask(self, question: str):
        return self.first(question=question).answer


def test_every_predictor_is_new_and_the_rest_is_shared():
    program = Everything()
    program.first.lm, program.first.demos, program._compiled = obedient_lm(), [dspy.Example(question="?")], True
    clone = copy_program(program)
    ours, theirs = all_predictors(program), all_predictors(clone)
    assert len(ours) == 8 and list(ours) == list(theirs)
    for name, predictor in theirs.items():
        assert predictor is not ours[name] and predictor.demos is not ours[name].demos
        assert predictor.demos == ours[name].demos and predictor.config is not ours[name].config
    for name in ("lock", "index", "table", "client", "retriever"):
        assert getattr(clone, name) is getattr(program, name)
    assert clone.first.lm is program.first.lm and clone.nested[0][1] is clone.helper.lock is program.lock
    assert clone.alias is clone.helper.predictor is clone.first and clone.frozen.parent is clone
    assert clone.callbacks == program.callbacks and clone.callbacks is not program.callbacks
    assert (clone._compiled, clone.frozen._compiled, program._compiled) == (False, True, True)


def test_methods_partials_closures_and_tools_follow_the_copy():
    program = Everything()
    clone = copy_program(program)
    clone.first.signature = clone.first.signature.with_instructions("Say Z.")
    with dspy.context(lm=obedient_lm()):
        for it, answer in ((clone, "Z"), (program, "A")):
            assert {it.method("?"), it.partial(), it.closure(), it.agent.tools["ask"](question="?")} == {answer}


def test_a_huge_index_is_not_read():
    class Index(list):
        def __iter__(self):
            for row in super().__iter__():
                read.append(row)
                yield row

    read, program = [], saying("A")
    program.index = Index({"id": n} for n in range(50_000))
    assert copy_program(program).index is program.index and len(read) < 100


def test_tool_names():
    assert tool_names(Everything()) == ["ask"]
    assert tool_names(saying("A")) == []
