"""Describe the API in OpenAPI 3.1, from the same signatures that check its requests."""

import dataclasses
import inspect
import re
import types
from collections.abc import Iterable
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from mantou.admin.api.binding import Operation, is_required
from mantou.admin.service import version
from mantou.admin.views import Page

Schema = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@dataclasses.dataclass
class Refusal:
    """Why a request was refused: a code for programs, and a sentence for people."""

    code: str
    message: str


@dataclasses.dataclass
class Error:
    """The body of every reply whose status is 400 or more."""

    error: Refusal


def document(operations: Iterable[Operation], prefix: str) -> Schema:
    schemas: dict[str, Schema] = {}
    paths: dict[str, Schema] = {}
    for operation in operations:
        methods = paths.setdefault(prefix + operation.path, {})
        methods[operation.method.lower()] = _operation(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Mantou management API", "version": version()},
        "security": [{}, {"basic": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}},
        },
    }


def _operation(operation: Operation, schemas: dict[str, Schema]) -> Schema:
    def as_json(hint: Any) -> Schema:
        return {"application/json": {"schema": _schema(hint, schemas)}}

    names = re.findall(r"{(\w+)}", operation.path)
    in_path = {name: operation.parameters.get(name, str) for name in names}
    result = get_type_hints(operation.function)["return"]
    if result is type(None):
        success: Schema = {"204": {"description": "Done."}}
    else:
        content = {"application/octet-stream": {}} if result is bytes else as_json(result)
        success = {"200": {"description": "The result.", "content": content}}
    described = {
        "operationId": operation.id,
        "summary": inspect.getdoc(operation.function),
        "tags": [operation.path.split("/")[1]],
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": _schema(hint, {})}
            for place, hints in (("path", in_path), ("query", operation.query_parameters))
            for name, hint in hints.items()
        ],
        "responses": success | {"default": {"description": "Refused.", "content": as_json(Error)}},
    }
    if body := operation.parameters.get("body"):
        needed = any(map(is_required, dataclasses.fields(body)))
        described["requestBody"] = {"required": needed, "content": as_json(body)}
    return described


def _schema(hint: Any, schemas: dict[str, Schema]) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return {}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)}
    if origin in (types.UnionType, Union):
        return {"anyOf": [_schema(argument, schemas) for argument in arguments]}
    if origin is list:
        return {"type": "array", "items": _schema(arguments[0], schemas)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1], schemas)}
    shape = origin or hint
    name, hints = shape.__name__, get_type_hints(shape)
    if origin is Page:
        name = f"{arguments[0].__name__}Page"
        hints["items"] = types.GenericAlias(list, arguments)
    schemas[name] = {
        "type": "object",
        "description": inspect.getdoc(shape),
        "properties": {field: _schema(kind, schemas) for field, kind in hints.items()},
        "required": [field.name for field in dataclasses.fields(shape) if is_required(field)],
    }
    return {"$ref": f"#/components/schemas/{name}"}
