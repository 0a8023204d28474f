"""What a CEL expression refers to beyond the call itself: variables, memory, lookups and time zones.

The CEL library does not show its syntax trees, so this reads the expression's tokens.
"""

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?P<raw>"{3}|'{3}|["']).*?(?P=raw)
    | [bB]?(?P<quote>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quote)
    | \w+ | \.\s*\? | \S""",
    re.VERBOSE | re.DOTALL,
)
_WORTH_READING = re.compile(r"variable|memory|lookup|result|get[A-Z]")
_LITERAL = re.compile(r"""(["'])([^\\"']+)\1""")
_BINDERS = {"all", "exists", "exists_one", "filter", "map", "optMap", "optFlatMap", "bind"}
_TAKES_ZONE = re.compile(r"get(FullYear|Month|Date|DayOf(Year|Month|Week)|Hours|Minutes|Seconds|Milliseconds)")
READERS = "read_variable", "read_timestamp_variable", "read_duration_variable", "read_memory"
"""The functions that stand in for `variables` and `memory`. Users cannot call them."""


@dataclass
class References:
    """The names that one expression uses."""

    source: str
    """The expression, with `variables.x` written as `variables_x`, and `memory.x` as `memory_x`."""
    variables: set[str] = field(default_factory=set)
    memory: set[str] = field(default_factory=set)
    lookups: set[str] = field(default_factory=set)
    zones: set[str] = field(default_factory=set)
    result: bool = False


def scan(source: str) -> References:
    """Raises ValueError where a name is not written out, since nothing could then be checked before a call."""
    found = References(source)
    if not _WORTH_READING.search(source):
        return found
    tokens = [token for token in _TOKEN.finditer(source) if not token[0].startswith("//")]
    words = [token[0] for token in tokens] + [""] * 3
    # In `args.items.all(memory, memory.size > 1)`, `memory` is the loop's own variable.
    bound = {words[at + 2] for at in range(len(tokens)) if words[at] in _BINDERS and words[at + 1] == "("}
    for at in reversed(range(len(tokens))):  # From the end, so that a rewrite moves nothing that is still to come.
        word, joint, argument, after = words[at : at + 4]
        literal = _LITERAL.fullmatch(argument)
        if words[at - 1].startswith("."):
            if literal and after == ")" and _TAKES_ZONE.fullmatch(word):
                found.zones.add(literal[2])
        elif word in READERS and joint == "(":
            raise ValueError(f"undeclared reference to '{word}'")
        elif word == "lookup" and joint == "(":
            if not literal or after != ",":
                raise ValueError("lookup needs a tool's name in quotes and a map, as in lookup('get_order', {'id': 7})")
            found.lookups.add(literal[2])
        elif word in ("variables", "memory") and word not in bound:
            if joint != "." or not argument.isidentifier() or after == "(":
                raise ValueError(f"{word} can be read only by name, as in {word}.NAME")
            (found.variables if word == "variables" else found.memory).add(argument)
            start, end = tokens[at].start(), tokens[at + 2].end()
            found.source = f"{found.source[:start]}{word}_{argument}{found.source[end:]}"
        elif word == "result" and word not in bound:
            found.result = True
    return found
