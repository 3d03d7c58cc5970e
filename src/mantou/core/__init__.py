"""Messaging semantics, shared by every protocol. No sockets, no SQL and no wall clock."""
