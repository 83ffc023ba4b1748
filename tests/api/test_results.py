"""The API's result types tell the truth about the objects that a caller gets."""

import dataclasses
import types
import typing

import pytest

from scaling.analysis.remarks import Remark
from scaling.api import results
from scaling.interface.results import CommandResult
from scaling.report.exports import to_plain_data
from scaling.tune.notes import NotStarted
from scaling.tune.outcome import ChangeRow, SearchOutcome


def assert_is_of_type(value, annotation):
    arguments = typing.get_args(annotation)
    if annotation is typing.Any or (value is None and types.NoneType in arguments):
        return
    if isinstance(annotation, types.UnionType):
        assert_is_of_type(value, arguments[0])
    elif arguments:
        assert type(value) is typing.get_origin(annotation)
        for item in value.values() if isinstance(value, dict) else value:
            assert_is_of_type(item, arguments[-1])
    elif dataclasses.is_dataclass(annotation):
        assert type(value) is annotation
        for name, field_type in field_types(annotation).items():
            assert_is_of_type(getattr(value, name), field_type)
    else:
        assert isinstance(value, int | float if annotation is float else annotation)


def field_types(record_type):
    hints = typing.get_type_hints(record_type)
    return {field.name: hints[field.name] for field in dataclasses.fields(record_type)}


def json_shape(annotation):
    """The shape of the JSON that `to_plain_data` makes of a value of this type."""
    arguments = typing.get_args(annotation)
    if isinstance(annotation, types.UnionType):
        return ("optional", json_shape(arguments[0]))
    if typing.get_origin(annotation) is dict:
        return ("dict", json_shape(arguments[1]))
    if arguments:
        return ("list", json_shape(arguments[0]))
    if hasattr(annotation, "remedies") and issubclass(annotation, Remark):
        return {"code": str, "message": str, "remedies": json_shape(field_types(annotation)["remedies"])}
    if isinstance(annotation, type) and issubclass(annotation, Remark):
        return str
    if dataclasses.is_dataclass(annotation):
        return {name: json_shape(field_type) for name, field_type in field_types(annotation).items()}
    return annotation


def types_within(annotation):
    yield typing.get_origin(annotation) or annotation
    parts = field_types(annotation).values() if dataclasses.is_dataclass(annotation) else typing.get_args(annotation)
    for part in parts:
        yield from types_within(part)


@pytest.mark.parametrize("result_type", results.BaseResult.__subclasses__())
def test_a_result_type_has_the_fields_of_the_json_in_the_form_of_the_json(result_type):
    original = next(base for base in result_type.__mro__ if base.__module__ != results.__name__)
    assert json_shape(result_type) == json_shape(original)
    plain_types = {str, int, float, bool, list, dict, types.NoneType, types.UnionType, typing.Any}
    for part in set(types_within(result_type)) - plain_types:
        assert dataclasses.is_dataclass(part) and not issubclass(part, Remark)


def test_a_search_that_was_read_back_from_a_job_has_attributes_too():
    change = ChangeRow(override="amp=true", kind="numerics", gain=1.5, same_loss=None)
    stored = to_plain_data(SearchOutcome(message=NotStarted(), gain_ci=(1.4, 1.6), changes=[change]))
    result = results.typed_result(results.TuneResult, CommandResult(stored, [], []), "")
    assert result.changes[0].gain == 1.5 and result.gain_ci == [1.4, 1.6] and result.message == NotStarted().text()
    assert_is_of_type(result, results.TuneResult)
