import asyncio

import dspy
import pytest

from dspy_cevolve import Consensus, ProgramError
from dspy_cevolve.program.invoke import call_program
from tests.support.voters import obedient_lm, saying

pytestmark = pytest.mark.quick


class OnlyAsync(dspy.Module):
    async def aforward(self, question):
        return await saying("A").acall(question=question)


def test_an_async_program_runs_in_the_callers_context_inside_a_loop_or_not():
    async def inside():
        return call_program(OnlyAsync(), {"question": "?"})

    with dspy.context(lm=obedient_lm()):
        assert call_program(OnlyAsync(), {"question": "?"}).answer == asyncio.run(inside()).answer == "A"


def test_an_overridden_forward_is_not_skipped_by_an_async_call():
    class Shouts(dspy.Predict):
        def forward(self, **inputs):
            return dspy.Prediction(answer=super().forward(**inputs).answer + "!")

    with dspy.context(lm=obedient_lm()):
        assert asyncio.run(Consensus([Shouts(saying("A").signature)]).acall(question="?")).answer == "A!"


def test_a_dict_is_wrapped_and_a_string_is_refused():
    assert call_program(lambda: {"answer": 1}, {}) == dspy.Prediction(answer=1)
    with pytest.raises(ProgramError, match=r"returned str.*dspy\.Prediction"):
        call_program(lambda: "text", {})
