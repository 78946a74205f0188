"""Telling the model what its commands may write and reach."""

from codewhale.safety.rights import Rights


def describe_sandbox(rights: Rights) -> str:
    """One line, or nothing for an agent whose commands have no sandbox."""
    if rights.posture.shell == "none" or not rights.is_sandboxed:
        return ""
    sandbox = rights.policy.sandbox
    tmp = "a /tmp of their own" if sandbox.kind == "bubblewrap" else "$TMPDIR (not /tmp)"
    if rights.posture.shell != "full":
        return f"Commands read only the repository and the system, write only {tmp}, and have no network."
    writable = [
        "your claim" if rights.claim else "the workspace",
        tmp,
        "package caches",
        *sandbox.settings.writable,
    ]
    text = f"Commands can write {', '.join(writable)}; git commands that write to .git ask first. "
    if sandbox.kind == "bubblewrap":
        text += "kill cannot reach an earlier command's processes; use job stop. "
    if sandbox.settings.network:
        return f"{text}Commands have the network, but not the user's credentials."
    if sandbox.kind == "bubblewrap":
        text += "Commands share a loopback, and a background job's ports are forwarded to the user. "
    else:
        text += "They cannot listen on a port. "
    return f"{text}Other hosts go through a proxy, which asks the user unless sandbox.allow_hosts lists them."
