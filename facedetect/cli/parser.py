"""The argument parser of every command."""

import argparse
import glob
import os
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from facedetect.io.paths import escape_control_characters
from facedetect.io.source_names import get_display_name, is_url

EXIT_FAILURE = 1
_SHELL_EXPANDS_WILDCARDS = os.name != "nt"


class CommandParser(argparse.ArgumentParser):
    """A parser that refuses conflicting repeats of an option, and expands wildcards on Windows.

    Errors are one line, with exit status EXIT_FAILURE.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.given_values: dict[str, object] = {}  # by destination
        self._arguments: list[str] = []
        for action_name in None, "store":
            self.register("action", action_name, _StoreAction)

    def parse_command_line(self, arguments: list[str]) -> argparse.Namespace:
        """Parse `arguments`, in which options may stand between positional arguments."""
        self._arguments = arguments
        if "--" in arguments:  # intermixed parsing would lose its meaning
            return self.parse_args(arguments)
        return self.parse_intermixed_args(arguments)

    def error(self, message: str) -> NoReturn:
        # argparse quotes arguments in its messages, and a stream's URL may contain a password.
        for argument in sorted(self._arguments, key=len, reverse=True):
            value = argument.partition("=")[2] if argument.startswith("-") else argument
            if is_url(value):
                for quoted_value in value, repr(value)[1:-1]:
                    message = message.replace(quoted_value, get_display_name(value))
        message = escape_control_characters(message)
        # argparse would exit with 2, which --query uses for "no face".
        self.exit(EXIT_FAILURE, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _StoreAction(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        assert isinstance(parser, CommandParser)
        # A later number or choice overrides an earlier one, as shell aliases expect. A repeated
        # path or name looks as if it added to the first, which would be dropped silently.
        is_overridable = self.choices or isinstance(values, int | float)
        if option_string and not is_overridable:
            first_value = parser.given_values.setdefault(self.dest, values)
            if values != first_value:
                raise argparse.ArgumentError(
                    self, f"can be given only once, got {first_value} and {values}"
                )
        if self.nargs in ("+", "*") and self.type is None and not _SHELL_EXPANDS_WILDCARDS:
            values = list(_expand_wildcards(values or ()))
        setattr(namespace, self.dest, values)


def _expand_wildcards(patterns: Iterable[str]) -> Iterator[str]:
    """Expand * and ? as a Unix shell does. Brackets are literal, since file names contain them."""
    for pattern in patterns:
        has_wildcard = "*" in pattern or "?" in pattern
        matches = glob.glob(pattern.replace("[", "[[]")) if has_wildcard else []
        yield from sorted(matches) or [pattern]
