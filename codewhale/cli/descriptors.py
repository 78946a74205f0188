"""Setting up the process's file descriptors, before any command runs."""

import resource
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
