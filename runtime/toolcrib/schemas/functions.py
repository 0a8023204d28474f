"""A Python callable's parameters: the schema that describes them, and JSON turned into their types."""

import collections.abc
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import docstring_parser
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, core_schema, to_json

from toolcrib.core.errors import ToolcribError, dotted
from toolcrib.core.jsontext import Json
from toolcrib.core.result import Halt, invalid
from toolcrib.schemas.walk import rewrite, subschemas, without

_SCALARS = (str, int, float, bool, type(None))
_SEQUENCES = (list, collections.abc.Sequence)
_MAPPINGS = (dict, collections.abc.Mapping)
_MAX_FAULTS = 20


class _Generator(GenerateJsonSchema):
    """Pydantic's schema generator, keeping fields in their order and leaving out patterns that no Tool may use."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Json:
        """Pydantic's pattern for decimals uses lookahead, which no Tool may."""
        return dict(rewrite(super().decimal_schema(schema), lambda part: without(part, ["pattern"])))


def _tidy(schema: Json) -> Json:
    """Python supplies a default that is left out. One of null says nothing, and a secret's is only asterisks."""
    useless = schema.get("default") is None or any(part.get("writeOnly") for _, part in subschemas(schema))
    first = {keyword: schema[keyword] for keyword in ("type", "description") if keyword in schema}
    return first | without(schema, ["title", "default"] if useless else ["title"])


def _schema(annotation: Any, mode: Literal["validation", "serialization"] = "validation") -> Json:
    return dict(rewrite(TypeAdapter(annotation).json_schema(mode=mode, schema_generator=_Generator), _tidy))


def _is_plain(annotation: Any) -> bool:
    """Whether parsed JSON already is of this type."""
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _is_plain(members[0]) and all(isinstance(note, str) for note in members[1:])
    if origin is Literal:
        return all(type(member) in _SCALARS for member in members)
    if origin in _MAPPINGS:
        return not members or (members[0] in (str, Any) and _is_plain(members[-1]))
    if origin in (*_SEQUENCES, typing.Union, types.UnionType):
        return all(map(_is_plain, members))
    return origin in (*_SCALARS, Any, object)


class Parameters:
    """The parameters of a Python callable, read from its signature, annotations and docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signature = inspect.signature(function)
        while isinstance(function, functools.partial):
            function = function.func
        self._function = inspect.unwrap(function)
        every = self._signature.parameters.values()
        if any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in every):
            raise ToolcribError(f"{function!r} has positional-only parameters: arguments are passed by name")
        self.named = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self.rest = next((p for p in every if p.kind is p.VAR_KEYWORD), None)
        self.required = {name for name, p in self.named.items() if p.default is p.empty}
        self.untyped: dict[str, str] = {}
        """Why, for each parameter whose annotation JSON cannot be turned into."""
        self._types: dict[str, Any] = {}
        self._supplied: set[str] = set()
        """The parameters whose default is in a pydantic Field, where Python would not find it."""
        for name, parameter in self.named.items():
            try:
                self._types[name] = self._type(parameter)
            except Exception as error:  # An annotation is any expression.
                self.untyped[name] = _why(parameter.annotation, error)
        self.required -= self._supplied

    def _resolved(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        module = sys.modules.get(getattr(self._function, "__module__", ""))
        names = getattr(self._function, "__globals__", vars(module) if module else {})
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        return typing.get_type_hints(holder, names, include_extras=True)["value"]

    def _type(self, parameter: inspect.Parameter) -> Any:
        annotation, default = self._resolved(parameter.annotation), parameter.default
        if isinstance(default, FieldInfo):
            annotation = Annotated[annotation, default]
        if not _is_plain(annotation):
            _schema(_model({parameter.name: annotation}))
            has_own = default is not parameter.empty and not isinstance(default, FieldInfo)
            if not has_own and not FieldInfo.from_annotation(annotation).is_required():
                self._supplied.add(parameter.name)
            elif not has_own:
                self.required.add(parameter.name)
        return annotation

    def _model(self, names: list[str]) -> type[BaseModel]:
        return _model({name: self._types[name] for name in names}, self.named.keys() - self.required - self._supplied)

    def converter(self) -> Callable[[Json], Json] | None:
        """Gives arguments the annotated types, or raises Halt. None if plain JSON will do."""
        names = [name for name, annotation in self._types.items() if not _is_plain(annotation)]
        if not names:
            return None
        model = self._model(names)
        fields = dict(zip(names, model.model_fields, strict=True))

        def convert(arguments: Json) -> Json:
            try:
                typed = model.model_validate_json(to_json({n: arguments[n] for n in names if n in arguments}))
            except ValidationError as error:
                raise _invalid(error, _schema(model)) from None
            given = (name for name in names if name in arguments or name in self._supplied)
            return arguments | {name: getattr(typed, fields[name]) for name in given}

        return convert

    @functools.cached_property
    def docstring(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self._function) or "")

    def schema(self) -> Json:
        for name, cause in self.untyped.items():
            raise ToolcribError(f'parameter "{name}": {cause}')
        schema = _schema(self._model(list(self.named)))
        described = {entry.arg_name: entry.description for entry in self.docstring.params}
        for name, part in schema["properties"].items():
            notes = [note for note in getattr(self._types[name], "__metadata__", ()) if isinstance(note, str)]
            if description := part.get("description") or described.get(name) or " ".join(notes):
                part["description"] = description
            part |= self._default(name)
        return schema | {"additionalProperties": self.rest is not None}

    def _default(self, name: str) -> Json:
        """A schema's default is filled into calls, so it is stated only if it reads back as the same value."""
        default = self.named[name].default
        if default is None or name in self.required or name in self._supplied:
            return {}
        model = _model({name: self._types[name]})
        try:
            written = TypeAdapter(Any).dump_python(default, mode="json", by_alias=True)
            ((_, read),) = model.model_validate_json(to_json({name: written}, inf_nan_mode="null"))
        except ValueError:
            return {}
        return {"default": written} if read == default else {}

    def returns(self) -> Json | None:
        """The result's schema, if the annotation gives it fields, typed items or a set of values."""
        try:
            schema = _schema(self._resolved(self._signature.return_annotation), "serialization")
        except (NameError, PydanticUserError):
            return None
        telling = any(part.get(word) for _, part in subschemas(schema) for word in ("properties", "items", "enum"))
        return schema if telling else None


def _model(annotations: dict[str, Any], optional: collections.abc.Set[str] = frozenset()) -> type[BaseModel]:
    """The names are aliases, so that none can collide with what a pydantic model reserves."""
    fields: dict[str, Any] = {}
    for index, (name, annotation) in enumerate(annotations.items()):
        aliased = Annotated[annotation, Field(alias=name, validation_alias=name)]  # type: ignore[valid-type]
        fields[f"p{index}"] = (aliased, Field(None, validate_default=False)) if name in optional else aliased
    return create_model("Arguments", **fields)


def _why(annotation: Any, error: Exception) -> str:
    written = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return f"no schema can be made for {written} ({str(error).partition('. ')[0].splitlines()[0]})"


def _invalid(error: ValidationError, schema: Json) -> Halt:
    """Nothing that was sent is repeated, since it may be sensitive. That goes for the keys of a mapping too."""
    declared = {name for _, part in subschemas(schema) for name in part.get("properties", ())}
    faults = dict.fromkeys(
        f"{dotted(tuple(part for part in fault['loc'] if isinstance(part, int) or part in declared))}: {_cause(fault)}"
        for fault in error.errors(include_url=False, include_input=False)[:_MAX_FAULTS]
    )
    return invalid(f"Invalid arguments: {'; '.join(faults)}.")


def _cause(fault: ErrorDetails) -> str:
    if fault["type"].endswith("_parsing"):
        return fault["msg"].partition(",")[0]
    if fault["type"] in get_args(core_schema.ErrorType) and not {"error", "tag"} & fault.get("ctx", {}).keys():
        return fault["msg"]
    return "Input is not a value that this tool accepts"
