"""Look values up by destination name, where names may hold wildcards.

Agrees with `Address.matches`: `*` is one segment, and a last `>` is any number, none included.
Every walk is a loop, so a name's length never meets the recursion limit.
"""

from typing import Generic, TypeVar

from mantou.core.model.address import ANY_REST, Address, Kind

T = TypeVar("T")


class _Node(Generic[T]):
    __slots__ = ("children", "values")

    def __init__(self) -> None:
        self.children: dict[str, _Node[T]] = {}
        # Keyed by identity, in order of arrival: values need not be hashable.
        self.values: dict[int, T] = {}


def _distinct(nodes: list[_Node[T]]) -> list[T]:
    found: dict[int, T] = {}
    for node in nodes:
        found.update(node.values)
    return list(found.values())


class PatternMap(Generic[T]):
    """A trie of names. A name holds any number of values, each object once."""

    __slots__ = ("_roots",)

    def __init__(self) -> None:
        self._roots: dict[Kind, _Node[T]] = {}

    def __bool__(self) -> bool:
        return bool(self._roots)

    def add(self, address: Address, value: T) -> None:
        node = self._roots.setdefault(address.kind, _Node())
        for segment in address.segments():
            child = node.children.get(segment)
            if child is None:
                child = node.children[segment] = _Node()
            node = child
        node.values[id(value)] = value

    def remove(self, address: Address, value: T) -> None:
        """Take out `value`, or else one that equals it. Does nothing if there is none."""
        node = self._roots.get(address.kind)
        if node is None:
            return
        root = node
        path: list[tuple[_Node[T], str]] = []
        for segment in address.segments():
            if segment not in node.children:
                return
            path.append((node, segment))
            node = node.children[segment]
        key = id(value)
        if key not in node.values:
            key = next((key for key, held in node.values.items() if held == value), key)
        node.values.pop(key, None)
        for parent, segment in reversed(path):
            if node.values or node.children:
                return
            del parent.children[segment]
            node = parent
        if not root.children:
            del self._roots[address.kind]

    def values(self) -> list[T]:
        nodes = list(self._roots.values())
        for node in nodes:  # The list grows as it is walked.
            nodes.extend(node.children.values())
        return _distinct(nodes)

    def matching(self, address: Address) -> list[T]:
        """The values of all names that cover a concrete address, the most specific first."""
        return _distinct(self._covering(address))

    def covered_by(self, pattern: Address) -> list[T]:
        """The values of the concrete names that `pattern` covers."""
        root = self._roots.get(pattern.kind)
        level = [root] if root else []
        for segment in pattern.segments():
            if segment == ANY_REST:
                for node in level:  # The list grows as it is walked.
                    level.extend(self._concrete_children(node))
            elif segment == "*":
                level = [child for node in level for child in self._concrete_children(node)]
            else:
                level = [node.children[segment] for node in level if segment in node.children]
        return _distinct(level)

    @staticmethod
    def _concrete_children(node: _Node[T]) -> list[_Node[T]]:
        return [child for name, child in node.children.items() if name not in ("*", ANY_REST)]

    def _covering(self, address: Address) -> list[_Node[T]]:
        root = self._roots.get(address.kind)
        if root is None:
            return []
        segments = address.segments()
        end = len(segments)
        found = []
        # Depth first, with the less specific branches pushed first so that they come out last.
        stack = [(root, 0)]
        while stack:
            node, depth = stack.pop()
            children = node.children
            if ANY_REST in children:
                stack.append((children[ANY_REST], end))
            if depth == end:
                if node.values:
                    found.append(node)
                continue
            if "*" in children:
                stack.append((children["*"], depth + 1))
            segment = segments[depth]
            if segment in children and segment not in ("*", ANY_REST):
                stack.append((children[segment], depth + 1))
        return found
