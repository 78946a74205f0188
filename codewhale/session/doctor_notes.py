"""What `doctor` says of other agents' files. Their readers know neither the rules nor the built-in commands."""

from contextlib import closing
from dataclasses import replace

from codewhale.agents.instructions import is_linked, why_closed
from codewhale.config.overview import Overview
from codewhale.config.report import Note
from codewhale.safety.permissions import Permissions
from codewhale.safety.rights import Policy, Rights
from codewhale.safety.sandbox.sandbox import Sandbox
from codewhale.session.command_names import own_commands


def notes_as_they_hold(overview: Overview) -> list[Note]:
    corrected = _closed_instructions(overview) | _displaced_commands(overview)
    return [corrected.get(note, note) for note in overview.notes()]


def _closed_instructions(overview: Overview) -> dict[Note, Note]:
    config, corrected = overview.config, {}
    with closing(Sandbox(config.settings.sandbox, config.root)) as sandbox:
        policy = Policy(config.settings.mode, Permissions(config, []), sandbox)
        rights = Rights(policy, workspace=config.folder, root=config.root, area=config.folder)
        for instruction in overview.extensions.instructions:
            path = instruction.path
            if instruction.imported_by:
                shown = overview.extensions.report.show(path.resolve())
                note = Note(instruction.imported_by[-1], "used", f"import {shown}")
            elif is_linked(path):
                note = Note(path, "used", "instructions")
            else:
                continue
            if why := why_closed(path, rights):
                corrected[note] = replace(note, verdict="off", text=f"{note.text}, since {why}")
    return corrected


def _displaced_commands(overview: Overview) -> dict[Note, Note]:
    reachable, corrected = own_commands(overview.extensions), {}
    for name, command in overview.extensions.commands.items():
        if name not in reachable:
            note = Note(command.path, "used", f"{'skill' if command.is_skill else 'command'} /{name}")
            text = f"{note.text} as /{command.long_name}, since a built-in command has that name"
            corrected[note] = replace(note, text=text)
    return corrected
