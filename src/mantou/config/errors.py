"""The one error that reading a configuration raises."""


class ConfigError(Exception):
    """The broker must not start. Each line of the text names a place, a cause and a fix."""
