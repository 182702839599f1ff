"""What a stored result depends on. The settings say that themselves, so a new one counts unless it says otherwise."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Self

from segre_dist.config import Config
from segre_dist.config.section import Result
from segre_dist.store.records import digest

UNKNOWN = "unknown"  # in a stamp of an earlier release, which did not record it
# These only allow what would be done anyway.
CONSENTS = {("data.truncation", "head"): None, ("data.overlap", "keep"): "stop"}


@dataclass(frozen=True)
class Stamp:
    values: dict[str, Any]
    defaults: dict[str, Any]  # what a record that is older than a setting had. An input has none

    @classmethod
    def of(cls, config: Config, *results: Result, planned: bool = False) -> Self:
        """A `planned` one names a result before its inputs are read, and so has the settings that are not stamped."""
        values, defaults = {}, {}
        for key, value, field, effects in config.walk():
            if any(set(results) & set(one.results) and (one.stamped or planned) for one in effects):
                values[key], defaults[key] = CONSENTS.get((key, value), value), field.default
        return cls(values, defaults)

    def __or__(self, inputs: Mapping[str, Any]) -> Self:
        return replace(self, values=self.values | dict(inputs))

    def resolved(self, prefix: str, used: Any) -> Self:
        """With the values of the dataclass `used` for those settings that may leave them open."""
        own = {prefix + one.name: one for one in fields(used) if prefix + one.name in self.values}
        defaults = {key: one.default for key, one in own.items() if one.default is not MISSING}
        return type(self)(
            self.values | {key: getattr(used, one.name) for key, one in own.items()}, self.defaults | defaults
        )

    def without(self, *prefixes: str) -> Self:
        return replace(self, values={key: x for key, x in self.values.items() if not key.startswith(prefixes)})

    def differences(self, stored: Mapping[str, Any]) -> list[str]:
        pairs = {key: (stored.get(key, self.defaults.get(key, UNKNOWN)), now) for key, now in self.values.items()}
        return [f"{key} was {was} and is now {now}" for key, (was, now) in pairs.items() if was not in (now, UNKNOWN)]

    def short_hash(self) -> str:
        """Without the defaults, so that a new setting changes none."""
        return digest({key: x for key, x in self.values.items() if x != self.defaults.get(key, UNKNOWN)})[:10]
