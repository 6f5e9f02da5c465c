"""Members whose answers the test chooses."""

import re

import dspy

from .scripted import scripted_lm


class Fixed(dspy.Module):
    """Answers `answer`; raises it if it is an exception; calls it first if it is a function."""

    def __init__(self, answer, **others):
        self.answer, self.others, self.asked = answer, others, []

    def forward(self, question="?"):
        self.asked.append(question)
        answer = self.answer() if callable(self.answer) else self.answer
        if isinstance(answer, BaseException):
            raise answer
        return dspy.Prediction(**self.others, answer=answer)


def predictions(*answers):
    return [dspy.Prediction(reasoning=f"member {index}", answer=answer) for index, answer in enumerate(answers)]


def saying(answer):
    """A real predictor that `obedient_lm` answers with `answer`."""
    return dspy.Predict(dspy.Signature("question -> answer", f"Say {answer}."))


def obey(system, messages):
    return f"<answer>{re.search(r'Say (.*)[.]', system)[1]}</answer>"


def obedient_lm(**options):
    return scripted_lm(obey, **options)


class Listed(dspy.Module):
    """Answers question number n with `answers[n]`, and raises it if it is an exception."""

    def __init__(self, answers):
        self.answers, self.asked = list(answers), 0

    def forward(self, question):
        self.asked += 1
        if isinstance(self.answers[question], Exception):
            raise self.answers[question]
        return dspy.Prediction(answer=self.answers[question])


def votes_on(ensemble, questions):
    """The predictions of an ensemble of `Listed` members. Questions on which they answer alike share one vote."""
    rows = {number: tuple(member.answers[number] for member in ensemble.members) for number in questions}
    asked = {row: number for number, row in rows.items()}
    votes = {row: ensemble(question=number) for row, number in asked.items()}
    return [votes[row] for row in rows.values()]


def numbered(truths):
    return [dspy.Example(question=n, answer=truth).with_inputs("question") for n, truth in enumerate(truths)]


def is_right(example, prediction):
    return example.answer == prediction.answer


def noisy(truths, accuracy, rng, wrong):
    """Answers that are right with that chance, and otherwise `wrong(truth)`."""
    return [truth if rng.random() < accuracy else wrong(truth) for truth in truths]
