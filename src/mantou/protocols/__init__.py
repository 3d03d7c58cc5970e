"""Wire protocols. Each has a codec, which knows no socket, and a session over the core."""
