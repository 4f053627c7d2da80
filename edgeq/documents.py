"""YAML and JSON files that people edit. Every complaint names the file, the line and the fix."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml

from edgeq.errors import InputError, suggest
from edgeq.files import decode_text, require_file
from edgeq.units import spelling

MAX_DOCUMENT_BYTES = 2_000_000
MAX_NESTING = 32
MAX_VALUES = 250_000
MAX_VALUE_CHARACTERS = 4096
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_ESCAPES = re.compile(r"(\\ud[89ab]..\\ud[c-f]..)|\\.", re.IGNORECASE)

Value = TypeVar("Value")
Default = TypeVar("Default")


def read_document(path: Path) -> Section:
    require_file(path, MAX_DOCUMENT_BYTES)
    return parse_document(path.read_bytes(), str(path))


def parse_document(content: bytes, origin: str) -> Section:
    try:
        text = decode_text(content).replace("\xa0", " ")  # pasted from a web page
    except UnicodeDecodeError:
        raise InputError(f"{origin}: is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    with suppress(ValueError, RecursionError):
        json.loads(text)
        # YAML allows neither JSON's tabs between values nor its surrogate pairs.
        text = _ESCAPES.sub(_joined_pair, text.replace("\t", " "))
    try:
        root = _BoundedLoader(text, origin).get_single_node()
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        starred = "alias" in f"{error.context} {error.problem}"
        fix = (
            "Put quotes around a value that starts with *"
            if starred
            else "Write 'key: value' lines, indented with spaces"
        )
        raise InputError(f"{origin}, line {line}: {error.problem}. {fix}.") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError(f"{origin}: holds characters that YAML forbids. Save it as plain text.") from None
    return Section(root, origin)


def _joined_pair(escape: re.Match[str]) -> str:
    return str(json.loads(f'"{escape[0]}"')) if escape[1] else escape[0]


class _BoundedLoader(yaml.SafeLoader):
    """An alias counts as all that it stands for, so a small file cannot ask for endless work."""

    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text)
        self._origin, self._depth, self._values = origin, 0, 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth > MAX_NESTING:
            raise InputError(f"{self._origin}: is nested deeper than the limit of {MAX_NESTING}. Flatten it.")
        self._depth, before = self._depth + 1, self._values
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._values += self._sizes.get(node, 1)
        self._sizes.setdefault(node, self._values - before)
        if self._values > MAX_VALUES:
            raise InputError(f"{self._origin}: has more values than the limit of {MAX_VALUES:,}. Shorten it.")
        return node


def _is_null(node: yaml.Node | None) -> bool:
    return node is None or node.tag == "tag:yaml.org,2002:null"


class Section:
    """One mapping. Keys match in any letter case, with '-' or '_'; values stay text until parsed."""

    def __init__(self, node: yaml.Node | None, origin: str) -> None:
        self.origin = origin
        self._line = node.start_mark.line + 1 if node else 1
        self._entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        if node is None or _is_null(node):
            return
        if not isinstance(node, yaml.MappingNode):
            raise self._error_at(node, "expected 'key: value' lines here. Check the colons and indentation.")
        for key, value in node.value:
            name = spelling(self._text(key, "a key"))
            if name in self._entries:
                raise self._error_at(key, f"'{key.value}' is given twice. Keep one.")
            self._entries[name] = (key, value)

    def __contains__(self, key: str) -> bool:
        return self._node(key) is not None

    def is_mapping(self, key: str) -> bool:
        return isinstance(self._node(key), yaml.MappingNode)

    def names(self) -> list[str]:
        """The keys as written, for mappings whose keys are the user's own."""
        return [key.value for key, _ in self._entries.values()]

    def allow(self, *keys: str) -> Section:
        for name, (key, _) in self._entries.items():
            if name not in keys:
                raise self._error_at(key, f"unknown key '{key.value[:40]}'. {suggest(name[:40], keys)}")
        return self

    def require_version(self, newest: int) -> int:
        """The file's format version; a file with none is version 1."""
        text = self.get("version", str, "1")
        if text not in map(str, range(1, newest + 1)):
            raise self.error(
                "version", f"format version {text[:20]} is not known here (newest: {newest}). Upgrade edgeq."
            )
        return int(text)

    def get(self, key: str, parse: Callable[[str], Value], default: Default) -> Value | Default:
        node = self._node(key)
        return default if node is None else self._parse(node, key, parse)

    def require(self, key: str, parse: Callable[[str], Value]) -> Value:
        node = self._node(key)
        if node is None:
            raise self.error(key, f"'{key}' is missing. Add it.")
        return self._parse(node, key, parse)

    def each(self, key: str, parse: Callable[[str], Value]) -> list[Value]:
        """A list's values. A single value counts as a list of one."""
        return [self._parse(node, key, parse) for node in self._items(key)]

    def section(self, key: str) -> Section:
        return Section(self._node(key), self.origin)

    def sections(self, key: str) -> list[Section]:
        return [Section(node, self.origin) for node in self._items(key)]

    def where(self, key: str) -> str:
        entry = self._entries.get(spelling(key))
        return f"{self.origin}, line {entry[0].start_mark.line + 1 if entry else self._line}"

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.where(key)}: {message}")

    def _node(self, key: str) -> yaml.Node | None:
        entry = self._entries.get(spelling(key))
        return None if entry is None or _is_null(entry[1]) else entry[1]

    def _items(self, key: str) -> list[yaml.Node]:
        node = self._node(key)
        if node is None:
            return []
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [item for item in items if not _is_null(item)]

    def _text(self, node: yaml.Node, what: str) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error_at(node, f"{what} takes a single value. Remove the list or nested keys.")
        if len(node.value) > MAX_VALUE_CHARACTERS:
            raise self._error_at(
                node, f"{what} is over the limit of {MAX_VALUE_CHARACTERS:,} characters. Shorten it."
            )
        if _NO_TEXT.search(node.value):  # YAML's escapes can spell what no path or terminal takes
            raise self._error_at(node, f"{what} holds a character that is no text. Remove its '\\' escape.")
        return str(node.value)

    def _parse(self, node: yaml.Node, key: str, parse: Callable[[str], Value]) -> Value:
        text = self._text(node, f"'{key}'")
        try:
            return parse(text)
        except InputError as error:
            raise self._error_at(node, f"{key}: {error}") from None

    def _error_at(self, node: yaml.Node, message: str) -> InputError:
        return InputError(f"{self.origin}, line {node.start_mark.line + 1}: {message}")
