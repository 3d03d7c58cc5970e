"""A plain HTTP client for a broker's web port. It follows no redirect and tidies no path."""

import base64
import http.client
import json
import re
import time
from dataclasses import dataclass
from email.message import Message
from urllib.parse import quote, urlencode, urlsplit

from prometheus_client.parser import text_string_to_metric_families

HOSTILE = """<img src=x onerror="window.hacked=1">'&amp;{{7}}/%41?#饅"""


def segment(name):
    return quote(name, safe="")


def eventually(read, expected):
    """For what a client has set off without waiting for the broker's answer."""
    deadline = time.monotonic() + 60
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert found == expected


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Web:
    def __init__(self, url, login=None, timeout=60):
        self.url = url
        self._timeout = timeout
        self._login = login and "Basic " + base64.b64encode(login.encode()).decode()

    def request(self, method, path, body=None, headers=None):
        headers = {**({"Authorization": self._login} if self._login else {}), **(headers or {})}
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=self._timeout)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post_form(self, path, fields, headers=None):
        form = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
        return self.request("POST", path, urlencode(fields), form)

    def submit(self, action, **fields):
        """Post one of the console's forms, with the token that its page carries."""
        token = re.search(r'name="secret" value="(\w+)"', self.get("/admin/send.jsp").text)[1]
        return self.post_form(f"/admin/{action}.action", {**fields, "secret": token})

    def try_api(self, method, path, /, **body):
        data = json.dumps(body) if body else None
        return self.request(method, "/api/v1" + path, data, {"Content-Type": "application/json"})

    def api(self, method, path, /, **body):
        reply = self.try_api(method, path, **body)
        assert reply.status in (200, 204), reply.text
        return reply.json if reply.body else None

    def refusal(self, method, path, /, **body):
        reply = self.try_api(method, path, **body)
        return reply.status, reply.json["error"]["message"]

    def send(self, path, *bodies, **fields):
        for body in bodies:
            self.api("POST", f"{path}/messages", body=body, **fields)

    def messages(self, path, **query):
        return self.api("GET", f"{path}/messages?{urlencode(query)}")["items"]

    def bodies(self, path, **query):
        return [message["body"] for message in self.messages(path, **query)]

    def names(self, path):
        return [item["name"] for item in self.api("GET", path)["items"]]

    def pending(self, path):
        return self.api("GET", path)["pending"]

    def jolokia(self, call, headers=None):
        reply = self.request("POST", "/api/jolokia/", json.dumps(call), headers)
        assert reply.status == 200
        return reply.json

    def metrics(self):
        """Values by a tuple of the name and the labels' values, in the order of their names."""
        return {
            (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
        }
