"""An agent's todo list, in lines."""

from codewhale.core.messages import Json

BOXES = {"pending": "☐", "doing": "▸", "done": "✓"}


def describe_todos(todos: list[Json]) -> list[str]:
    return [f"{BOXES[item['status']]} {item['text']}" for item in todos]
