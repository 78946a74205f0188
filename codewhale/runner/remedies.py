"""The rungs of the ladder: for each thing that a provider may have refused, what to send instead."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Literal

from codewhale.core.data import frozen
from codewhale.core.messages import Message, ToolSpec, Usage
from codewhale.core.text import count, names_in_short
from codewhale.providers.lessons import OPTIONAL_PARTS, Omissions
from codewhale.providers.model import Request
from codewhale.providers.probes import probe
from codewhale.runner.trimming import has_reasoning, places_of_images, with_fewer_images, without_reasoning

USUAL_MOST_TOOLS = 128
MAX_FAULTY_TOOLS = 8  # Each takes a few requests to find. Past that, all that are unproven are left out.

IsTaken = Callable[[Request], Awaitable[bool]]


@frozen
class Remedy:
    told: str  # It ends the sentence "The model took the request…".
    omissions: Omissions = field(default_factory=Omissions)  # They hold for the model once this has worked.
    rewrite: Callable[[Sequence[Message]], Sequence[Message]] = list  # It is saved once this has worked.
    why: Literal["compaction", "reasoning", "images"] | None = None  # None, if it rewrites nothing
    usage: Usage = field(default_factory=Usage)  # of making it


def leaving_out(part: str, request: Request) -> Remedy:
    if part == "effort":
        return Remedy(OPTIONAL_PARTS[part].told, Omissions(efforts=frozenset([request.effort])))
    return Remedy(OPTIONAL_PARTS[part].told, Omissions(frozenset([part])))


async def for_reasoning(request: Request, was_last_cure: bool) -> AsyncIterator[Remedy]:
    """Reasoning is mostly refused because it has gone stale. Twice in a row, the provider takes none."""
    if has_reasoning(request.messages) and was_last_cure:
        yield Remedy("without any of its earlier reasoning", Omissions(frozenset(["reasoning"])))
    elif has_reasoning(request.messages):
        yield Remedy("without its reasoning so far", rewrite=without_reasoning, why="reasoning")


async def for_images(request: Request, is_taken: IsTaken) -> AsyncIterator[Remedy]:
    if not (images := len(places_of_images(request.messages))):
        return
    if not await is_taken(probe(request, with_image=True)):
        yield Remedy("without images, which it seems unable to see", Omissions(frozenset(["images"])))
        return
    # There may be too many, or one may be faulty. That is most likely the newest, which has never been taken.
    choices = {}
    if images > 3:
        choices[f"with only the newest {images // 2} images"] = slice(-(images // 2), None)
    if images > 1:
        choices["with only the newest image"] = slice(-1, None)
        choices["without the newest image"] = slice(-1)
    choices["without the images so far"] = slice(0)
    for told, kept in choices.items():
        yield Remedy(told, rewrite=partial(with_fewer_images, kept=kept), why="images")


async def for_tools(request: Request, is_taken: IsTaken, words: str) -> AsyncIterator[Remedy]:
    """Which MCP tools are at fault is asked with no history, so that nothing else can be the cause."""
    good = [tool for tool in request.tools if not tool.name.startswith("mcp__")]
    unproven = [tool for tool in request.tools if tool.name.startswith("mcp__")]
    built_in = list(good)

    async def takes(tools: Sequence[ToolSpec]) -> bool:
        return await is_taken(replace(probe(request), tools=tools))

    if not unproven or await takes(request.tools):
        return
    if len(request.tools) > USUAL_MOST_TOOLS and str(USUAL_MOST_TOOLS) in words:
        yield _without_tools(request, Omissions(most_tools=USUAL_MOST_TOOLS))
    if not await takes(built_in):
        return
    faulty: list[ToolSpec] = []
    while len(faulty) < MAX_FAULTY_TOOLS:
        taken, refused = 0, len(unproven)
        while refused - taken > 1:
            middle = (taken + refused) // 2
            if await takes(good + unproven[:middle]):
                taken = middle
            else:
                refused = middle
        good, suspect, unproven = good + unproven[:taken], unproven[taken], unproven[refused:]
        if len(good) > len(built_in) and await takes([*built_in, suspect]):  # It was only one too many.
            yield _without_tools(request, Omissions(tools=tuple(faulty), most_tools=len(good)))
            return
        faulty.append(suspect)
        if not unproven or await takes(good + unproven):
            unproven = []
            break
    yield _without_tools(request, Omissions(tools=(*faulty, *unproven)))


def _without_tools(request: Request, omissions: Omissions) -> Remedy:
    offered = [tool for tool in request.tools if tool not in omissions.tools][: omissions.most_tools]
    names = [tool.name for tool in request.tools if tool not in offered]
    return Remedy(f"without {count(len(names), 'MCP tool')}: {names_in_short(names, 5)}", omissions)
