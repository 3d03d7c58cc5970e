"""Messages cross between this client and ActiveMQ's Java client with their types intact."""

from pathlib import Path

from mantou import Byte, Char, Float, Long, Short
from tests.support.java import compile_java
from tests.support.process import PATIENCE_S

TEXT = "馒头 🥟 \0"
VALUES = {
    "boolean": True,
    "byte": Byte(-1),
    "short": Short(2),
    "int": 3,
    "long": Long(4),
    "huge": Long(2**40),
    "float": Float(0.5),
    "double": 0.1,
    "string": TEXT,
}
MAP = VALUES | {"char": Char("x"), "bytes": b"\0\xff"}
IN_JAVA = (
    "double=Double:0.1, float=Float:0.5, huge=Long:1099511627776, int=Integer:3, long=Long:4, "
    "short=Short:2, string=String:intact"
)


def typed(value):
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), value)


def test_types_survive_the_way_to_java_and_the_way_back(broker, queue):
    bodies = [TEXT, b"\0\xff", MAP, [Long(4), TEXT]]
    program = compile_java(Path(__file__).with_name("Mirror.java"))
    with program.start("Mirror", broker.url, queue.name, len(bodies)) as java:
        for body in bodies:
            # A plain int that needs more than 32 bits becomes a long.
            reply = queue.request(body, properties=VALUES | {"huge": 2**40}, timeout=PATIENCE_S)
            assert typed(reply.body) == typed(body)
            assert typed(reply.properties) == typed(VALUES)
        lines = java.succeed()
    start = "boolean=Boolean:true, byte=Byte:-1"
    assert lines[1::2] == [f"properties {{{start}, {IN_JAVA}}}"] * len(bodies)
    assert lines[::2] == [
        "text String:intact",
        "bytes [0, -1]",
        f"map {{{start}, bytes=[0, -1], char=Character:x, {IN_JAVA}}}",
        "stream Long:4 String:intact",
    ]
