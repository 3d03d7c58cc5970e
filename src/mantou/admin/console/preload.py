"""Read all that the console needs from disk, so that no request has the event loop do it."""

from importlib import import_module

import jinja2

from mantou.admin.console.rendering import _STATIC_TYPES, _environment, _static_text


def read_files() -> None:
    """This blocks. A template is still compiled only when it is first shown."""
    environment = _environment()
    loader = environment.loader
    assert loader is not None
    sources = {name: loader.get_source(environment, name)[0] for name in loader.list_templates()}
    environment.loader = jinja2.DictLoader(sources)
    for name in _STATIC_TYPES:
        _static_text(name)
    for module in ("jinja2.debug", "encodings.unicode_escape"):
        import_module(module)
