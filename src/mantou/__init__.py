"""Mantou: a message broker that stands in for ActiveMQ Classic, and its Python client."""
