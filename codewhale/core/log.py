"""The logger of every package. A session gives it a file."""

import logging

log = logging.getLogger("codewhale")
log.addHandler(logging.NullHandler())  # With no handler at all, Python would write over the screen.
