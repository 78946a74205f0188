"""A layout as a profile for macOS's `sandbox-exec`. The last rule that matches a path decides."""

from collections.abc import Iterable

from codewhale.safety.sandbox.confinement import Access, Confinement

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.trustd.agent"))"""
# These come after the layout's rules, which would close them again. The loader reads the root folder itself.
_DEVICES = """\
(allow file-read* (literal "/") (subpath "/dev"))
(allow file-write* file-ioctl
    (literal "/dev/null") (literal "/dev/ptmx") (subpath "/dev/fd") (regex #"^/dev/ttys[0-9]+"))"""
_OPEN_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip))
(allow system-socket)"""
_RULES = {
    Access.CLOSED: "(deny file-read* file-write* {0})",
    Access.READ: "(allow file-read* {0}) (deny file-write* {0})",
    Access.WRITE: "(allow file-read* file-write* {0})",
}


def command_line(program: str, confinement: Confinement, ports: Iterable[int] | None) -> list[str]:
    """`ports` are those of the loopback that it may connect to. None leaves the network open."""
    parameters: list[str] = []

    def quoted(path: str) -> str:
        """Paths go in as parameters, so that no name can become a part of the profile."""
        name = f"P{len(parameters)}"
        parameters.append(f"-D{name}={path}")
        return f'(param "{name}")'

    rules = [_BASE]
    for path, access in confinement.layout.changes():
        rules.append(_RULES[access].format(f"(subpath {quoted(path)})"))
    for folder in confinement.layout.pinned_folders():
        rules.append(f"(deny file-write-unlink (literal {quoted(folder)}))")
    rules.append(_DEVICES)
    if ports is None:
        rules.append(_OPEN_NETWORK)
    else:
        rules += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    return [program, "-p", "\n".join(rules), *parameters, "--"]
