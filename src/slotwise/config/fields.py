"""The base and the field types of every table that users write."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from slotwise.model.units import parse_duration, parse_size

Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size, json_schema_input_type=str)]
Duration = Annotated[float, Field(ge=0), BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Period = Annotated[float, Field(gt=0), BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Cpus = Annotated[float, Field(ge=0.001, le=1_000_000)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
