"""A program: restrict this process with Landlock, then become the command."""

import json
import os
import signal
import sys


def main(limits: str, *argv: str) -> None:
    from py_landlock import AccessFs, Landlock

    writable, network = json.loads(limits)
    file_rights = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
    folder_rights = AccessFs(sum(AccessFs)) & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
    rules = Landlock(strict=False).allow_read("/").allow_execute("/")
    for path in (*writable, "/dev/null"):
        rules.add_path_rule(path, access=folder_rights if os.path.isdir(path) else file_rights)
    if network:
        rules.allow_all_network()
    rules.apply()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(*sys.argv[1:])
