"""A schema from an inline tool's signature and docstring. The source is parsed, never run."""

import ast
import warnings
from typing import Any

import docstring_parser

from toolcrib.core import jsontext
from toolcrib.core.errors import SpecError
from toolcrib.core.jsontext import Json
from toolcrib.schemas.walk import argument_names, facets, kinds_of, required_by

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "None": "null"}
_TYPES |= dict.fromkeys(("list", "List", "Sequence"), "array") | dict.fromkeys(("dict", "Dict", "Mapping"), "object")


def _fault(line: int, cause: str) -> SpecError:
    return SpecError(("spec", "python", "source"), f"line {line}: {cause}", line=line)


class Signature:
    """The `execute` function in an inline tool's source. Raises SpecError if there is no usable one."""

    def __init__(self, source: str) -> None:
        functions = _functions(source)
        if "execute" not in functions:
            raise _fault(1, 'there is no top-level function "execute"')
        self._function = function = functions["execute"]
        self.has_health = "health" in functions
        spec = function.args
        if spec.posonlyargs or spec.vararg:
            raise _fault(function.lineno, "execute gets its arguments by name, so it cannot have / or *args")
        defaults = [None] * (len(spec.args) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
        pairs = zip(spec.args + spec.kwonlyargs, defaults, strict=True)
        self._parameters = [(parameter, default) for parameter, default in pairs if parameter.arg != "ctx"]

    def schema(self) -> Json:
        docstring = docstring_parser.parse(ast.get_docstring(self._function) or "")
        described = {entry.arg_name: entry.description for entry in docstring.params}
        properties = {}
        for parameter, default in self._parameters:
            properties[parameter.arg] = schema = _schema(parameter.annotation)
            if description := described.get(parameter.arg):
                schema["description"] = description
            if default and (value := _literal(default)) is not None:
                schema["default"] = value
        required = [parameter.arg for parameter, default in self._parameters if default is None]
        closed = {} if self._function.args.kwarg else {"additionalProperties": False}
        return {"type": "object", "properties": properties, "required": required} | closed

    def check_against(self, schema: Json) -> None:
        declared = argument_names(schema)
        taken = {parameter.arg for parameter, _ in self._parameters}
        if "ctx" in declared:
            raise _fault(self._function.lineno, 'the name "ctx" is kept for the context: rename that parameter')
        if not self._function.args.kwarg and (extra := sorted(declared - taken)):
            raise _fault(self._function.lineno, f'the schema has "{extra[0]}", which execute does not take')
        required = required_by(facets(schema))
        for parameter, default in self._parameters:
            name, written = parameter.arg, schema.get("properties", {}).get(parameter.arg)
            written = written if isinstance(written, dict) else {}
            if default is None and name not in required and "default" not in written:
                raise _fault(parameter.lineno, f'execute needs "{name}", which the schema does not require')
            try:
                annotated = kinds_of(_schema(parameter.annotation))
            except SpecError:
                continue  # With a schema given, an annotation may be anything.
            if annotated and kinds_of(written) and not annotated & kinds_of(written):
                cause = f"the schema says {written['type']}"
                raise _fault(parameter.lineno, f'execute takes "{ast.unparse(parameter)}", but {cause}')


def as_meant(parameters: Json, source: str | None) -> Json:
    """The schema that calls are held to. `source` is that of an inline tool.

    A schema that was derived from a signature with `**kwargs` asks for other arguments, but does not say so: it is
    part of the revision's hash, so it cannot be changed where it is derived.
    """
    if source is None or "additionalProperties" in parameters:
        return parameters
    try:
        derived = Signature(source).schema()
    except SpecError:  # Its annotations give no schema, so this one was written.
        return parameters
    return parameters | {"additionalProperties": True} if derived == parameters else parameters


def _functions(source: str) -> dict[str, ast.FunctionDef | ast.AsyncFunctionDef]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source.removeprefix("\ufeff"))
            compile(module, "<source>", "exec", dont_inherit=True)  # Finds what parsing alone lets through.
    except SyntaxError as error:
        raise _fault(error.lineno or 1, f"SyntaxError: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise _fault(1, f"cannot be parsed: {error or 'it is nested too deeply'}") from None
    return {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}


def _literal(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
        return value if jsontext.parse(jsontext.dump(value)) == value else None
    except (ValueError, TypeError, SyntaxError):
        return None


def _schema(node: ast.expr | None) -> Json:
    if node is None:
        return {}
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return _union([node.left, node.right])
    head, arguments = node, []
    if isinstance(node, ast.Subscript):
        head, arguments = node.value, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    name = ast.unparse(head).rpartition(".")[2].strip("'")
    if name in ("Any", "object"):
        return {}
    if name in ("Optional", "Union") and arguments:
        return _union(arguments + ([ast.Constant(None)] if name == "Optional" else []))
    if name == "Literal" and arguments:
        values = [_literal(argument) for argument in arguments]
        kinds = {_TYPES.get(type(value).__name__, "null") for value in values}
        return ({"type": kinds.pop()} if len(kinds) == 1 else {}) | {"enum": values}
    if name == "Annotated" and len(arguments) == 2 and isinstance(note := _literal(arguments[1]), str):
        return _schema(arguments[0]) | {"description": note}
    if name not in _TYPES:
        raise _fault(node.lineno, f"{ast.unparse(node)} has no JSON Schema: use a JSON type, or write spec.parameters")
    inner = {"array": "items", "object": "additionalProperties"}.get(_TYPES[name])
    return {"type": _TYPES[name]} | ({inner: _schema(arguments[-1])} if inner and arguments else {})


def _union(nodes: list[ast.expr]) -> Json:
    return {"anyOf": [option for schema in map(_schema, nodes) for option in schema.get("anyOf", [schema])]}
