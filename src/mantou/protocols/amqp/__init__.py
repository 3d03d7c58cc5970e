"""AMQP 1.0: a connection, its sessions and their links."""
