"""The kinds of value that settings are declared with, as people type them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _yes_or_no(value: Any) -> Any:
    return {"yes": True, "no": False}.get(value.lower(), value) if isinstance(value, str) else value


Flag = Annotated[bool, BeforeValidator(_yes_or_no, json_schema_input_type=bool | Literal["yes", "no"])]
Lower = BeforeValidator(lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
