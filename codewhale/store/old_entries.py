"""Entries as earlier releases stored them."""

import re

from codewhale.core.messages import UserMessage

# These releases did not mark which words were for the model alone. Their wording is known, and never changes.
_PREFACES = {
    "resume": re.compile(r".*?\n\n", re.DOTALL),
    "system": re.compile(r"\[(RESUMED SESSION|Today is ).*", re.DOTALL),
    "notice": re.compile(r"\[Notice, not from the user] "),
}


def with_preface_marked(message: UserMessage) -> UserMessage:
    if message.preface_length is not None or message.source not in _PREFACES:
        return message
    preface = _PREFACES[message.source].match(message.text)
    return message.model_copy(update={"preface_length": preface.end()}) if preface else message
