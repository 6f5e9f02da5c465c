import dataclasses
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_cevolve import Consensus, Fieldwise, SetVote
from dspy_cevolve.aggregators import choose_rule
from tests.support.voters import Fixed, predictions

pytestmark = pytest.mark.quick


class Item(pydantic.BaseModel):
    description: str
    price: float


class Invoice(pydantic.BaseModel):
    vendor: str = pydantic.Field(alias="Vendor")
    number: int
    items: list[Item]


@dataclasses.dataclass(frozen=True)
class Span:
    start: int
    end: int

    def __post_init__(self):
        if self.start > self.end:
            raise ValueError("It ends before it starts.")


class Point(NamedTuple):
    x: int
    y: int


def invoice(vendor="Acme", number=7, items=(("Blue widget", 5), ("Shipping", 2))):
    return Invoice(Vendor=vendor, number=number, items=[Item(description=text, price=price) for text, price in items])


def merged(*answers):
    return Fieldwise()({}, predictions(*answers)).answer


def under_auto(*answers):
    rule, _ = choose_rule(["answer"], {}, predictions(*answers))
    return Consensus(map(Fixed, answers), rule)()


INVOICES = [invoice(vendor="Acne"), invoice(number=1), invoice(items=[("Blue widget", 50), ("Shipping", 2)])]


def test_three_invoices_that_are_each_wrong_in_another_field_give_the_right_one():
    assert under_auto(*INVOICES).answer == invoice()


def test_the_ballot_has_the_agreement_on_each_field():
    ballot = under_auto(*INVOICES).ballot
    assert ballot.fields == {
        "answer.vendor": 2 / 3,
        "answer.number": 2 / 3,
        "answer.items[0].description": 1,
        "answer.items[0].price": 2 / 3,
        "answer.items[1].description": 1,
        "answer.items[1].price": 1,
    }
    assert ballot.agreement == 2 / 3 and not any(vote.agrees for vote in ballot.votes)


def test_a_merged_answer_whose_every_field_has_a_majority_has_agreement_under_the_other_rules_too():
    sets = Consensus(map(Fixed, [["a", "b", "x"], ["a", "c"], ["b", "c"]]), "set")()
    assert (sets.answer, sets.ballot.agreement) == (["a", "b", "c"], 2 / 3)
    medians = Consensus([Fixed(9, a=1, b=1), Fixed(1, a=9, b=1), Fixed(1, a=1, b=9)], "median")()
    assert (medians.toDict(), medians.ballot.agreement) == ({"a": 1, "b": 1, "answer": 1}, 2 / 3)


def test_tags_vote_by_position():
    tags = [text.split() for text in ("PER O O LOC X", "PER X O LOC O", "PER O X LOC O")]
    assert under_auto(*tags).answer == ["PER", "O", "O", "LOC", "O"]


def test_tags_are_aligned_when_a_member_drops_one():
    tags = [text.split() for text in ("O PER O O LOC X", "PER O O LOC O", "O PER O X LOC O")]
    assert merged(*tags) == ["O", "PER", "O", "O", "LOC", "O"]


def test_tags_of_equal_length_keep_it_when_every_position_has_a_majority():
    tags = [text.split() for text in ("B-LOC O I-PER I-ORG", "B-LOC B-PER I-PER I-ORG", "B-LOC O B-PER I-ORG")]
    result = Consensus(map(Fixed, tags), "fieldwise")()
    assert result.answer == tags[0] and list(result.ballot.fields.values()) == [1, 2 / 3, 2 / 3, 1]


def organization(text):
    return {"text": text, "type": "ORGANIZATION"}


@pytest.mark.parametrize("item", [str, organization, lambda text: (text, "ORGANIZATION")])
@pytest.mark.parametrize(
    "lists, expected",
    [
        ((["Apple"], ["Sony"], ["Sony", "Apple"]), ["Apple", "Sony"]),
        ((["IBM", "Apple"], ["IBM", "Sony"], ["IBM"]), ["IBM"]),
        ((["Apple"], ["Sony"], []), []),
        ((["Bank of America"], ["Bank of England"], []), []),
        ((["Austria"], ["Australia"], ["Australia", "Austria"]), ["Australia", "Austria"]),
        ((["Sony Music Group"], ["The Sony Music Group"], []), ["Sony Music Group"]),
    ],
)
def test_different_things_of_one_type_are_not_merged(item, lists, expected):
    result = merged(*([item(text) for text in texts] for texts in lists))
    assert sorted(result, key=repr) == [item(text) for text in expected]


def test_fields_that_most_items_share_do_not_make_two_items_one():
    def rows(*names):
        return [{"name": name, "country": "United Kingdom", "sector": "Retail banking"} for name in names]

    assert merged(rows("HSBC", "TSB"), rows("HSBC", "Monzo"), rows("HSBC")) == rows("HSBC")


def test_a_lone_record_that_each_member_gets_wrong_in_another_field_is_kept():
    right = {"name": "Ana Lopez", "employer": "Acme Tools", "city": "Barcelona", "role": "Accountant"}
    assert merged(*([{**right, key: "none"}] for key in ("name", "city", "role"))) == [right]
    assert merged(*([Item(description="Blue widget", price=price)] for price in (5, 50, 7)))[0].price == 5


@pytest.mark.parametrize("shape", [list, set, dict.fromkeys, lambda items: {"cart": items}])
def test_dropped_items_and_keys_lower_the_agreement(shape):
    lists = (["milk", "eggs"], ["milk", "tea", "jam"], ["milk"])
    result = Consensus([Fixed(shape(items)) for items in lists], "fieldwise")()
    assert result.answer == shape(["milk"])
    assert result.ballot.agreement == 2 / 3 and sorted(result.ballot.fields.values()) == [2 / 3, 1]


@pytest.mark.parametrize("rule", [Fieldwise(), SetVote()])
def test_an_item_that_all_list_twice_stays_twice(rule):
    items = [*"abcdefgh", "c"]
    voters = predictions([*items, "x"], ["y", *reversed(items)], [*items, "z"])
    assert sorted(rule({}, voters).answer) == sorted(items)


def test_nine_items_with_one_twice_stay_nine_under_auto():
    items = [(f"Part {letter}", 1) for letter in "abcdefghc"]
    result = under_auto(invoice("Acne", items=items), invoice(number=1, items=items), invoice(items=items[::-1]))
    assert len(result.answer.items) == 9


def test_a_line_item_that_each_member_words_differently_is_kept_once():
    wordings = ["Consulting services, March", "Consulting service (March)", "March consulting services"]
    assert under_auto(*([text, "Travel to the site"] for text in wordings)).answer[0] in wordings
    orders = [[(wordings[0], 90), ("Travel", 5)], [("Travel", 5), (wordings[1], 90)], [(wordings[2], 9), ("Tip", 1)]]
    items = under_auto(*(invoice(items=order) for order in orders)).answer.items
    assert [item.price for item in items] == [90, 5] and items[0].description in wordings


@pytest.mark.parametrize(
    "answers, expected",
    [
        (({"a": 1, "b": 9}, {"a": 9, "b": 2, "x": 0}, {"a": 1, "b": 2, "y": 0}), {"a": 1, "b": 2}),
        ((Span(0, 5), Span(1, 9), Span(1, 5)), Span(1, 5)),
        ((Point(1, 0), Point(0, 2), Point(1, 2)), Point(1, 2)),
        (((1, 2, 0), (1, 0, 3), (0, 2, 3)), (1, 2, 3)),
        (({1, 2, 7}, {2, 3}, {1, 3}), {1, 2, 3}),
        (([0.1, 0.2], [0.3, 0.4], [0.5, 0.4]), [0.1, 0.4]),
        ((list("bac"), list("acb"), list("abcd")), list("abc")),
        ((["room 12", "a"], ["a", "room 21"], ["a"]), ["a"]),
        ((None, {"a": 1, "b": 1}, {"a": 1, "b": 2}), {"a": 1, "b": 1}),
        (({"a": 1}, None, None), None),
    ],
)
def test_other_shapes(answers, expected):
    result = merged(*answers)
    assert result == expected and type(result) is type(expected)


def test_a_result_that_fails_validation_gives_way_to_the_closest_member():
    class Bill(pydantic.BaseModel):
        payer: str
        net: int
        tax: int
        total: int

        @pydantic.model_validator(mode="after")
        def adds_up(self):
            assert self.net + self.tax == self.total
            return self

    rows = [("Al", 10, 1, 11), ("Bo", 10, 2, 12), ("Bo", 9, 2, 11)]
    bills = [Bill(payer=payer, net=net, tax=tax, total=total) for payer, net, tax, total in rows]
    assert merged(*bills) is bills[1]
    spans = [Span(5, 6), Span(5, 7), Span(1, 2), Span(0, 2)]
    assert merged(*spans) in spans


def test_validators_do_not_change_the_values_a_second_time():
    class Price(pydantic.BaseModel):
        cents: int
        a: int
        b: int

        @pydantic.field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return 100 * value

    assert merged(Price(cents=9, a=1, b=1), Price(cents=2, a=9, b=1), Price(cents=2, a=1, b=9)).cents == 200


values = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["a", "a b", "b c", ""]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("xy"), inner) | st.tuples(inner, inner),
    max_leaves=6,
)


@given(st.lists(values, min_size=1, max_size=4))
def test_any_answers_give_a_ballot_and_stay_unchanged(answers):
    before = repr(answers)
    ballot = Consensus(map(Fixed, answers), "fieldwise")().ballot
    assert ballot.fields and all(0 <= share <= 1 for share in ballot.fields.values())
    assert repr(answers) == before
