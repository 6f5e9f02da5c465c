"""A model writes one answer from the members' answers."""

from collections.abc import Mapping
from typing import Any

from .._util.equality import canonical, declared_labels
from .answers import medoid, plurality
from .asking import ask, check_lm, request, show
from .rule import FieldRule, Fields

_QUESTION = (
    "Write the one `{name}` that best represents the candidates: keep what most of them agree on, in the same "
    "form and at about the same length. Reply with that text only."
)


class Summary(FieldRule):
    """For each text field on which no majority agrees, one request to `lm` merges the members' texts.

        Summary(fields=["answer"], lm=dspy.LM("openai/gpt-4.1-mini"))

    An empty reply falls back to `Medoid`. A label, or a field that is not text, goes to its commonest value.
    """

    name = "summary"
    uses_model = True

    def __init__(self, fields: Fields = None, lm: Any = None) -> None:
        super().__init__(fields)
        self.lm = check_lm(lm)

    def merge(self, inputs: Mapping[str, Any], name: str, values: list[Any]) -> Any:
        forms = [canonical(value, self.types.get(name)) for value in values]
        is_free_text = all(type(value) is str for value in values) and not declared_labels(self.types.get(name))
        if 2 * forms.count(forms[plurality(forms)]) > len(forms) or not is_free_text:
            return values[plurality(forms)]
        reply = ask(self.lm, request(inputs, [show(value) for value in values], _QUESTION.format(name=name)))
        return reply or values[medoid(forms)]
