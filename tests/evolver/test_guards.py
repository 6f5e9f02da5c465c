"""What the evolver may change."""

import dspy
import pytest

from dspy_cevolve import ConfigError, Paper, Racing, StoreError
from dspy_cevolve.evolver.guards import placeholders
from tests.evolver.asking import ask, rewrite
from tests.support.topics import TOPICS, Bench, examples, failed_topics, instructions

pytestmark = pytest.mark.quick
PROMISE = "Never promise a refund."


def program(instruction):
    return dspy.Predict(dspy.Signature("question -> answer", instruction))


@pytest.mark.parametrize(
    "placeholder",
    [
        *("{{policy}}", "{{ user.name | upper }}", "{{{html}}}", "{% if vip %}", "{policy}", "{0}", "{rate:.2f}"),
        *("${policy}", "$policy", "#{policy}", "%(policy)s", "%s", "<%= policy %>", "[[policy]]", "<<policy>>"),
        *("<POLICY>", "[POLICY_TEXT]", "%POLICY%", "__POLICY__", "{規則}"),
    ],
)
def test_placeholders_are_found_in_every_usual_syntax(placeholder):
    assert placeholders(f"Follow {placeholder}, always.") == [placeholder]


def test_json_money_and_mathematics_are_not_placeholders():
    assert (
        placeholders(r'Give {"a": {"b": 1}} or {}; it costs $5, 20%sic; put $x$ in \boxed{answer} as <b>[A]</b>') == []
    )


def test_a_rewrite_that_loses_a_placeholder_is_refused_and_asked_for_again():
    def forgetful(system, messages):
        return rewrite("Know bees. {{policy}}" if 'word for word: "{{policy}}"' in messages[-1] else "Know bees.")

    bench = Bench(evolver=forgetful)
    assert ask(bench, program("Follow {{policy}}."), examples(4)).child.instructions == ("Know bees. {{policy}}",)
    assert len(bench.requests) == 2
    assert "word for word:\n- {{policy}}\n" in bench.requests[0]


@pytest.mark.parametrize(
    ("seed", "child", "is_kept"),
    [
        ("Follow {policy}.", "Obey {{policy}}.", False),
        ("Greet %s of %s.", "Greet %s.", False),
        ("Greet $user.", "Greet $username.", False),
        ("Greet {name}. Thank {name}.", "Greet and thank {name}.", True),
    ],
)
def test_a_placeholder_must_still_be_filled_in_the_same_way(seed, child, is_kept):
    draft = ask(Bench(evolver=lambda system, messages: rewrite(child)), program(seed), examples(1))
    assert (draft.child is not None, "word for word" in draft.problem) == (is_kept, not is_kept)


@pytest.mark.parametrize("strategy", [Racing(max_demos=0), Paper(3, 1)])
def test_a_protected_sentence_is_in_every_child_word_for_word(strategy):
    def paraphrase(system, messages):
        promise = PROMISE if "could not be used" in messages[-1] else "Never promise refunds."
        return rewrite(f"Know ants. Know {(failed_topics(messages[-1]) or ['bees'])[0]}. {promise}")

    run = Bench(evolver=paraphrase).compile(program(f"Know ants. {PROMISE}"), strategy=strategy, protected=PROMISE).run
    assert len(run.lineage) > 1
    assert all(PROMISE in birth.instructions["self"] for birth in run.lineage)


def test_a_small_models_rewrite_gets_the_protected_lines_back():
    bench = Bench(evolver=lambda system, messages: "Know all.")
    bench.evolver.prefers_rewrites = True
    draft = ask(bench, program(f"Answer.\nFollow {{policy}}.\n{PROMISE}"), examples(1), protected=[PROMISE])
    assert draft.child.instructions == (f"Know all.\n{PROMISE}\nFollow {{policy}}.",)


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"protected": [PROMISE]}, "in no instruction"), ({"protected": [" "]}, "protected"), ({"guidance": 3}, "text")],
)
def test_wrong_steering_is_refused_before_any_call(options, advice):
    bench = Bench()
    with pytest.raises(ConfigError, match=advice):
        bench.compile(**options)
    assert bench.calls == 0


@pytest.mark.parametrize("options", [{"protected": ["Know ants."]}, {"guidance": "Be terse."}])
def test_a_stored_run_does_not_resume_with_other_steering(options, tmp_path):
    Bench().compile(strategy=Paper(1, 0), log_dir=tmp_path, **options)
    with pytest.raises(StoreError, match=next(iter(options))):
        Bench().compile(strategy=Paper(1, 0), log_dir=tmp_path)


@pytest.mark.parametrize(
    ("inputs", "is_refused"),
    [
        (["注文した商品がまだ届きません", "パスワードを忘れてしまいました"], True),
        (["我订购的商品到现在还没有送到", "我忘记了密码"], True),
        (["สินค้าที่สั่งยังมาไม่ถึง", "ลืมรหัสผ่าน"], True),
        (["返金", "配送"], False),
    ],
)
def test_pasted_inputs_are_refused_in_scripts_without_spaces(inputs, is_refused):
    data = [dspy.Example(question=text, answer="a").with_inputs("question") for text in inputs]
    bench = Bench(lambda system, messages: "<answer>b</answer>", lambda s, m: rewrite(f"「{inputs[0]}」はa。"))
    draft = ask(bench, program("分類してください。"), data)
    assert (draft.child is None, "copies inputs" in draft.problem) == (is_refused, is_refused)


RULES = "\n".join(
    f"Know {topic}, and think of where they live and of what they eat before you answer." for topic in TOPICS
)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (f"{RULES}\n\nFor example:\n- 'a question about BEES, number 0'\n  is bees-0.\n\nGo.", f"{RULES}\n\nGo."),
        (f"{RULES}\nFor example:\n- A question about bees number 0\n- Wasps", f"{RULES}\nFor example:\n- Wasps"),
        ("Know bees.\nA question about bees number 0 is bees-0.", None),
    ],
)
def test_quoted_inputs_are_taken_out_of_an_instruction_that_stands_without_them(written, kept):
    draft = ask(Bench(evolver=lambda system, messages: rewrite(written)), program("Know ants."), examples(4))
    assert (draft.child and draft.child.instructions[0]) == kept


def test_children_that_contradict_each_other_are_never_served_in_one_prompt():
    styles = ("Cite in parentheses.", "Cite in square brackets.")

    def cite(system, messages):
        topic = (failed_topics(messages[-1]) or ["ants"])[0]
        style = styles[topic == "bees"]
        return rewrite(f"Answer the question. Know ants. Know {topic}. {style}")

    bench = Bench(evolver=cite)
    ensemble = bench.compile(strategy=Racing(max_demos=0))
    sent = {system for system, _ in bench.task.engine.requests}
    assert all(any(style in system for system in sent) for style in styles)
    assert not any(
        all(style in text for style in styles) for one in ensemble.members for text in instructions(one).values()
    )
