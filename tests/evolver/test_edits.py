import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_cevolve.evolver.edits import apply_reply
from dspy_cevolve.evolver.problems import Unusable
from tests.support.topics import block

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
        ("````\nWrite:\n```\ncode\n```\n````", {"plan": "Write:\n```\ncode\n```"}),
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
        ("```\nOne.\n```\n```\nTwo.\n```", "exactly one"),
        ("```\nHalf a", "cut off"),
    ],
)
def test_an_unusable_reply_says_why(reply, reason):
    with pytest.raises(Unusable, match=reason):
        apply_reply(reply, PARENT, "plan")


PIECES = [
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
        assert not any(marker in text for marker in ("<<<<<<< SEARCH", ">>>>>>> REPLACE", "<think>", "</think>"))


words = st.lists(st.text("abcdefg.*+?()[]\\$", min_size=1, max_size=5), min_size=1, max_size=6).map(" ".join)


@given(words, words, words, words, st.sampled_from([" ", "\n", "  \t"]))
def test_a_block_replaces_its_text_and_nothing_else(before, old, new, after, space):
    reply = block(f"X {old} Y".replace(" ", space), f"Z {new}")
    edited = apply_reply(reply, {"a": f"{before} X {old} Y {after}", "b": before}, "b")
    assert edited == {"a": f"{before} Z {new} {after}", "b": before}
