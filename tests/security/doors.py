"""The same few actions through the Java client, STOMP and HTTP, always over TLS.

An action returns what it received, or raises Refused. The word of `send` is the text; that of
`subscribe` and `unsubscribe` is the client ID of the durable subscription "sub".
"""

import base64
import json
import urllib.error
import urllib.request
from contextlib import closing
from urllib.parse import quote

from tests.protocols.stomp.wire import PERSISTENT, Client
from tests.security.certificates import client_context


class Refused(Exception):
    pass


class Java:
    def __init__(self, actor, port, key_store=""):
        self._actor = actor
        self._where = [f"ssl://localhost:{port}", str(key_store)]

    def act(self, login, action, destination, word=""):
        self._actor.tell("\t".join([*self._where, *login, action, destination, word]))
        outcome, text = self._actor.expect(r"^(done|refused) (.*)").groups()
        if outcome == "refused":
            raise Refused(text)
        return text


class Stomp:
    def __init__(self, keys, port, holder=None):
        self._context = client_context(keys, holder)
        self._port = port

    def open(self):
        client = Client(self._port)
        client.socket = self._context.wrap_socket(client.socket, server_hostname="localhost")
        return client

    def act(self, login, action, destination, word=""):
        members = ("/" + member.replace("://", "/") for member in destination.split(","))
        headers = {"destination": ",".join(members), "id": "1", "receipt": "1"}
        hello = {"accept-version": "1.2", "login": login[0], "passcode": login[1]}
        if action.endswith("subscribe"):
            hello["client-id"] = word
            headers["activemq.subscriptionName"] = "sub"
        with closing(self.open()) as client:
            client.post("CONNECT", hello)
            _answer(client, "CONNECTED")
            if action == "send":
                client.post("SEND", headers | PERSISTENT, word)
            else:
                client.post("UNSUBSCRIBE" if action == "unsubscribe" else "SUBSCRIBE", headers)
            try:
                return _answer(client, "MESSAGE" if action == "receive" else "RECEIPT").text
            finally:
                client.post("DISCONNECT", {"receipt": "2"})
                while client.read():
                    pass


def _answer(client, command):
    while (frame := client.read()) and frame.command not in (command, "ERROR"):
        pass
    if frame is None or frame.command == "ERROR":
        raise Refused(frame.get("message") if frame else "The broker hung up.")
    return frame


class Http:
    def __init__(self, keys, port, holder=None):
        secure = urllib.request.HTTPSHandler(context=client_context(keys, holder))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
        self._root = f"https://localhost:{port}"

    def request(self, login, method, path, body=None):
        headers = {"Content-Type": "application/json"}
        if login:
            headers["Authorization"] = (
                "Basic " + base64.b64encode(":".join(login).encode()).decode()
            )
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._root + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(f"{error.code} {error.read().decode()}") from None

    def act(self, login, action, destination, word=""):
        kind, _, name = destination.partition("://")
        messages = f"/api/v1/{kind}s/{quote(name, safe='')}/messages"
        subscription = f"/api/v1/subscriptions/{word}/sub"
        rest = f"/api/message?destination={quote(destination, safe='')}&oneShot=true"
        request = {
            "send": ("POST", messages, {"body": word}),
            "consume": ("GET", f"{rest}&readTimeout=1"),
            "receive": ("GET", rest),
            "subscribe": ("PUT", subscription, {"topic": name}),
            "unsubscribe": ("DELETE", subscription),
        }[action]
        return self.request(login, *request)
