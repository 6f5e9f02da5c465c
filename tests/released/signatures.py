"""The pickled programs' signatures. One that cannot be imported is pickled with bytecode and its file's path."""

import dspy


class Seed(dspy.Signature):
    text: str = dspy.InputField()
    label: str = dspy.OutputField()


class Member0(dspy.Signature):
    """Given the fields `text`, produce the fields `label`.
    Follow hint 90.
    Follow hint 107.
    Follow hint 313."""

    text: str = dspy.InputField()
    label: str = dspy.OutputField()


class Member1(dspy.Signature):
    """Given the fields `text`, produce the fields `label`.
    Follow hint 855.
    Follow hint 449."""

    text: str = dspy.InputField()
    label: str = dspy.OutputField()


class Member2(dspy.Signature):
    """Given the fields `text`, produce the fields `label`.
    Follow hint 751."""

    text: str = dspy.InputField()
    label: str = dspy.OutputField()


MEMBERS = (Member0, Member1, Member2)
