"""Fuzz targets for Mantou's own parsers. See README.md in this folder.

A target is a module with `seeds()`, a list of valid inputs; `TOKENS`, the words of its grammar;
and `check(data)`, which returns for any input unless it has found a bug.
"""

import importlib

TARGETS = (
    "selectors",
    "config",
    "stomp",
    "openwire",
    "mqtt",
    "amqp",
    "amqp_message",
    "export",
    "stomp_session",
    "openwire_session",
    "mqtt_session",
    "amqp_session",
)


def load(name):
    return importlib.import_module(f"fuzz.{name}_target")
