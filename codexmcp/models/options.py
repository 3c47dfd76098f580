"""Which request fields one call may set. A steered model may have written the call, so they only tune the reply."""

import re
from collections.abc import Mapping
from math import isfinite
from typing import Any

from codexmcp.core.errors import ModelError
from codexmcp.core.text import printable, shorten

_TUNING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "parallel_tool_calls"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "verbosity", "text.verbosity"),
    *("reasoning_effort", "reasoning.effort", "reasoning.summary", "reasoning.max_tokens", "reasoning.enabled"),
    *("thinking.type", "thinking.budget_tokens", "enable_thinking", "chat_template_kwargs.enable_thinking"),
)
_GROUPS = frozenset(name.partition(".")[0] for name in _TUNING if "." in name)


def require_tuning(options: Mapping[str, Any], within: str = "") -> None:
    for key, value in options.items():
        name = f"{within}{key}"
        if name in _GROUPS:
            if not isinstance(value, dict | None):
                raise ModelError(f"The option {name!r} must be a dict.")
            require_tuning(value or {}, f"{name}.")
        elif name not in _TUNING or "." in key:
            raise ModelError(
                f"A call cannot set the option '{printable(shorten(name, 60))}'. It can set {', '.join(_TUNING)}, "
                "where a dot means a key of a dict. The user can set others in llm.options."
            )
        elif not all(map(_is_plain, value if name == "stop" and isinstance(value, list | tuple) else [value])):
            raise ModelError(f"The option {name!r} must be a finite number, a string, True, False or None.")


def searches_web(model: str) -> bool:
    """By the names that providers give such models. Text that is sent to one can reach any site."""
    return re.search(r"(?i):online\b|search|sonar|perplexity|\bcompound\b", model) is not None


def _is_plain(value: Any) -> bool:
    return isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)
