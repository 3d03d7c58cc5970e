"""Refusals as Jolokia reports them: a status and a Java class, inside a reply that says 200."""

from mantou.admin.errors import NotFound, status_and_code
from mantou.core.model.errors import BrokerError

_JAVA_CLASSES = {
    400: "java.lang.IllegalArgumentException",
    403: "java.lang.SecurityException",
    404: "javax.management.InstanceNotFoundException",
    501: "java.lang.UnsupportedOperationException",
}


class NoSuchAttribute(NotFound):
    """The MBean exists, and the attribute, or the path into it, does not."""


def describe(error: BrokerError) -> dict[str, object]:
    status, java_class = status_and_code(error)[0], _java_class(error)
    return {
        "status": status if status in (400, 403, 404) else 500,
        "error_type": java_class,
        "error": f"{java_class} : {error}",
    }


def as_value(error: BrokerError) -> str:
    """What stands in an attribute's place under `ignoreErrors`."""
    return f"ERROR: {error} (class {_java_class(error)})"


def _java_class(error: BrokerError) -> str:
    if isinstance(error, NoSuchAttribute):
        return "javax.management.AttributeNotFoundException"
    return _JAVA_CLASSES.get(status_and_code(error)[0], "java.lang.IllegalStateException")
