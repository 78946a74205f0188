"""Setting up the process's file descriptors."""

import os
import resource
import sys
from contextlib import suppress

# macOS refuses a higher limit than this, even when its hard limit is infinite.
WANTED_DESCRIPTORS = 10_240


def raise_descriptor_limit() -> None:
    """A live agent holds a connection and its commands' pipes, and macOS starts us with room for only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # A few agents still work under the old limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def replace_closed_streams() -> None:
    """After `>&-` the next file that we opened would get descriptor 1, and with it our output."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            point_at_null(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w", closefd=False))


def inherited_descriptors() -> list[int]:
    """Those above stderr that our caller left open. Python's own are told apart by not being inheritable."""
    inherited = []
    with suppress(OSError):  # A container may have no /dev/fd.
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # The listing's own descriptor is closed by now.
                if descriptor > 2 and os.get_inheritable(descriptor):
                    inherited.append(descriptor)
    return inherited


def point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
