"""Where the client starts spans. A program without an OpenTelemetry provider pays for none."""

import sys

from mantou.client.spans import Tracer

_NO_TRACER = Tracer()


def tracer() -> Tracer:
    if "opentelemetry.trace" not in sys.modules:  # which whoever sets a provider has imported
        return _NO_TRACER
    from mantou.client.otel import active_tracer

    return active_tracer() or _NO_TRACER
