"""How an option is declared: as a field of a frozen dataclass, which carries its check and its help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from edgeq.errors import InputError
from edgeq.units import one_of

Group = TypeVar("Group", bound="Options")


@dataclass(frozen=True)
class Option:
    help: str
    parse: Callable[[str], Any] | None = None  # None for a switch, which takes no value
    metavar: str = "N"
    keyword: str | None = None  # where that is not the field's name
    short_flag: str | None = None
    several: bool = False  # its flag takes a row of values
    repeated: bool = False  # its flag may be given again
    # The first fleet protocol whose devices may be sent it. With None, no order can hold it.
    protocol: int | None = None
    later_words: Mapping[str, int] = field(default_factory=dict)  # choices that came in a later protocol

    def checked(self, value: object) -> Any:
        """From a Python value, or from text as the flag takes it."""
        if self.parse is None:
            return bool(value)
        if self.several or self.repeated:
            is_row = isinstance(value, Iterable) and not isinstance(value, str)
            items: Any = value if is_row else [value]
            return tuple(self.parse(str(item)) for item in items)
        if isinstance(value, list | tuple):
            value = ", ".join(map(str, value))
        return self.parse(str(value))


def option(default: Any, parse: Callable[[str], Any], metavar: str, help: str, **more: Any) -> Any:
    """`more` are the other fields of `Option`."""
    return field(default=default, metadata={"option": Option(help, parse, metavar, **more)})


def choice(default: str | None, words: tuple[str, ...], help: str, **more: Any) -> Any:
    return option(default, one_of(*words), "|".join(words), help, **more)


def switch(help: str) -> Any:
    return field(default=False, metadata={"option": Option(help)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. A subclass has its parents' too."""

    # A default that was asked for outranks a profile or a recipe, and is part of a release's id.
    stated: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls) if "option" in each.metadata}

    @classmethod
    def stating(cls: type[Group], **values: Any) -> Group:
        """From values that were checked before."""
        return cls(**values, stated=frozenset(values))

    @classmethod
    def checked(cls: type[Group], keywords: Mapping[str, object]) -> Group:
        """From those of a function's keywords that are declared here and are not None."""
        values = {}
        for name, declared in cls.declared().items():
            keyword = declared.keyword or name
            if keywords.get(keyword) is None:
                continue
            try:
                values[name] = declared.checked(keywords[keyword])
            except InputError as error:
                raise InputError(f"{keyword}: {error}") from None
        return cls.stating(**values)

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == getattr(type(self), name))

    def given(self, group: type[Options] | None = None) -> dict[str, Any]:
        """The values that were asked for, by name. With `group`, only those that it has too."""
        wanted = (group or self).declared()
        names = (name for name in self.declared() if name in wanted)
        return {
            name: getattr(self, name) for name in names if name in self.stated or not self.is_default(name)
        }


def flag_for(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
