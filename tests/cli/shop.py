"""A routing task for the loopback server. The model knows a topic once a prompt or a demo names it."""

import re

from benchmarks.server import messages_of, text_of

TOPICS = {"invoice": "billing", "refund": "billing", "parcel": "shipping", "courier": "shipping", "login": "account"}
SIGNATURE = ("--signature", "text -> label")


def rows(count, start=0):
    topics = list(TOPICS)
    return [(f"About my {topics[n % 5]}, case {n}", TOPICS[topics[n % 5]]) for n in range(start, start + count)]


def write_labelled(path, count=60):
    path.write_text("text;label\n" + "".join(f"{text};{label}\n" for text, label in rows(count)))


def reply(body):
    text = text_of(body)
    if "<instruction predictor=" in text:
        named = dict.fromkeys(re.findall(r"About my (\w+)", text))
        lesson = " ".join(f"Any {topic} goes to {TOPICS[topic]}." for topic in named)
        return f"<<<<<<< SEARCH\n=======\n{lesson}\n>>>>>>> REPLACE"
    *context, (_, question) = messages_of(body)
    topic = re.search(r"About my (\w+)", question)
    if topic is None:
        return "I cannot say."
    known = any(topic[1] in message for _, message in context)
    return f"<label>{TOPICS[topic[1]] if known else 'account'}</label>"
