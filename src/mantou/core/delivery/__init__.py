"""Consumers, their credit, and the consumer group that hands messages to them."""
