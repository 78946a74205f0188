"""A program that holds a checkout's namespaces open, until the socket on its stdin closes.

It mounts the caches' overlays. Then it answers each request with a new socket, which belongs to the checkout's
loopback wherever it is used. It imports nothing of ours, so that it starts quickly and stays small.
"""

import ctypes
import os
import socket
import sys


def mount_overlay(lower: str, folder: str) -> bool:
    # The layers are named by descriptor, since a comma or a colon in a path would end the option.
    layers = [os.open(path, os.O_RDONLY) for path in (lower, f"{folder}/upper", f"{folder}/work")]
    options = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{},userxattr"
    target = os.fsencode(f"{folder}/merged")
    result: int = ctypes.CDLL(None).mount(b"overlay", target, b"overlay", 0, options.format(*layers).encode())
    for layer in layers:
        os.close(layer)
    return result == 0


def main(*overlays: str) -> None:
    """The arguments come in threes: a cache's name, the user's folder, and the folder of its overlay."""
    mounted = []
    for name, lower, folder in zip(overlays[::3], overlays[1::3], overlays[2::3], strict=True):
        if os.access(lower, os.R_OK) and mount_overlay(lower, folder):
            mounted.append(name)
    link = socket.socket(fileno=0)
    link.send(" ".join([str(os.getpid()), *mounted]).encode())
    while family := link.recv(1):
        try:
            with socket.socket(family[0]) as made:
                socket.send_fds(link, [b"+"], [made.fileno()])
        except OSError:
            link.send(b"-")


if __name__ == "__main__":
    main(*sys.argv[1:])
