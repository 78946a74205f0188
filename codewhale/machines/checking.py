"""Trying a machine, for `doctor`."""

from codewhale.config.settings import Machine
from codewhale.core.text import one_line
from codewhale.machines.frames import Frame
from codewhale.machines.link import Link


async def describe_machine(settings: Machine, environment: dict[str, str]) -> tuple[str, bool]:
    """What answers there, and whether all is as it should be. It raises `MachineError` if nothing does."""
    link = Link(settings, environment)
    await link.open(_ignore)
    await link.close()
    facts = {key: one_line(str(value), 80) for key, value in link.facts.items() if value}
    if "cluster" in facts:
        warning = f", but {facts['warning']}" if "warning" in facts else ""
        return f"a Ray cluster with {facts['cluster']}{warning}", not warning
    text = f"codewhale {facts['version']} on {facts.get('system')}, "
    text += (
        f"with {facts['sandbox']}"
        if "sandbox" in facts
        else "with no sandbox, so edit mode asks before each command"
    )
    if link.banner:
        text += f". It prints a login banner or the like, which is passed over: {link.banner}"
    return text, "sandbox" in facts and not link.banner


async def _ignore(frame: Frame) -> None:
    return None
