"""Write Jetty's files around the few lines that a test is about."""

from tests.config.files import bean, write

JETTY = "org.eclipse.jetty."
USERS = "olga: pw, admin\nvic: pw, user\nmona: pw, monitor\n"
REALM = bean(JETTY + "security.HashLoginService", "realm", config="jetty-realm.properties")


def holding(java_class, id="it", **members):
    """Each keyword is a property, with the XML of its value."""
    each = "".join(f'<property name="{name}">{xml}</property>' for name, xml in members.items())
    return f'<bean id="{id}" class="{java_class}">{each}</bean>'


def constraint(paths, roles, data=0, login="true", **mapping):
    demand = bean(
        JETTY + "util.security.Constraint",
        roles=roles,
        authenticate=login,
        dataConstraint=str(data),
    )
    values = {name: f"<value>{value}</value>" for name, value in mapping.items()}
    path = f"<value>{paths}</value>"
    return holding(JETTY + "security.ConstraintMapping", constraint=demand, pathSpec=path, **values)


PAGES = constraint("/,*.jsp", "user,admin") + constraint("*.action", "admin")


def call(target, method, *arguments):
    return holding(
        "org.springframework.beans.factory.config.MethodInvokingFactoryBean",
        targetObject=f'<ref bean="{target}"/>',
        targetMethod=f"<value>{method}</value>",
        arguments=f"<list>{''.join(f'<value>{each}</value>' for each in arguments)}</list>",
    )


def address_filter(**calls):
    handler = bean(JETTY + "server.handler.InetAccessHandler", "filter")
    return handler + "".join(call("filter", method, value) for method, value in calls.items())


def application(name, path=None):
    folder = f"${{activemq.home}}/webapps/{name}"
    return bean(JETTY + "webapp.WebAppContext", contextPath=path or f"/{name}", resourceBase=folder)


def with_jetty(folder, beans, **beside):
    return write(
        folder,
        beans='<import resource="jetty.xml"/>',
        jetty_xml=f"<beans>{beans}</beans>",
        jetty_realm_properties=USERS,
        **beside,
    )


def with_descriptor(folder, inside):
    path = folder / "webapps/api/WEB-INF/web.xml"
    path.parent.mkdir(parents=True)
    path.write_text(f"<web-app>{inside}</web-app>")
    return with_jetty(folder, application("admin") + application("api"))


def put(path, *roles):
    items = "".join(f"<Item>{role}</Item>" for role in roles)
    return (
        f'<Call name="put"><Arg>{path}</Arg><Arg><Call class="{JETTY}security.Constraint" '
        f'name="from"><Arg><Array>{items}</Array></Arg></Call></Arg></Call>'
    )


def with_configure(folder, puts="", steps="", properties=""):
    """As from ActiveMQ 6.3. `puts` go into the security handler, and `steps` into the server."""
    file = write(
        folder,
        beans=bean("org.apache.activemq.spring.jetty.JettyServerBean"),
        jetty_spring_properties=f"jettyXmlFiles=server.xml\njettyHttpXmlFiles=http.xml\n{properties}",
        users_properties="olga=pw\nvic=pw\nmona=pw",
        groups_properties="admin=olga\nuser=vic\nmonitor=mona",
    )
    (file.parent / "jetty").mkdir()
    files = {
        "server.xml": f"""<New id="logins" class="{JETTY}security.jaas.JAASLoginService"/>
            <Call name="insertHandler"><Arg><New class="{JETTY}security.SecurityHandler$PathMapped">
            <Set name="loginService"><Ref refid="logins"/></Set>{puts}</New></Arg></Call>{steps}""",
        "http.xml": f"""<Call name="addConnector"><Arg><New class="{JETTY}server.ServerConnector">
            <Set name="host" property="jetty.http.host"/>
            <Set name="port"><Property name="jetty.http.port" default="9"/></Set>
            </New></Arg></Call>""",
    }
    for name, inside in files.items():
        (file.parent / "jetty" / name).write_text(
            '<!DOCTYPE Configure PUBLIC "-//Jetty//Configure//EN" "configure.dtd">'
            f'<Configure id="Server" class="{JETTY}server.Server">{inside}</Configure>'
        )
    return file
