"""Handlers that are declared with decorators, and run as a service. `mantou.Worker` is its face.

A worker has one connection, of the asyncio client. Plain handlers run on threads beside it.
"""
