"""`PlainAdapter`: prompts of `Name: value` lines."""

import re
from typing import Any

import dspy
from dspy.lm15 import Message

from .._util.dspy_internals import AdapterWithOptions, apply_output_field_defaults, user_message
from . import fields

Signature = type[dspy.Signature]


class PlainAdapter(AdapterWithOptions):
    """An adapter for models too small to follow DSPy's own.

        dspy.configure(lm=LocalLM(), adapter=PlainAdapter())

    The system message is the instruction and the allowed values, demos are chat turns, and each field is a
    `Name: value` line. On `LocalLM` the names are written for the model and typed values are constrained while
    decoding. Any other LM gets the same prompt, and its reply is read leniently.
    """

    def request_options(self, lm: dspy.BaseLM, signature: Signature) -> dict[str, Any]:
        if "form" not in lm.supported_params:
            return {}
        form = [
            {"lead": ("\n" if index else "") + fields.header(name), **fields.constraint(field.annotation)}
            for index, (name, field) in enumerate(signature.output_fields.items())
        ]
        return {"form": form}

    def format_system_message(self, signature: Signature) -> str:
        lines = [signature.instructions]
        for name, field in signature.fields.items():
            lines += fields.describe(name, field, output=name in signature.output_fields)
        if len(signature.output_fields) > 1:
            starts = ", then ".join(f'"{fields.header(name)}"' for name in signature.output_fields)
            lines.append(f"Reply with {starts}, each starting a line.")
        return "\n".join(lines)

    def format_user_message_content(
        self,
        signature: Signature,
        inputs: dict[str, Any],
        prefix: str = "",
        suffix: str = "",
        main_request: bool = False,
    ) -> str:
        return "\n".join(part for part in (prefix, _lines(signature.input_fields, inputs), suffix) if part)

    def format_assistant_message_content(
        self, signature: Signature, outputs: dict[str, Any], missing_field_message: str | None = None
    ) -> str:
        return _lines(signature.output_fields, outputs)

    def format_demos(self, signature: Signature, demos: list[dict[str, Any]]) -> list[Message]:
        """In the given order, and without remarks on missing fields, which a small model would imitate."""
        messages = []
        for demo in demos:
            question, answer = _lines(signature.input_fields, demo), _lines(signature.output_fields, demo)
            if question and answer:
                messages += [user_message(question), Message.assistant(answer)]
        return messages

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        outputs = signature.output_fields
        values: dict[str, Any] = {}
        for name, text in _sections(list(outputs), completion).items():
            try:
                values[name] = fields.read(text, outputs[name].annotation)
            except ValueError as error:
                raise dspy.AdapterParseError(
                    type(self).__name__, signature, completion, f"Could not read {name}: {error}", values
                ) from error
        values = apply_output_field_defaults(signature, values)
        if values.keys() != outputs.keys():
            raise dspy.AdapterParseError(type(self).__name__, signature, completion, parsed_result=values)
        return values


def _lines(declared: dict[str, Any], values: Any) -> str:
    return "\n".join(
        f"{fields.header(name)} {fields.write(field, values[name])}"
        for name, field in declared.items()
        if name in values and values[name] is not None
    )


def _sections(names: list[str], completion: str) -> dict[str, str]:
    """Each field runs from the line that starts with its name to the next field. The first may go unnamed."""
    marks = []
    for name in names:
        words = "[ _]".join(re.escape(word) for word in fields.header(name)[:-1].split(" "))
        pattern = rf"^[ \t#]*(?:\*\*{words}(?::\*\*|\*\*:)|{words}:)"
        # The exact spelling wins: on LocalLM it is the one that the engine wrote.
        match = re.search(f"^{re.escape(fields.header(name))}", completion, re.MULTILINE)
        if match := match or re.search(pattern, completion, re.IGNORECASE | re.MULTILINE):
            marks.append((match.start(), match.end(), name))
    marks.sort()
    if names and all(name != names[0] for _, _, name in marks) and completion[: marks[0][0] if marks else None].strip():
        marks.insert(0, (0, 0, names[0]))
    ends = [start for start, _, _ in marks[1:]] + [len(completion)]
    return {name: completion[begin:end].strip() for (_, begin, name), end in zip(marks, ends, strict=False)}
