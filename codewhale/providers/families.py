"""All that is told from a model's name. What a provider's own list says about a model comes first."""

import re


def is_claude(model: str) -> bool:
    return "claude" in model


def thinks_by_budget(model: str) -> bool:
    """Claude up to 4.5, which has no adaptive thinking."""
    return bool(re.search(r"claude-3|claude-\w+-4([-.][015]\b|-20|$)", model))


def thinks_unasked(model: str) -> bool:
    """Claude from 5 on."""
    return is_claude(model) and not re.search(r"claude-[23]|claude-\w+-4", model)


def refuses_forced_tools(model: str) -> bool:
    return bool(re.search("fable|mythos", model))


def is_trained_on_patches(model: str) -> bool:
    return bool(re.search(r"gpt-(4\.1|[5-9])|codex", model.lower()))
