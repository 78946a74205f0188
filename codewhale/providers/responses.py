"""OpenAI's Responses wire, used without server-side state."""

from codewhale.core.events import TextDelta
from codewhale.core.messages import AssistantMessage, Image, Json, Part, Reasoning, Text, ToolCall, Usage
from codewhale.providers.model import Limits, OnDelta, Request
from codewhale.providers.presets import Preset
from codewhale.providers.wire import (
    NOTED,
    Exchange,
    Reader,
    StreamFailure,
    Wire,
    data_url,
    legal_name,
    replayable,
    stand_in,
    stated_cost,
)


def _only(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key) is not None}


class ResponsesReader(Reader):
    def __init__(self, preset: Preset, on_delta: OnDelta) -> None:
        super().__init__(preset, on_delta)
        self._items: dict[int, Json] = {}
        self._response: Json = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.on_delta(TextDelta(event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.on_delta(TextDelta(event["delta"], reasoning=True))
            case "response.output_item.done":
                self._items[event.get("output_index", len(self._items))] = event["item"]
                content = event["item"].get("content") or []
                self.refusal += "".join(part.get("refusal") or "" for part in content)
            case "response.completed" | "response.incomplete":
                self.closed, self._response = True, event["response"]
                if event["type"] == "response.incomplete" or self._response.get("status") == "incomplete":
                    reason = (self._response.get("incomplete_details") or {}).get("reason")
                    self.stop = "refusal" if reason == "content_filter" else "length"
            case "response.failed":
                raise StreamFailure(_only(event["response"], "error"))
            case kind if kind == "error" or event.get("error"):
                raise StreamFailure(event)

    def has_content(self, event: Json) -> bool:
        kind = str(event.get("type"))
        return kind.startswith("response.") and kind not in ("response.in_progress", "response.queued")

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        streamed = [self._items[index] for index in sorted(self._items)]
        for item in streamed or self._response.get("output") or []:
            texts = [part.get("text") or "" for part in item.get("content") or item.get("summary") or []]
            match item.get("type"):
                case "reasoning":
                    state = {"summary": [], **_only(item, "id", "summary", "content", "encrypted_content")}
                    parts.append(Reasoning(text="\n\n".join(texts), state=state))
                case "message":
                    parts.append(Text(text="".join(texts), state=_only(item, "id", "phase")))
                case "function_call":
                    call = ToolCall(
                        id=item.get("call_id") or "",
                        name=item["name"],
                        arguments=item.get("arguments") or "",
                        cut_off=item.get("status") == "incomplete",
                        state=_only(item, "id"),
                    )
                    parts.append(call)
        return parts

    def usage(self) -> Usage:
        usage = self._response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        return Usage(
            input_tokens=usage.get("input_tokens") or 0,
            cached_tokens=details.get("cached_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cost=stated_cost(usage),
        )


class ResponsesWire(Wire):
    path = "/responses"
    history_key = "input"
    reader = ResponsesReader

    def head(self, request: Request, limits: Limits) -> Json:
        body: Json = {
            "model": self.origin.model,
            "stream": True,
            "store": False,
            "include": None if "encryption" in self.without else ["reasoning.encrypted_content"],
            "instructions": request.system or None,
            "prompt_cache_key": self.cache_key(request),
            "max_output_tokens": None if "cap" in self.without else limits.max_output,
        }
        if effort := self.effort(request):
            shown = {} if "summaries" in self.without else {"summary": "auto"}
            body["reasoning"] = {"effort": effort, **shown}
        if request.tools:
            body["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
            if (choice := self.tool_choice(request)) != "auto":
                named = {"type": "function", "name": choice}
                body["tool_choice"] = choice if choice in ("none", "required") else named
        return _only(body, *body)

    def encode(self, exchange: Exchange) -> list[Json]:
        items = self._encode_reply(exchange.reply, exchange.call_ids) if exchange.reply else []
        for result in exchange.results:
            output: str | list[Json] = self.content(result)
            if image := self.image(result):
                output = _with_images(self.content(result), [image])
            call_id = exchange.call_ids[result.call_id]
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        if exchange.results and exchange.texts and "roles" in self.without:
            items.append(_message(NOTED))
        items += [{"role": "user", "content": text} for text in exchange.texts]
        if exchange.attached:
            items[-1]["content"] = _with_images(exchange.texts[-1], exchange.attached)
        return items

    def _encode_reply(self, reply: AssistantMessage, call_ids: dict[str, str]) -> list[Json]:
        items: list[Json] = []
        for part in reply.parts:
            state = (part.state or {}) if reply.origin == self.origin else {}
            if isinstance(part, ToolCall):
                call = {"call_id": call_ids[part.id], "name": legal_name(part), "arguments": replayable(part)}
                items.append({"type": "function_call", **state, **call})
            elif isinstance(part, Text):
                # Even a blank message stays if it is the item that followed some reasoning.
                if part.text.strip() or (reply.tool_calls and items and items[-1]["type"] == "reasoning"):
                    items.append(_message(part.text) | state)
            elif state.get("encrypted_content") or state.get("content"):
                # Reasoning that has only an id is left out, since the server stores nothing to look up.
                items.append({"type": "reasoning", **state})
        # The provider refuses reasoning without the item that followed it.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        # It also refuses an item that has an id, unless the reasoning before that item is sent too.
        if not any(item["type"] == "reasoning" for item in items):
            items = [{key: value for key, value in item.items() if key != "id"} for item in items]
        return items or [_message(stand_in(reply))]


def _with_images(text: str, images: list[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "input_image", "image_url": data_url(image)} for image in images]
    return [{"type": "input_text", "text": text}, *parts]


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content}
