"""The commands that only look."""

import json
import sys
import time
from pathlib import Path

from codewhale.core.errors import CodewhaleError
from codewhale.core.text import count, printable, short_number
from codewhale.session.describe import describe_tree
from codewhale.session.saved import SavedSession, look_at, summaries
from codewhale.store.sessions import find_session


def agent_names(session: str | None) -> list[str]:
    try:
        with look_at(find_session(Path.cwd(), session)) as saved:
            return [each.name for each in saved.tree.descendants(saved.tree.root)]
    except CodewhaleError:
        return []


def agents(session: str | None, as_json: bool) -> None:
    with look_at(find_session(Path.cwd(), session)) as saved:
        tree = saved.tree
        if as_json:
            print(
                json.dumps(
                    [tree.describe(each) for each in tree.records.values() if not each.is_root], indent=2
                )
            )
        else:
            print(printable("\n".join(["root", *(describe_tree(tree) or ["(no children)"])])))
        _report_damage(saved)


def checkpoint(session: str | None, reference: str) -> None:
    with look_at(find_session(Path.cwd(), session)) as saved:
        print(json.dumps(saved.checkpoint(reference), indent=2))
        _report_damage(saved)


def sessions(as_json: bool) -> None:
    found = summaries(Path.cwd())
    if as_json:
        rows = [
            {
                "id": each.folder.id,
                "title": each.title,
                "used_at": each.folder.used_at,
                "bytes": each.folder.size(),
            }
            | {"children": each.children, "resumable": each.resumable, "open": bool(each.owner)}
            for each in found
        ]
        print(json.dumps(rows, indent=2))
        return
    for each in found:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.folder.used_at))
        facts = [count(each.children, "child", "children")] * bool(each.children)
        facts += [f"{each.resumable} interrupted"] * bool(each.resumable) + [
            f"open in process {each.owner}"
        ] * bool(each.owner)
        about = f"  ({', '.join(facts)})" if facts else ""
        print(
            printable(
                f"{each.folder.id}  {when}  {short_number(each.folder.size()):>5}B  {each.title}{about}"
            )
        )
    if not found:
        print("There is no session in this folder yet.")


def prune_sessions(days: float, force: bool) -> None:
    from codewhale.session.pruning import prune, prune_caches

    prune_caches(Path.cwd(), time.time() - days * 86400)
    old = [each for each in summaries(Path.cwd()) if each.folder.used_at < time.time() - days * 86400]
    for each in old:
        why = prune(each, even_resumable=force)
        print(
            printable(f"Kept {each.folder.id}: {why}." if why else f"Deleted {each.folder.id}: {each.title}")
        )
    if not old:
        print("No session is that old.")


def doctor(model: str | None) -> int:
    import anyio

    from codewhale.session.doctor import examine

    async def run() -> int:
        failed, topic = False, ""
        async for finding in examine(Path.cwd(), model):
            sign = {"ok": "✓", "note": "·", "problem": "✗"}[finding.verdict]
            same = finding.topic == topic and finding.verdict == "ok"
            print(printable(f"{'':11}{finding.text}" if same else f"{sign} {finding.topic:9}{finding.text}"))
            failed, topic = failed or finding.verdict == "problem", finding.topic
        return int(failed)

    return anyio.run(run)


def _report_damage(saved: SavedSession) -> None:
    for line in saved.journal.damage:
        print(printable(line), file=sys.stderr)
