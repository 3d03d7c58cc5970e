"""Queues, topics and durable subscriptions, and the routes that lead to them."""
