"""YAML and JSON as dicts, lists and text.

Every scalar stays text, so that `007`, `no` and `1e3` are safe as names; the schema makes numbers where it wants
them. Documents are built straight from the parser's events, which is several times faster than PyYAML's loaders
and lets repeated keys, deep nesting and alias bombs be refused as they are met.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import yaml

from rackfit.cluster.errors import InputError, Place, quote
from rackfit.cluster.limits import MAX_ALIASED_VALUES, MAX_DEPTH

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_NO_KEY = object()
_UNPRINTABLE = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")  # not read back from YAML unless escaped


def parse(text: str) -> list[Any]:
    """The documents in a text, without the empty ones."""
    failure = None
    if text.lstrip()[:1] in ("{", "["):
        try:
            return _json_documents(text)
        except json.JSONDecodeError as error:  # it may yet be YAML in flow style
            failure = f"line {error.lineno}: {error.msg}" if text.lstrip("{[ \n\t")[:1] in '"/' else None
            if failure and text[error.pos : error.pos + 1] == "/":
                failure = f"line {error.lineno}: JSON has no comments. Remove it, or use YAML."
        except (RecursionError, InputError):  # the YAML parser finds the same fault, and its line
            pass
    try:
        return [document for document in _yaml_documents(text) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        content = (text.split("\n")[line : line + 1] or [""])[0]
        hint = ""
        if "\t" in content:
            hint = ". YAML is indented with spaces, not tabs."
        elif "[" in content and "parsing a flow" in (error.context or ""):
            hint = '. Inside {} or [], put a hostlist in quotes: "n[01-18]".'
        raise InputError(failure or f"line {line + 1}: {error.problem} {error.context or ''}".rstrip() + hint) from None
    except yaml.YAMLError as error:
        raise InputError(f"this is not YAML: {str(error).splitlines()[0]}") from None


def _json_documents(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_json_object, parse_int=str, parse_float=str, parse_constant=str)
    documents, position = [], 0
    while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        document, position = decoder.raw_decode(text, position)
        documents.append(document)
    return documents


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {key: "true" if value is True else "false" if value is False else value for key, value in pairs}
    if len(mapping) < len(pairs):
        raise InputError("a key is repeated")
    return mapping


def _yaml_documents(text: str) -> Iterator[Any]:
    parser = _Parser(text)
    anchors: dict[str, tuple[Any, int]] = {}  # each value, with the number of values in it
    outer: list[tuple[Any, Any, str | None, int]] = []
    current: Any = None
    key: Any = _NO_KEY
    count = aliased = 0
    while (event := parser.get_event()) is not None:
        kind, value = type(event), None
        if kind is yaml.ScalarEvent:
            value = None if event.value in _NULLS and not event.style and not event.tag else event.value
            count += 1
            if event.anchor:
                anchors[event.anchor] = (value, 1 + len(event.value) // 64)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(outer) == MAX_DEPTH:
                raise _at(event, f"values are nested over {MAX_DEPTH} deep")
            outer.append((current, key, event.anchor, count))
            current, key, count = {} if kind is yaml.MappingStartEvent else [], _NO_KEY, count + 1
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = _merged(event, current) if kind is yaml.MappingEndEvent and "<<" in current else current
            current, key, anchor, before = outer.pop()
            if anchor:
                anchors[anchor] = (value, count - before)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _at(event, f"the alias *{event.anchor} comes before its anchor ends")
            value, size = anchors[event.anchor]
            count, aliased = count + size, aliased + size
            if aliased > MAX_ALIASED_VALUES:
                raise _at(event, f"aliases expand to over {MAX_ALIASED_VALUES:,} values, which is the limit")
        else:
            continue
        if current is None:
            yield value
        elif type(current) is list:
            current.append(value)
        elif key is not _NO_KEY:
            current[key], key = value, _NO_KEY
        elif kind is not yaml.ScalarEvent:
            raise _at(event, "a key must be text")
        elif (key := event.value) in current:
            raise _at(event, f"the key {quote(key)} is repeated")


def _merged(event: Any, mapping: dict[str, Any]) -> dict[str, Any]:
    sources = mapping.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise _at(event, "<< merges only mappings")
        mapping = source | mapping
    return mapping


def _at(event: Any, message: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {message}")


@contextmanager
def with_lines(text: str, *prefix: str | int) -> Iterator[None]:
    """Add the line to an error that knows its place in the first document of `text`."""
    try:
        yield
    except InputError as error:
        line = line_of(text, (*prefix, *error.at)) if error.at else None
        raise type(error)(f"line {line}: {error}" if line else str(error)) from None


def line_of(text: str, place: Place) -> int | None:
    """The line of a value, or of the nearest one around it that exists."""
    path: list[Any] = []  # for each open list, the index of its next item; for each mapping, the key or _NO_KEY
    line, depth = None, 0
    try:
        for event in yaml.parse(text, _Parser):
            if isinstance(event, yaml.CollectionEndEvent):
                path.pop()
                if len(path) <= depth:
                    break
            elif not isinstance(event, yaml.NodeEvent):
                continue
            elif path and path[-1] is _NO_KEY:
                path[-1] = getattr(event, "value", "")
                if len(path) > depth and tuple(path) == place[: len(path)] and event.start_mark:
                    line, depth = event.start_mark.line + 1, len(path)
                continue
            else:
                if len(path) > depth and tuple(path) == place[: len(path)] and event.start_mark:
                    line, depth = event.start_mark.line + 1, len(path)
                if isinstance(event, yaml.CollectionStartEvent):
                    path.append(0 if isinstance(event, yaml.SequenceStartEvent) else _NO_KEY)
                    continue
            if path:
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else _NO_KEY
    except yaml.YAMLError:
        pass
    return line


def item_lines(text: str, depth: int) -> list[int]:
    """The line on which each mapping starts that is `depth` lists and mappings deep. It may stop short."""
    lines, around = [], 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, _Parser):
            if around == depth and isinstance(event, yaml.MappingStartEvent | yaml.AliasEvent) and event.start_mark:
                lines.append(event.start_mark.line + 1)
            around += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    return lines


def dump(document: dict[str, Any], *, as_json: bool) -> str:
    """One line for each item of a top-level list. JSON's quoting is valid YAML, so names stay text in both."""
    encode = json.JSONEncoder(ensure_ascii=as_json, allow_nan=False).encode
    lines = []
    for key, value in document.items():
        items = list(map(encode, value)) if value and isinstance(value, list) and isinstance(value[0], dict) else None
        if as_json:
            lines.append(f'  "{key}": ' + ("[\n    " + ",\n    ".join(items) + "\n  ]" if items else encode(value)))
        else:
            lines.append(f"{key}:" + ("".join(f"\n  - {item}" for item in items) if items else f" {encode(value)}"))
    if as_json:
        return "{\n" + ",\n".join(lines) + "\n}\n"
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", "\n".join(lines)) + "\n"
