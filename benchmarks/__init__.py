"""Mantou beside other brokers: see README.md in this folder."""
