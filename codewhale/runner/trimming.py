"""A request, or a history, with something left out."""

from collections.abc import Sequence
from dataclasses import replace

from codewhale.core.messages import AssistantMessage, Message
from codewhale.providers.families import is_claude
from codewhale.providers.lessons import Omissions
from codewhale.providers.model import Request


def trimmed(request: Request, omissions: Omissions) -> Request:
    if omissions == Omissions():
        return request
    parts, messages = omissions.parts, request.messages
    if "reasoning" in parts:
        messages = without_reasoning(messages)
    if "images" in parts:
        messages = _with_images(messages, slice(0), "This model cannot see images.")
    if request.effort in omissions.efforts:
        parts |= {"effort"}
    tools = [tool for tool in request.tools if tool not in omissions.tools][: omissions.most_tools]
    return replace(request, messages=messages, tools=tools, without=parts)


def has_reasoning(messages: Sequence[Message]) -> bool:
    parts = (part for message in messages if message.role == "assistant" for part in message.parts)
    return any(part.type == "reasoning" or part.state for part in parts)


def without_reasoning(messages: Sequence[Message]) -> list[Message]:
    return [message.without_reasoning() if message.role == "assistant" else message for message in messages]


def without_bound_reasoning(message: Message) -> Message:
    """Claude's thinking is bound to all that came before it, which has just changed."""
    if not isinstance(message, AssistantMessage) or not message.origin:
        return message
    if message.origin.wire == "anthropic" or is_claude(message.origin.model):
        return message.without_reasoning()
    return message


def places_of_images(messages: Sequence[Message]) -> list[int]:
    return [place for place, message in enumerate(messages) if message.role != "assistant" and message.image]


def with_fewer_images(messages: Sequence[Message], kept: slice) -> list[Message]:
    """A history to save. Thinking that was bound to an image would be refused without it, so it goes too."""
    fewer = _with_images(messages, kept, "The image is left out: the provider refused it.")
    gone = set(places_of_images(messages)) - set(places_of_images(fewer))
    first = min(gone, default=len(fewer))
    return [*fewer[:first], *map(without_bound_reasoning, fewer[first:])]


def _with_images(messages: Sequence[Message], kept: slice, note: str) -> list[Message]:
    """Only the `kept` ones of its images. The model is told of each that is gone."""
    places, result = places_of_images(messages), list(messages)
    for place in set(places) - set(places[kept]):
        message = result[place]
        if message.role == "tool":
            result[place] = message.model_copy(
                update={"image": None, "content": f"{message.content} ({note})"}
            )
        elif message.role == "user" and message.attachment:
            attachment = message.attachment.model_copy(update={"image": None})
            result[place] = message.model_copy(
                update={"attachment": attachment, "text": f"{message.text} ({note})"}
            )
    return result
