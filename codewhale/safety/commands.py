"""What a shell command would run, by its syntax tree."""

import os
import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_NESTING = 5

_JOINERS = {"program", "list", "pipeline", "redirected_statement", "subshell", "negated_command", "comment"}
_LITERALS = {"command_name", "word", "number", "raw_string", "string", "string_content", "concatenation"}
_HARMLESS_REDIRECT = re.compile(r"(\d?>>?|&>|<)\s*/dev/null|\d?>&\d")
_BRACES = re.compile(r"\{.*(,|\.\.).*\}", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
# Where the parser and bash could disagree about where a word or a command ends.
_AMBIGUOUS = re.compile(r"[^\S \t\n]|[\x00-\x08]|\S\\\n|\n\s*\\")
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "eval", "su", "watch", "trap"}
_WRAPPERS = {
    "builtin", "busybox", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup",
    "setsid", "stdbuf", "sudo", "time", "timeout", "xargs", *_SHELLS,
}  # fmt: skip


@dataclass
class Parsed:
    parts: list[list[str]] = field(default_factory=list)  # the words of each simple command, nested ones too
    plain: bool = True  # it is all literal words: no substitution, variable or redirection into a file
    opaque: bool = False  # it could not be parsed, or the name of a command is computed


@cache
def _parser() -> "Parser":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def parse(command: str) -> Parsed:
    root = _parser().parse(command.encode(errors="replace")).root_node
    opaque = root.has_error or bool(_AMBIGUOUS.search(command) and "<<" not in command)
    parsed, nodes = Parsed(plain=not opaque, opaque=opaque), [root]
    while nodes:
        node = nodes.pop()
        if node.type == "command":
            words = [_word(child, parsed) for child in _word_nodes(node)]
            name = node.child_by_field_name("name")
            parsed.opaque |= name is not None and (
                not _is_literal(name) or bool(re.search(r"[*?]", _text(name)))
            )
            parsed.parts.append(words)
        elif node.type == "file_redirect":
            parsed.plain &= bool(_HARMLESS_REDIRECT.fullmatch(_text(node)))
        elif node.type not in _JOINERS and node.type not in _LITERALS:
            parsed.plain = False
        nodes += reversed(node.named_children)
    parsed.plain &= not parsed.opaque
    return parsed


def disguises(parsed: Parsed, depth: int = 0) -> list[list[str]]:
    """Everything that the parts might run: without paths and variables, and behind `sudo`, `sh -c` and such."""
    found = []
    for words in parsed.parts:
        start = next((at for at, word in enumerate(words) if not re.match(r"\w+=", word)), len(words))
        if not (words := words[start:]):
            continue
        wrapped = os.path.basename(words[0]) in _WRAPPERS
        for place in range(min(len(words), 50) if wrapped else 1):
            name, rest = os.path.basename(words[place]), words[place + 1 :]
            found += [words[place:], [name, *rest]]
            if name in _SHELLS and depth < MAX_NESTING:
                found += [each for script in rest[:10] for each in disguises(parse(script), depth + 1)]
    return found


def _word_nodes(command: "Node") -> "list[Node]":
    """The grammar files words that follow a redirection under it, though bash gives them to the command."""
    words = [child for child in command.named_children if not child.type.endswith("redirect")]
    statement = command
    while (
        statement.parent
        and statement.parent.type in ("pipeline", "list")
        and not statement.next_named_sibling
    ):
        statement = statement.parent
    if statement.parent and statement.parent.type == "redirected_statement":
        for redirect in statement.parent.children_by_field_name("redirect"):
            words += redirect.children_by_field_name("destination")[1:]
    return words


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _is_literal(node: "Node") -> bool:
    if node.type not in _LITERALS or _BRACES.search(_QUOTED.sub("", _text(node))):
        return False
    return all(map(_is_literal, node.named_children))


def _word(node: "Node", parsed: Parsed) -> str:
    try:
        if _is_literal(node):
            (word,) = shlex.split(_text(node))
            return word
    except ValueError:
        pass
    parsed.plain = False
    return _text(node)
