"""`mantou passwd`: hash a password. It is never an argument, which other users could see."""

import sys

import click

from mantou.security.passwords import hash_password


@click.command("passwd")
@click.argument("user", required=False)
def command(user: str | None) -> None:
    """Hash a password, for users.properties, jetty-realm.properties or <authenticationUser>.

    The password is asked for, or is the first line of standard input. With USER, the output is a
    line for users.properties.

    \b
    Example:
      mantou passwd alice >> conf/users.properties
    """
    if sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        try:
            password = sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise click.ClickException("The password is not UTF-8 text.") from None
    if not password:
        raise click.ClickException("The password is empty. Type one, or pipe it in.")
    hashed = hash_password(password)
    if user is None:
        click.echo(hashed)
        return
    from javaproperties import escape

    click.echo(f"{escape(user)}={hashed}")
