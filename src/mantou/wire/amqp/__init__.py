"""AMQP 1.0: its types, frames and messages, with no sockets."""
