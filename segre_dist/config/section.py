"""What all groups of settings share, and how a setting says which stored results it affects."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

Share = Annotated[float, Field(ge=0, le=1)]
Result = Literal["candidates", "weights", "validation", "predictions"]
EVERYTHING: tuple[Result, ...] = get_args(Result)


class Affects:
    """A setting is not `stamped` if an input's hash stands for it, as for a path, or if it may change in mid-run."""

    def __init__(self, *results: Result, stamped: bool = True) -> None:
        self.results, self.stamped = results, stamped


NOTHING, HASHED = Affects(), Affects(*EVERYTHING, stamped=False)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
    affects: ClassVar[Affects] = Affects(*EVERYTHING)  # for each setting that is not annotated with its own

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo, list[Affects]]]:
        """Each setting's dotted key, value, field and effects."""
        for name, field in type(self).model_fields.items():
            if isinstance(value := getattr(self, name), Section):
                yield from value.walk(f"{prefix}{name}.")
            else:
                yield (
                    prefix + name,
                    value,
                    field,
                    [x for x in field.metadata if isinstance(x, Affects)] or [self.affects],
                )

    def flat(self) -> dict[str, Any]:
        return {key: value for key, value, *_ in self.walk()}

    def changed(self, **changes: Any) -> Self:
        """A copy with other values, which are not checked. A section takes a dictionary of its own changes."""
        inner = {name: getattr(self, name).changed(**x) for name, x in changes.items() if isinstance(x, dict)}
        return self.model_copy(update=changes | inner)
