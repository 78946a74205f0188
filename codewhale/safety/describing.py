"""Telling the model what its commands may write and reach, and which setting would allow more."""

import re
from pathlib import Path

from codewhale.safety.rights import Rights
from codewhale.safety.sandbox.confinement import Confinement, Kind

_WRITE_REFUSED = re.compile(r"read-only file system|EROFS|resource busy", re.IGNORECASE)
_REFUSED = re.compile(r"permission denied|not permitted|EACCES|EPERM", re.IGNORECASE)
_NO_NETWORK = re.compile(
    r"network is unreachable|resolve host|name resolution|connection refused|couldn't connect|getaddrinfo|EAI_AGAIN",
    re.IGNORECASE,
)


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
    if sandbox.settings.network:
        return f"{text}They have the network, but not the user's credentials."
    if sandbox.kind == "bubblewrap":
        text += "They share a loopback, and a background job's ports are forwarded to the user. "
    else:
        text += "They cannot listen on a port. "
    return f"{text}Other hosts go through a proxy, which asks the user unless sandbox.allow_hosts lists them."


def explain_failure(output: str, confinement: Confinement, kind: Kind | None) -> str | None:
    """For a command that failed in words that could be the sandbox's."""
    no_write, no_access = _WRITE_REFUSED.search(output), _REFUSED.search(output)
    no_network = _NO_NETWORK.search(output)
    if not (no_write or no_access or no_network):
        return None
    if confinement.read_only:
        return (
            "this command ran read-only and without a network; the user's sandbox.readable opens more to read"
        )
    if no_write and ".git" in output:
        cause = "only a plain git command may write to .git, and none its hooks or config"
    elif no_write and f"{Path.home()}/." in output:
        cause = (
            "the home folder is read-only, so try HOME=$TMPDIR; the user's sandbox.writable would open a path"
        )
    elif no_write:
        cause = "the user's sandbox.writable would open a path"
    elif no_access and kind != "bubblewrap":
        cause = "the user's sandbox.writable, sandbox.readable or sandbox.network would allow it"
    elif no_access:
        cause = "the user's sandbox.readable would open a credential or a socket"
    else:
        cause = (
            "other hosts are reached only through $HTTPS_PROXY; the user's sandbox.allow_hosts can list "
            "localhost:PORT, and sandbox.network opens all"
        )
    return f"the sandbox may have stopped it: {cause}. Or run what remains with unsandboxed=true"
