"""What tokens cost: the user's own prices, or else the list that comes with `genai-prices`. Nothing is fetched."""

import threading
from dataclasses import replace

from codexmcp.config.providers import KEY_VARIABLE_OF
from codexmcp.config.settings import ModelConfig, Price
from codexmcp.core.events import Usage
from codexmcp.core.imports import import_quickly

_HEAD_START_SECONDS = 0.1  # For the request, whose sending would have to share the interpreter with the import.


class Prices:
    def __init__(self, config: ModelConfig) -> None:
        self._stated = config.prices
        self._provider = config.provider if config.provider in KEY_VARIABLE_OF else None
        self._url = config.base_url or ""
        # A model's name alone says nothing of what a local server or a gateway charges for it.
        self._may_be_listed = bool(self._provider) or self._url.startswith("https://")
        self._is_warm = False
        self._loading = threading.Lock()

    def warm(self, model: str) -> None:
        """Has the list imported while the model works on its first reply."""
        if self._may_be_listed and not (self._is_warm or self._stated_for(model)):
            self._is_warm = True
            threading.Timer(_HEAD_START_SECONDS, self._load).start()

    def knows(self, model: str) -> bool:
        return self.priced(model, Usage(1, 1, 0, 1)).cost is not None

    def priced(self, model: str, usage: Usage) -> Usage:
        """The same with its cost, which is None if the price is not known."""
        if price := self._stated_for(model):
            fresh = usage.input_tokens - usage.cached_tokens
            millionths = fresh * price.input + usage.cached_tokens * price.cached + usage.output_tokens * price.output
            return replace(usage, cost=round(millionths / 1e6, 12))
        return replace(usage, cost=self._listed(model, usage) if self._may_be_listed else None)

    def _stated_for(self, model: str) -> Price | None:
        return self._stated.get(model) or self._stated.get("*")

    def _load(self) -> None:
        with self._loading:
            import_quickly("genai_prices.data")

    def _listed(self, model: str, usage: Usage) -> float | None:
        self._load()
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens, cache_read_tokens=usage.cached_tokens, output_tokens=usage.output_tokens
        )
        try:
            if self._provider:
                found = genai_prices.calc_price(tokens, model, provider_id=self._provider)
            else:
                found = genai_prices.calc_price(tokens, model, provider_api_url=self._url)
        except LookupError, ValueError:
            return None
        # The list also has entries with no price for tokens, which must not pass for free.
        return float(found.total_price) or (0.0 if model.endswith(":free") else None)
