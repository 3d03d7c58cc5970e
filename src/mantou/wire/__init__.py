"""Each protocol's codec and its form of a message. No sockets, no clock and no sessions."""
