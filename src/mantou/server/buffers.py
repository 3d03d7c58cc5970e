"""What lies in a socket's buffers. It shows whether a peer is alive, without a read."""

import asyncio
import sys
from array import array
from contextlib import suppress
from typing import NamedTuple


class Buffered(NamedTuple):
    unread_bytes: int
    unsent_bytes: int


def measure(transport: asyncio.Transport) -> Buffered | None:
    """None if the system does not tell."""
    if sys.platform == "win32" or transport.is_closing():
        return None
    import fcntl
    import termios

    descriptor = transport.get_extra_info("socket").fileno()
    unread, unsent = array("i", [0]), array("i", [0])
    try:
        fcntl.ioctl(descriptor, termios.FIONREAD, unread)
    except OSError:
        return None
    with suppress(OSError):  # Only Linux answers this for a socket.
        fcntl.ioctl(descriptor, termios.TIOCOUTQ, unsent)
    # TLS goes on reading for a while, into a buffer of its own.
    encrypted_bytes = getattr(transport, "get_read_buffer_size", int)()
    return Buffered(unread[0] + encrypted_bytes, unsent[0] + transport.get_write_buffer_size())
