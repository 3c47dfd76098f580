"""Adds OpenTelemetry as a view of the events, if the user has set up an SDK. Otherwise it imports and adds nothing."""

import os
import sys

from codexmcp.core.events import Emit
from codexmcp.core.secrets import Secrets


def traced(emit: Emit, secrets: Secrets) -> Emit:
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return emit
    from codexmcp.core.spans import Spans, has_sdk

    return Spans(emit, secrets) if has_sdk() else emit
