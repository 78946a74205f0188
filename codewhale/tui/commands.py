"""Slash commands, declared once. Completion, /help and the palette all read this table."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from codewhale.agents import merging, undo
from codewhale.agents.prompt import MODE_MEANINGS
from codewhale.agents.timeline import timeline
from codewhale.config.files import set_toml
from codewhale.config.paths import config_file
from codewhale.core.errors import UsageError
from codewhale.core.records import MODES, Effort
from codewhale.core.text import count, first_word, nearest, one_line
from codewhale.session import chores, granting
from codewhale.session.describe import describe_call, describe_costs, describe_tree
from codewhale.session.saved import summaries
from codewhale.store.sessions import find_session
from codewhale.tui.chat import Block

if TYPE_CHECKING:
    from codewhale.tui.app import WhaleApp

Handler = Callable[["WhaleApp", str], Awaitable[str | None]]  # what it returns is shown

KEYS = {
    "Enter": "send; while an agent works, it is queued and steers it",
    "Ctrl+J, Shift+Enter": "new line",
    "Tab": "complete /commands, agent names and @files; else move the focus",
    "Up, Down": "earlier and later prompts",
    "!COMMAND": "run a command yourself; the agent in view is told",
    "Ctrl+G": "edit the draft in $EDITOR",
    "Esc": "interrupt the agent in view; the root's children go on",
    "Shift+Tab": "cycle through plan, ask and edit",
    "Ctrl+T": "the agent panel; there: i interrupt, f follow up, b fork, x cancel, d diff, m merge",
    "Alt+Up, Alt+Down": "view the previous or next agent",
    "Ctrl+Y, Ctrl+N": "allow once, deny; Ctrl+L shows all of the request",
    "Ctrl+R, Ctrl+S": "always allow exactly this; allow its like, as the box says",
    "PageUp, PageDown": "scroll; Ctrl+End follows the end again",
    "Ctrl+O": "unfold or fold all calls; a click does one",
    "Ctrl+F": "search the transcript",
    "Ctrl+C": "copy the selected blocks, else clear the draft; twice quits",
    "Ctrl+P": "the command palette",
}


@dataclass(frozen=True)
class Command:
    name: str
    usage: str
    summary: str
    run: Handler
    choices: tuple[str, ...] = ()


COMMANDS: dict[str, Command] = {}


def command(
    name: str, usage: str, summary: str, choices: tuple[str, ...] = ()
) -> Callable[[Handler], Handler]:
    def declare(run: Handler) -> Handler:
        COMMANDS[name] = Command(name, usage, summary, run, choices)
        return run

    return declare


def all_commands(app: "WhaleApp") -> dict[str, Command]:
    """Ours, and the user's own that are files."""

    def custom(name: str) -> Command:
        definition = app.session.team.extensions.commands[name]
        summary = definition.description or one_line(definition.body)
        return Command(name, "[ARGUMENTS]", summary, lambda app, given: app.send(definition.expand(given)))

    return COMMANDS | {
        name: custom(name) for name in app.session.team.extensions.commands if name not in COMMANDS
    }


async def run_command(app: "WhaleApp", line: str) -> str | None:
    name, given = first_word(line.removeprefix("/"))
    commands = all_commands(app)
    if name.lower() not in commands:
        raise UsageError(f"There is no command /{name}.{nearest(name, commands)} /help lists them.")
    return await commands[name.lower()].run(app, given)


def _agent(app: "WhaleApp", given: str) -> str:
    """The one named, or else the one in view."""
    return given or app.main.chat.record.id


@command(
    "followup",
    "AGENT [TEXT]",
    "Resume a child from its checkpoint, or steer it. Takes --tail, --model M, or --all",
    ("--all",),
)
async def followup(app: "WhaleApp", given: str) -> str:
    return await app.session.followup_line(given)


@command("interrupt", "[AGENT]", "Stop an agent and its descendants, so that they can be resumed")
async def interrupt(app: "WhaleApp", given: str) -> str:
    return await app.session.manager.interrupt(_agent(app, given))


@command("cancel", "[AGENT]", "Discard a child and its descendants")
async def cancel(app: "WhaleApp", given: str) -> str | None:
    record = app.session.tree.resolve(_agent(app, given))
    warning = Block("plain", "It cannot be resumed afterwards, only forked. Its changes to files stay.")
    discardable = not record.is_root and (record.live or record.status == "interrupted")
    if discardable and not await app.view(f"Cancel {record.label}?", warning, "cancel it"):
        return None
    return await app.session.manager.interrupt(record.id, discard=True)


@command(
    "fork",
    "AGENT [STEP] TEXT",
    "Start a new lineage from a checkpoint. With no text, pick one from its timeline",
)
async def fork(app: "WhaleApp", given: str) -> str | None:
    reference, text = first_word(_agent(app, given))
    if text:
        step, rest = first_word(text)
        at_step = step.removeprefix("-").isdecimal()
        return (
            await app.session.manager.fork(
                reference, rest if at_step else text, int(step) if at_step else None
            )
        ).text
    record, choices = app.session.tree.find(reference), {}
    for each in reversed(timeline(app.session.team.journal.history(record.id), record)):
        did = (
            "its prompt"
            if not each.reply
            else ", ".join(map(describe_call, each.reply.tool_calls)) or each.reply.text
        )
        when = time.strftime("%H:%M:%S", time.localtime(each.at_ms / 1000))
        choices[str(each.number)] = f"step {each.number:<4}{when}  {one_line(did, 70)}"
    if picked := await app.pick(f"Fork {record.name} after which step? Files are not rolled back.", choices):
        app.main.composer.set_text(f"/fork {record.short_id} {picked} {app.main.composer.whole_text}")
        app.main.composer.focus()
    return None


@command("agents", "[AGENT]", "List every agent, or step into one")
async def agents(app: "WhaleApp", given: str) -> str | None:
    if not given:
        return "\n".join(["root", *(describe_tree(app.session.tree) or ["(no children yet)"])])
    app.main.look_at(app.session.tree.resolve(given).lineage)
    return None


@command("diff", "[AGENT]", "Show an agent's changes")
async def diff(app: "WhaleApp", given: str) -> str | None:
    record = app.session.tree.resolve(_agent(app, given))
    if not (text := await merging.diff(app.session.team, record)):
        return f"{record.name} has changed no file{'' if record.brief.worktree else ' with write or edit'}."
    await app.view(f"The changes of {record.label}", Block("diff", text))
    return None


@command("merge", "[AGENT]", "Bring a worktree child's work into the checkout that it came from")
async def merge(app: "WhaleApp", given: str) -> str:
    session = app.session
    said = await merging.merge(session.team, session.tree.resolve(_agent(app, given)), session.tree.root)
    await session.manager.inform(session.tree.root, f"[The user ran /merge. {said}]")
    return said


async def _take_back(app: "WhaleApp", verb: str, plan: undo.Plan) -> str | None:
    preview = undo.diff_of(app.session.team, plan)
    covers = "This covers write, edit and merges, not what commands did."
    if not plan.files:
        return f"Nothing to {verb}. {covers}\n{preview}".strip()
    title = f"{verb.capitalize()} in {count(len(plan.files), 'file')}? {covers}"
    return (
        await chores.take_back(app.session, plan)
        if await app.view(title, Block("diff", preview), verb)
        else None
    )


@command("undo", "[AGENT]", "Take back the last turn's changes to files, or a child's, after a preview")
async def undo_(app: "WhaleApp", given: str) -> str | None:
    record = app.session.tree.resolve(given) if given else None
    return await _take_back(app, "undo", await undo.plan_undo(app.session.team, record))


@command("redo", "", "Make the changes of the last /undo again")
async def redo(app: "WhaleApp", given: str) -> str | None:
    return await _take_back(app, "redo", await undo.plan_redo(app.session.team))


@command(
    "allow",
    "[HOW]",
    "Allow the request on the screen: once, or always, prefix or session",
    ("always", "prefix", "session"),
)
async def allow(app: "WhaleApp", given: str) -> str | None:
    return await app.session.allow(app.question().id, given.lower() or "once")


@command("deny", "[REASON]", "Deny the request on the screen, and tell the agent why")
async def deny(app: "WhaleApp", given: str) -> None:
    app.session.approvals.deny(app.question().id, given)


@command("permissions", "[revoke NUMBER]", "List what you have allowed, or take one back", ("revoke",))
async def permissions(app: "WhaleApp", given: str) -> str:
    team = app.session.team
    if not given:
        return granting.describe(team.policy.permissions, team.config.settings)
    verb, which = first_word(given)
    if verb.lower() != "revoke" or not which:
        raise UsageError("Type /permissions for the list, or /permissions revoke NUMBER.")
    return await granting.revoke(team.policy.permissions, team.journal, which)


@command("mode", "[plan|ask|edit|full]", "Choose what needs approval", MODES)
async def mode(app: "WhaleApp", given: str) -> None:
    choices: dict[str, str] = {name: f"{name:6}{meaning}" for name, meaning in MODE_MEANINGS.items()}
    if chosen := given or await app.pick("Mode", choices, app.session.mode):
        await app.session.set_mode(chosen)


@command("model", "[PROVIDER/NAME]", "Change the root's model, from the providers' own lists")
async def model(app: "WhaleApp", given: str) -> str | None:
    from codewhale.tui.setup import choose_model

    providers, current = app.session.team.providers, app.session.tree.root.brief.model
    names = list(dict.fromkeys([current.partition("/")[0], *providers.usable()]))
    if chosen := given or await choose_model(app, providers, names, current):
        await app.session.rebrief_root(model=chosen)
        return f"The root now uses {chosen}. Children keep their models."
    return None


@command(
    "effort",
    "[LEVEL]",
    "Set how hard the root reasons; new children follow it",
    ("default", *get_args(Effort)),
)
async def effort(app: "WhaleApp", given: str) -> None:
    levels = COMMANDS["effort"].choices
    if chosen := given.lower() or await app.pick("Reasoning effort", {each: each for each in levels}):
        if chosen not in levels:
            raise UsageError(f"The levels are {', '.join(levels)}.")
        await app.session.rebrief_root(effort=None if chosen == "default" else chosen)


@command("compact", "[AGENT]", "Replace the older history by a summary")
async def compact(app: "WhaleApp", given: str) -> None:
    await app.session.manager.compact(_agent(app, given))


@command("cost", "", "Tokens, cache share and cost, by agent")
async def cost(app: "WhaleApp", given: str) -> str:
    return "\n".join(describe_costs(app.session.tree))


@command("new", "", "Start a new session")
async def new(app: "WhaleApp", given: str) -> None:
    await app.leave_for(None)


@command("sessions", "[ID]", "Open another session of this folder")
async def sessions(app: "WhaleApp", given: str) -> str | None:
    folder, choices = app.session.team.config.folder, {}
    for each in () if given else summaries(folder):
        when = time.strftime("%b %d %H:%M", time.localtime(each.folder.used_at))
        note = (
            "  (this one)" if each.folder.id == app.session.id else "  (open elsewhere)" if each.owner else ""
        )
        choices[each.folder.id] = f"{when}  {each.folder.id[:6]}  {one_line(each.title, 60)}{note}"
    if not given and not choices:
        return "There is no saved session in this folder yet."
    if (chosen := given or await app.pick("Sessions", choices)) and chosen != app.session.id:
        await app.leave_for(find_session(folder, chosen))
    return None


@command("export", "[FILE]", "Save every agent's conversation as Markdown")
async def export(app: "WhaleApp", given: str) -> str:
    path = (
        app.session.team.config.folder
        / Path(given or time.strftime("codewhale-%Y%m%d-%H%M%S.md")).expanduser()
    )
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(chores.as_markdown(app.session))
    return f"Saved {path}"


@command("copy", "", "Copy the last answer of the agent in view")
async def copy(app: "WhaleApp", given: str) -> str:
    if not (answer := app.main.chat.record.result):
        raise UsageError("This agent has no answer yet. Click a block and press Ctrl+C to copy that.")
    return await app.copy(answer)


@command("theme", "[NAME]", "Preview the themes, and remember one")
async def theme(app: "WhaleApp", given: str) -> None:
    before, names = app.theme_name, {name: name for name in app.palettes}
    chosen = given.lower() or await app.pick("Theme", names, before, app.preview_theme)
    app.preview_theme(chosen or before)
    if chosen:
        set_toml(config_file(), ["theme"], chosen)


@command("init", "", "Draft an AGENTS.md for this repository")
async def init(app: "WhaleApp", given: str) -> None:
    await app.session.manager.followup(app.session.tree.root.id, f"{chores.INIT_PROMPT} {given}")


@command("mcp", "[reconnect]", "Show the MCP servers, or connect to them again", ("reconnect",))
async def mcp(app: "WhaleApp", given: str) -> str:
    servers = app.session.team.mcp.servers
    for server in servers if given == "reconnect" else ():
        server.reconnect()
    return "\n".join(f"{each.name}: {each.status}" for each in servers) or "No MCP server is set up."


@command(
    "reload", "", "Give the root today's instructions, skills and MCP tools. Costs the prompt cache once"
)
async def reload(app: "WhaleApp", given: str) -> str:
    await app.session.rebrief_root(setup=None)
    return "Reloaded. The root has them from its next request."


@command("trust", "", "Accept this project's own settings")
async def trust(app: "WhaleApp", given: str) -> str | None:
    config = app.session.team.config
    if not config.untrusted:
        return "This project has no settings that wait for trust."
    if await app.view(
        "Trust these settings? They can run commands as you.",
        Block("plain", config.describe_untrusted()),
        "trust",
    ):
        config.trust()
        await app.leave_for(app.session.team.folder if app.session.team.folder.used else None)
    return None


@command("help", "", "List the commands and keys")
async def help_(app: "WhaleApp", given: str) -> None:
    commands = [(f"/{each.name} {each.usage}", each.summary) for each in all_commands(app).values()]
    lines = [f"{left}\t{right}" for left, right in (*commands, ("", ""), *KEYS.items())]
    await app.view("Commands and keys", Block("table", "\n".join(lines)))


@command("quit", "", "Leave. What is live is saved, and can be resumed")
async def quit_(app: "WhaleApp", given: str) -> None:
    app.exit()
