"""The least that a broker can do for a confirmed send: write it, sync, and answer.

python floor.py OPENWIRE_PORT STOMP_PORT. The second port only accepts a login, to say it is up.
"""

import os
import socket
import sys
import threading

from mantou.wire.openwire import commands, negotiation
from mantou.wire.openwire.codec import encode
from mantou.wire.openwire.ids import BrokerId

PAGE = bytes(4096)
FILE_BYTES = 1024 * len(PAGE)
GREETING = encode(negotiation.offer(max_frame_bytes=len(PAGE), inactivity_ms=0), 12)
INTRODUCTION = encode(commands.BrokerInfo(broker_id=BrokerId("floor"), broker_name="floor"), 12)
RESPONSE = encode(commands.Response(), 12)[:-4]


def converse(connection, file):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(GREETING)
    stream, position = connection.makefile("rb"), 0
    while frame := stream.read(int.from_bytes(stream.read(4))):
        if frame[0] == commands.WireFormatInfo.TYPE:
            connection.sendall(INTRODUCTION)
            continue
        if frame[0] == commands.TextMessage.TYPE:
            position = (position + os.pwrite(file, frame, position)) % (FILE_BYTES - len(PAGE))
            os.fdatasync(file)
        if frame[5]:  # response required
            connection.sendall(RESPONSE + frame[1:5])


def accept_logins(server):
    while True:
        with server.accept()[0] as connection:
            connection.recv(len(PAGE))
            connection.sendall(b"CONNECTED\n\n\0")


def main():
    file = os.open("sends", os.O_RDWR | os.O_CREAT)
    for _ in range(FILE_BYTES // len(PAGE)):
        os.write(file, PAGE)
    os.fsync(file)
    openwire, stomp = (socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:])
    threading.Thread(target=accept_logins, args=[stomp], daemon=True).start()
    while True:
        with openwire.accept()[0] as connection:
            converse(connection, file)


main()
