"""Apply `jolokia-access.xml`.

`<commands>` says what is allowed in general, and `<allow>` adds to that. What `<deny>` names is
always refused: ActiveMQ's stock policy allows every operation, and then denies those that destroy.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from aiohttp import web

from mantou.admin.activemq.jolokia.names import Keys, ObjectName, canonical
from mantou.admin.errors import InvalidRequest
from mantou.core.model.errors import AccessDenied
from mantou.security.web_rules import JolokiaPolicy, MBeanEntry, is_in

# The policy's patterns are regular expressions, whose work grows fast with a name's length.
_MAX_NAME_LENGTH = 500

_Entries = list[tuple[ObjectName, MBeanEntry]]


class Restrictor:
    def __init__(self, policy: JolokiaPolicy) -> None:
        self._policy = policy
        self._allowed = [(ObjectName.parse(entry.name), entry) for entry in policy.allowed]
        self._denied = [(ObjectName.parse(entry.name), entry) for entry in policy.denied]
        hidden = map(ObjectName.parse, policy.hidden)
        self._hidden = [replace(name, allows_more_keys=True) for name in hidden]
        self._origins = [re.sub(r"[?\[]", r"[\g<0>]", origin) for origin in policy.origins]

    def check_client(self, request: web.Request) -> None:
        policy, peer = self._policy, request.remote
        if policy.networks is not None and not (
            peer and any(is_in(peer, network) for network in policy.networks)
        ):
            raise _refusal(f"No access from client {peer} allowed", "<remote>")
        if not policy.needs_origin:
            return
        origin = request.headers.get("Origin", request.headers.get("Referer"))
        if origin is None:
            raise _refusal("Send an Origin header, such as http://localhost", "<strict-checking>")
        if self._origins and not any(fnmatchcase(origin, each) for each in self._origins):
            raise _refusal(f"Origin {origin} is not allowed to call this agent", "<allow-origin>")

    def check_command(self, command: str, method: str) -> None:
        """A read or an exec is judged further by what it names."""
        if self._policy.methods is not None and method.lower() not in self._policy.methods:
            raise _refusal(f"HTTP method {method.lower()} is not allowed", "<http>")
        if command not in ("read", "exec") and not self._has(command):
            raise _refusal(f"Command type {command} is not allowed", "<commands>")

    def check_attribute(self, keys: Keys, name: str) -> None:
        def names_it(entry: MBeanEntry) -> bool:
            return _is_among(name, entry.attributes)

        self._check("read", keys, f"Reading attribute {name}", names_it, names_it)

    def check_operation(self, keys: Keys, name: str) -> None:
        bare = name.partition("(")[0]

        def allows(entry: MBeanEntry) -> bool:
            """The caller may write anything as a signature, so a pattern must fit the name too."""
            listed = entry.operations
            return name in listed or (_is_among(name, listed) and _is_among(bare, listed))

        def denies(entry: MBeanEntry) -> bool:
            """However the signature is spelled, or left out."""
            listed = entry.operations
            is_overload = any(each.partition("(")[0] == bare for each in listed)
            return is_overload or _is_among(name, listed) or _is_among(bare, listed)

        self._check("exec", keys, f"Operation {name}", allows, denies)

    def shows(self, keys: Keys) -> bool:
        return not any(name.matches(keys) for name in self._hidden)

    def _check(
        self,
        command: str,
        keys: Keys,
        what: str,
        allows: Callable[[MBeanEntry], bool],
        denies: Callable[[MBeanEntry], bool],
    ) -> None:
        if len(what) > _MAX_NAME_LENGTH:
            raise InvalidRequest("No attribute or operation has so long a name.")
        if any(map(denies, _entries_for(keys, self._denied))):
            section = "<deny>"
        elif self._has(command) or any(map(allows, _entries_for(keys, self._allowed))):
            return
        else:
            section = "<commands> and <allow>"
        raise _refusal(f"{what} is forbidden for MBean {canonical(keys)}", section)

    def _has(self, command: str) -> bool:
        return self._policy.commands is None or command in self._policy.commands


def _entries_for(keys: Keys, entries: _Entries) -> list[MBeanEntry]:
    """An entry with the MBean's very name comes before the patterns."""
    matching = [(name, entry) for name, entry in entries if name.matches(keys)]
    exact = [entry for name, entry in matching if not name.is_pattern]
    return exact or [entry for _, entry in matching]


def _is_among(name: str, listed: frozenset[str]) -> bool:
    patterns = (each.replace("*", ".*") for each in listed if "*" in each)
    return name in listed or any(re.fullmatch(each, name, re.DOTALL) for each in patterns)


def _refusal(text: str, section: str) -> AccessDenied:
    return AccessDenied(f"{text}. See {section} in jolokia-access.xml.")
