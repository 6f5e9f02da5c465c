import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_cevolve.evolver.edits import apply_reply
from dspy_cevolve.evolver.problems import Unusable
from tests.support.topics import block

pytestmark = pytest.mark.quick
PARENT = {"plan": "Think first.\nBe  brief.", "hops[1].solve": "Answer well.\nBe  brief."}


@pytest.mark.parametrize(
    ("reply", "changes"),
    [
        (block("Think first.", "Think hard."), {"plan": "Think hard.\nBe  brief."}),
        (block("well", "fully"), {"hops[1].solve": "Answer fully.\nBe  brief."}),
        (block("Think   first. Be brief.", "Go."), {"plan": "Go."}),
        (block("Be brief.", "Be kind.", "hops[1].solve"), {"hops[1].solve": "Answer well.\nBe kind."}),
        (block("Be brief.", "", "**Predictor: `hops[1].solve`**\n```text") + "```", {"hops[1].solve": "Answer well."}),
        (block("", "Check."), {"plan": "Think first.\nBe  brief.\nCheck."}),
        (block("first", r"\1 \g<0>"), {"plan": "Think \\1 \\g<0>.\nBe  brief."}),
        (block("first", "again") + block("again", "twice"), {"plan": "Think twice.\nBe  brief."}),
        (block("first", "last").replace("\n", "\r\n"), {"plan": "Think last.\nBe  brief."}),
        ("<think>" + block("first", "no") + "</think>" + block("first", "yes"), {"plan": "Think yes.\nBe  brief."}),
        ("```\nmusing\n```</think>```\nNew.\n```", {"plan": "New."}),
        ("Here it is:\n```text\nAll new.\n```\nEnjoy!", {"plan": "All new."}),
        ('```\n<instruction predictor="plan">\nAll new.\n</instruction>\n```', {"plan": "All new."}),
        ("Why not.\n<new_instruction>\nAll new.\n</new_instruction>\nThere.", {"plan": "All new."}),
        ("I use <new_instruction> tags.\n<new_instruction>All new.</new_instruction>", {"plan": "All new."}),
        ("<new_instruction>\n```\nAll new.\n```\n</new_instruction>", {"plan": "All new."}),
        ("<new_instruction>Go.</new_instruction> is in <new_instruction> and </new_instruction>", {"plan": "Go."}),
        ("<new_instruction>Use <thinking> tags. Go.</new_instruction>", {"plan": "Use <thinking> tags. Go."}),
        ("<think>Hm.</think>New instruction:\nUse <think>x</think>. Go.", {"plan": "Use <think>x</think>. Go."}),
        (block("first", "in <thinking></thinking>"), {"plan": "Think in <thinking></thinking>.\nBe  brief."}),
        ("<new_instruction>Use:\n```json\n[1]\n```</new_instruction>", {"plan": "Use:\n```json\n[1]\n```"}),
        ("<new_instruction>\nAll new.", {"plan": "All new."}),
        ("<new_instruction>Put it in <example> tags.</new_instruction>", {"plan": "Put it in <example> tags."}),
        ('<instruction predictor="hops[1].solve">\nSolve.\n</instruction>', {"hops[1].solve": "Solve."}),
        (f"<instruction>{PARENT['plan']}</instruction> is now <instruction>Go.</instruction>", {"plan": "Go."}),
        (
            "It is vague.\n\n### Improved Instruction\nOne.\n\nTwo.\n\n### Explanation\nClearer.",
            {"plan": "One.\n\nTwo."},
        ),
        ("## Revised instruction for `hops[1].solve`\nSolve.", {"hops[1].solve": "Solve."}),
        (
            block("", "Check.", "### Fix for `hops[1].solve`\nIt never checks, unlike plan.") + block("", "Twice."),
            {"hops[1].solve": "Answer well.\nBe  brief.\nCheck.\nTwice."},
        ),
        (block("", "Check.", "I would plan hops[1].solve better."), {"plan": "Think first.\nBe  brief.\nCheck."}),
    ],
)
def test_a_usable_reply(reply, changes):
    assert apply_reply(reply, PARENT, "plan") == {**PARENT, **changes}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (block("Be brief.", "Be kind."), r"plan and hops\[1\]\.solve"),
        (block("Answer well.", "x", "plan"), "not in the instruction of plan"),
        (block("first", "first"), "changes nothing"),
        (block("Think first. Be brief.", " "), "empty"),
        (block("first", "ok") + "<<<<<<< SEARCH\nwell\n=======\nba", "cut off"),
        ("<<<<<<< SEARCH first ======= last >>>>>>> REPLACE", "lines of their own"),
        (block("first", "a\n=======\nb"), "out of order"),
        ("```\nOne.\n```\n```\nTwo.\n```", "no new instruction"),
        ("```\nHalf a", "no new instruction"),
        ("A better instruction would name the topics.", "no new instruction"),
        ("<new_instruction>Go.\n<feedback>\nx\n</feedback></new_instruction>", "repeats the request"),
        ("<new_instruction>...</new_instruction>", "empty"),
    ],
)
def test_an_unusable_reply_says_why(reply, reason):
    with pytest.raises(Unusable, match=reason):
        apply_reply(reply, PARENT, "plan")


def test_a_heading_names_a_predictor_whose_name_begins_another():
    parent = {"respond": "Be brief.", "respond.predict": "Be brief.", "revise.predict": "Be brief."}
    edited = apply_reply(block("Be brief.", "Go.", "### Fix for `respond.predict`"), parent, "revise.predict")
    assert edited == {**parent, "respond.predict": "Go."}


@pytest.mark.parametrize("reply", ["<new_instruction>Half a", "New instruction:\nHalf a"])
def test_a_reply_that_ran_out_of_tokens_counts_only_if_its_instruction_was_closed(reply):
    with pytest.raises(Unusable, match="cut off"):
        apply_reply(reply, PARENT, "plan", cut_off=True)
    assert apply_reply("<new_instruction>Go.</new_instruction> As", PARENT, "plan", cut_off=True)["plan"] == "Go."


PIECES = [
    "<new_instruction>",
    "</new_instruction>",
    '<instruction predictor="plan">',
    "New instruction:",
    "```json",
    "<<<<<<< SEARCH",
    "=======",
    ">>>>>>> REPLACE",
    "```",
    "<think>",
    "</think>",
    "plan",
    "first",
    "Be brief.",
    "",
]


@settings(derandomize=True, max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8) | st.just(block("", "New.")), max_size=12))
def test_no_reply_crashes_the_parser_or_leaks_its_markup(lines):
    try:
        edited = apply_reply("\n".join(lines), PARENT, "plan")
    except Unusable:
        return
    assert list(edited) == list(PARENT)
    assert edited != PARENT
    for text in edited.values():
        assert text.strip()
        assert not any(marker in text for marker in ("<<<<<<< SEARCH", ">>>>>>> REPLACE"))
        assert "instruction>" not in text and "<instruction" not in text


@settings(derandomize=True)
@given(st.lists(st.sampled_from([piece for piece in PIECES if "think>" not in piece]), max_size=8))
def test_nothing_that_is_thought_before_the_edit_is_read(lines):
    reply = "\n".join(["<think>", *lines, "</think>", "<new_instruction>Go.</new_instruction>"])
    assert apply_reply(reply, PARENT, "plan") == {**PARENT, "plan": "Go."}


words = st.lists(st.text("abcdefg.*+?()[]\\$", min_size=1, max_size=5), min_size=1, max_size=6).map(" ".join)


@given(words, words, words, words, st.sampled_from([" ", "\n", "  \t"]))
def test_a_block_replaces_its_text_and_nothing_else(before, old, new, after, space):
    reply = block(f"X {old} Y".replace(" ", space), f"Z {new}")
    edited = apply_reply(reply, {"a": f"{before} X {old} Y {after}", "b": before}, "b")
    assert edited == {"a": f"{before} Z {new} {after}", "b": before}


REAL = json.loads((Path(__file__).parent / "real_replies.json").read_text(encoding="utf-8"))["replies"]


@pytest.mark.parametrize("case", REAL, ids=range(len(REAL)))
def test_a_real_models_reply(case):
    text = apply_reply(case["reply"], PARENT, "plan")[case.get("predictor", "plan")]
    assert text.startswith(case["starts"]) and text.endswith(case["ends"])
    assert text in case["reply"]
