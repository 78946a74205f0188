"""A program: restrict this process with Landlock, then become the command."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def main(limits: str, *argv: str) -> None:
    from py_landlock import AccessFs, Landlock, LandlockError

    writable, hidden, network = json.loads(limits)
    file_rights = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
    folder_rights = AccessFs(sum(AccessFs)) & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
    rules = Landlock(strict=False).add_path_rule("/", access=AccessFs.READ_DIR | AccessFs.EXECUTE)
    for readable in _all_but({Path(each) for each in hidden}):
        with suppress(LandlockError):  # it has just gone
            rules.add_path_rule(readable, access=AccessFs.READ_FILE)
    for path in (*writable, "/dev/null"):
        rules.add_path_rule(path, access=folder_rights if os.path.isdir(path) else file_rights)
    if network:
        rules.allow_all_network()
    rules.apply()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execvp(argv[0], argv)


def _all_but(hidden: set[Path]) -> list[Path]:
    """Landlock can only open, so a file is closed by opening all that lies beside the way to it."""
    way, beside = {folder for path in hidden for folder in path.parents}, list[Path]()
    for folder in way:
        with suppress(OSError):
            beside += [each for each in folder.iterdir() if not each.is_symlink()]
    return list(set(beside) - way - hidden) if hidden else [Path("/")]


if __name__ == "__main__":
    main(*sys.argv[1:])
