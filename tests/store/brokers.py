"""Ask a running broker what an operator would."""

import json
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from tests.support.process import clean_environment
from tests.support.serve import MANTOU


def get(broker, path):
    try:
        response = build_opener(ProxyHandler({})).open(broker.http_url + path, timeout=30)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def is_ready(broker):
    try:
        return get(broker, "/readyz")[0] == 200
    except OSError:
        return False


def role(broker):
    return json.loads(get(broker, "/readyz")[1])["role"]


def mantou(*arguments, **options):
    command = [*MANTOU, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=clean_environment(), **options
    )
