"""Write an activemq.xml around the few lines that a test is about."""

from pathlib import Path

from mantou.config.load import examine

SAMPLE = Path(__file__).with_name("conf")


def write(folder, inside="", attributes="", beans="", **beside):
    """`inside` begins on line 3. A keyword such as users_properties is a file beside it."""
    conf = folder / "conf"
    conf.mkdir(exist_ok=True)
    for name, text in beside.items():
        stem, _, suffix = name.rpartition("_")
        (conf / f"{stem.replace('_', '-')}.{suffix}").write_text(text, encoding="utf-8")
    (conf / "activemq.xml").write_text(
        '<beans xmlns="http://www.springframework.org/schema/beans">\n'
        f'<broker xmlns="http://activemq.apache.org/schema/core" {attributes}>\n'
        f"{inside}\n</broker>\n{beans}\n</beans>\n",
        encoding="utf-8",
    )
    return conf / "activemq.xml"


def usable(file, environment=None, **flags):
    loaded = examine(file, flags, environment or {})
    assert not loaded.errors
    return loaded


def refusal(file, environment=None, **flags):
    """The one reason why the file cannot be used."""
    (error,) = examine(file, flags, environment or {}).errors
    return error


def connectors(*uris, attributes=""):
    each = (f'<transportConnector uri="{uri.replace("&", "&amp;")}" {attributes}/>' for uri in uris)
    return f"<transportConnectors>{''.join(each)}</transportConnectors>"


def policies(*entries):
    return (
        "<destinationPolicy><policyMap><policyEntries>"
        f"{''.join(entries)}</policyEntries></policyMap></destinationPolicy>"
    )


def routes(*entries):
    return (
        "<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>"
        f"{''.join(entries)}"
        "</virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"
    )


def usage(attributes="", **limits):
    each = (f'<{name}><{name} limit="{limit}"/></{name}>' for name, limit in limits.items())
    return f"<systemUsage><systemUsage {attributes}>{''.join(each)}</systemUsage></systemUsage>"


def users(attributes="", **accounts):
    """Each keyword is a user, with a password and groups."""
    each = (
        f'<authenticationUser username="{name}" password="{password}" groups="{groups}"/>'
        for name, (password, groups) in accounts.items()
    )
    return (
        f"<simpleAuthenticationPlugin {attributes}><users>{''.join(each)}</users>"
        "</simpleAuthenticationPlugin>"
    )


def rights(*entries, rest=""):
    each = "".join(f"<authorizationEntry {entry}/>" for entry in entries)
    return (
        "<authorizationPlugin><map><authorizationMap>"
        f"<authorizationEntries>{each}</authorizationEntries>{rest}"
        "</authorizationMap></map></authorizationPlugin>"
    )


def plugins(*each):
    return f"<plugins>{''.join(each)}</plugins>"


def bean(java_class, id="it", **properties):
    each = "".join(
        f'<property name="{name}" value="{value.replace("&", "&amp;")}"/>'
        for name, value in properties.items()
    )
    return f'<bean id="{id}" class="{java_class}">{each}</bean>'


def with_script(folder, text):
    (folder / "bin").mkdir()
    (folder / "bin/env").write_text(text)
