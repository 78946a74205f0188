"""Making a tool's schema acceptable to providers, which want a plain object at the top.

A schema is only ever widened, so every call that the server takes can still be made. The server checks the rest.
"""

import re

from codewhale.core.messages import Json
from codewhale.core.text import to_json

_COMBINERS = ("allOf", "anyOf", "oneOf")
_OPENING_KEYWORDS = ("additionalProperties", "patternProperties", "$ref", *_COMBINERS)
_REFERENCE_INTO_COMBINER = re.compile(r'"#/(allOf|anyOf|oneOf)/')
_MAX_BRANCHES = 200  # References can go round in a circle.


def takes_any_argument(schema: Json) -> bool:
    """Many servers drop an argument that they do not know, so one passes only if the schema provides for it."""
    is_open = any(schema.get(keyword) not in (None, False) for keyword in _OPENING_KEYWORDS)
    return is_open or not schema.get("properties")


def plain_object(schema: Json) -> tuple[Json, str]:
    """The schema without a top-level `oneOf`, `anyOf` or `allOf`, and a sentence for what it no longer says."""
    plain = {"type": "object", "properties": {}, **schema}
    if not any(keyword in schema for keyword in _COMBINERS):
        return plain, ""
    if _REFERENCE_INTO_COMBINER.search(to_json(schema)):  # Those references would lead nowhere.
        return plain, ""
    properties, required = _fields(schema, schema, [])
    combined = {keyword: plain.pop(keyword) for keyword in _COMBINERS if keyword in plain}
    plain["properties"] = properties
    if required:
        plain["required"] = required
    return plain, f"The arguments must also fit this schema: {to_json(combined)}"


def _fields(part: object, whole: Json, visited: list[object]) -> tuple[Json, list[str]]:
    """The properties that any branch has, and the names that every valid call has."""
    visited.append(part)
    if not isinstance(part, dict) or len(visited) > _MAX_BRANCHES:
        return {}, []
    own = part["properties"] if isinstance(part.get("properties"), dict) else {}
    required = [name for name in _list(part, "required") if isinstance(name, str)]
    forms: dict[str, list[object]] = {}
    groups = [[branch] for branch in (*_list(part, "allOf"), _referred_to(part, whole)) if branch]
    groups += [_list(part, keyword) for keyword in ("anyOf", "oneOf") if _list(part, keyword)]
    for alternatives in groups:
        found = [_fields(branch, whole, visited) for branch in alternatives]
        required += [name for name in found[0][1] if all(name in names for _, names in found)]
        for properties, _ in found:
            for name, form in properties.items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
    merged = {name: known[0] if len(known) == 1 else {"anyOf": known} for name, known in forms.items()}
    return merged | own, list(dict.fromkeys(required))


def _list(part: Json, keyword: str) -> list[object]:
    value = part.get(keyword)
    return value if isinstance(value, list) else []


def _referred_to(part: Json, whole: Json) -> object:
    reference = part.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    target: object = whole
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target
