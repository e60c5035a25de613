#!/usr/bin/env python3
"""Writes the generated pages of docs/reference from what the binary says about itself.

configuration.md comes from `effectgate schema`, cli.md from every command's `--help`, and rest.md
from `/openapi.json`. To change a description, edit its Rust doc comment, build, and run this again.
"""

import argparse
import difflib
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
COMMAND = "cargo build && scripts/reference.py"
TIMEOUT = 60

Json = dict[str, Any]


# Markdown


def banner(source: str) -> str:
    return f"<!-- Generated from {source}. Do not edit. To update: {COMMAND} -->"


def link(text: str, heading: str) -> str:
    """A link to a heading of the same page, by the anchor that GitHub gives the heading."""
    anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def sentence(text: str) -> str:
    """A description on one line, with a full stop, and without the brackets of rustdoc's links."""
    text = re.sub(r"\[(`[^`]+`)\](?!\()", r"\1", " ".join(text.split()))
    return text if not text or text.endswith((".", "?", ":")) else f"{text}."


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def either(choices: Sequence[str]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}" if len(choices) > 1 else "".join(choices)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table without the columns that are empty in every row. No rows make no table."""
    body = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    used = [column for column in range(len(header)) if any(row[column] for row in body)]
    lines = ["| " + " | ".join(row[column] for column in used) + " |" for row in [header, *body]]
    lines.insert(1, "|" + "---|" * len(used))
    return "\n".join(lines) if body else ""


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


# JSON Schema


def as_object(schema: Json | bool) -> Json:
    """A schema may be the bare `true`, which accepts anything, as `{}` does."""
    return schema if isinstance(schema, dict) else {}


def alternatives(schema: Json | bool) -> list[Json]:
    """The forms that a value may take, with `anyOf` and its relatives flattened."""
    schema = as_object(schema)
    nested = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    return [form for part in nested for form in alternatives(part)] if nested else [schema]


def types(form: Json) -> list[str]:
    given = form.get("type", [])
    return [given] if isinstance(given, str) else list(given)


def referenced(form: Json) -> str | None:
    return str(form["$ref"]).rsplit("/", 1)[1] if "$ref" in form else None


def values(schema: Json | bool) -> dict[str, str]:
    """The values of an enumeration, each with its description. Empty for any other schema."""
    found = {}
    for form in alternatives(schema):
        for value in [form["const"]] if "const" in form else form.get("enum", []):
            found[value] = sentence(form.get("description", "")) if "const" in form else ""
    return found


def map_entry(form: Json) -> Json | None:
    """The schema of a map's values, where the form is a map with keys of the user's choice."""
    entries = [*form.get("patternProperties", {}).values(), form.get("additionalProperties")]
    return next((as_object(entry) for entry in entries if entry), None)


def default(schema: Json) -> str:
    value = schema.get("default")
    if value in (None, "", []) or isinstance(value, dict):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


@dataclass
class TypeNames:
    """Says in words what a schema accepts."""

    definitions: Json
    # A link to the section of a definition, or None to spell the definition out where it is used.
    section: Callable[[str], str | None]
    # Names a string, number or boolean.
    scalar: Callable[[Json], list[str]]

    def of(self, schema: Json | bool, null: bool = False) -> str:
        names = self.names(schema)
        if null and any("null" in types(form) for form in alternatives(schema)):
            names.append("null")
        return either(names)

    def names(self, schema: Json | bool) -> list[str]:
        if linked := self.known_enumeration(schema):
            return [linked]
        names = [name for form in alternatives(schema) for name in self.of_form(form)]
        return list(dict.fromkeys(names))

    def known_enumeration(self, schema: Json | bool) -> str | None:
        """Requests carry a copy of an enumeration, where replies refer to its definition."""
        wanted = values(schema)
        same = (name for name, known in self.definitions.items() if values(known) == wanted)
        return next(map(self.section, same), None) if wanted else None

    def of_form(self, form: Json) -> list[str]:
        if name := referenced(form):
            linked = self.section(name)
            return [linked] if linked else self.names(self.definitions[name])
        if listed := values(form):
            return [f"`{value}`" for value in listed]
        if "array" in types(form):
            return [f"list of {self.element(form.get('items', True))}"]
        if "object" in types(form):
            entry = map_entry(form)
            return [f"map of {self.element(entry)}" if entry else "object"]
        return self.scalar(form) if types(form) else ["any"]

    def element(self, schema: Json | bool) -> str:
        names = self.names(schema)
        return f"({either(names)})" if len(names) > 1 else either(names)


def values_table(schema: Json) -> str:
    return table(["Value", "Meaning"], [[f"`{v}`", text] for v, text in values(schema).items()])


# The configuration

CONFIGURATION_INTRO = """\
# Configuration reference

This page lists every key of `effectgate.yaml`. It is generated from the JSON Schema that
`effectgate schema` prints. The [configuration guide](../guides/configuration.md) explains the file
by example, and links to the guide for each feature.

In a heading, `NAME` stands for a name that you choose, and `[]` for each item of a list. A duration
is written as `500ms`, `10s`, `5m`, `24h` or `7d`, and a size as `512MiB` or `2GiB`. A path is
relative to the configuration file. A key is optional unless its default says "required"."""


def yaml_scalar(form: Json) -> list[str]:
    """The schema lets text be a number or a boolean too, since YAML needs no quotes for either."""
    examples, pattern = form.get("examples", []), form.get("pattern", "")
    if "5m" in examples:
        return ["duration"]
    if "2GiB" in examples:
        return ["size"]
    if "://" in pattern:
        return ["URL"]
    return ["string"] if "string" in types(form) else [t for t in types(form) if t != "null"]


def uses(schema: Json | bool, path: str, definitions: Json) -> Iterator[tuple[str, str]]:
    """Each definition of an object or an enumeration that a schema uses, with the key's path."""
    for form in alternatives(schema):
        if name := referenced(form):
            if "properties" in definitions[name] or values(definitions[name]):
                yield name, path
            else:
                yield from uses(definitions[name], path, definitions)
        elif "properties" in form:
            for key, child in form["properties"].items():
                yield from uses(child, f"{path}.{key}".lstrip("."), definitions)
        elif "items" in form:
            yield from uses(form["items"], f"{path}[]", definitions)
        elif entry := map_entry(form):
            yield from uses(entry, f"{path}.NAME", definitions)


class ConfigurationPage:
    """An object is headed by its key's path, or by its type's name if several keys share it."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema
        self.definitions: Json = schema["definitions"]
        self.paths: dict[str, list[str]] = {}
        self.visit(schema, "")
        self.types = TypeNames(self.definitions, self.section, yaml_scalar)

    def visit(self, schema: Json, path: str) -> None:
        for name, used_at in uses(schema, path, self.definitions):
            self.paths.setdefault(name, []).append(used_at)
            if len(self.paths[name]) == 1:
                self.visit(self.definitions[name], used_at)

    def is_object(self, name: str) -> bool:
        return "properties" in self.definitions[name]

    def is_shared(self, name: str) -> bool:
        return len(self.paths[name]) > 1

    def heading(self, name: str) -> str:
        if self.is_object(name) and not self.is_shared(name):
            return f"`{self.paths[name][0]}`"
        words = re.findall(r"[A-Z][a-z0-9]*", name.removesuffix("Entry"))
        return " ".join(words).capitalize().replace("tls", "TLS")

    def section(self, name: str) -> str | None:
        if name not in self.paths or not self.is_object(name):
            return None
        text = self.heading(name) if self.is_shared(name) else "object"
        return link(text[0].lower() + text[1:], self.heading(name))

    def row(self, key: str, schema: Json, required: bool) -> list[str]:
        names = map(referenced, alternatives(schema))
        target: Json = next((self.definitions[name] for name in names if name), {})
        # An enumeration has no section of its own, so its row describes it.
        inherited = target.get("description", "") if values(target) else ""
        text = sentence(schema.get("description") or inherited)
        # A default that the schema cannot hold is the last sentence of the doc comment.
        text, _, stated = text.partition("Default: ")
        explained = [f"<br>`{value}`: {why}" for value, why in values(target).items() if why]
        fallback = "required" if required else stated.removesuffix(".") or default(schema)
        meaning = (text.strip() + "".join(explained)).removeprefix("<br>")
        return [f"`{key}`", self.types.of(schema), fallback, meaning]

    def keys(self, schema: Json) -> str:
        rows = [
            self.row(key, as_object(child), key in schema.get("required", []))
            for key, child in schema["properties"].items()
        ]
        return table(["Key", "Type", "Default", "Meaning"], rows)

    def blocks(self) -> Iterator[str]:
        objects = [name for name in self.paths if self.is_object(name)]
        own = [name for name in objects if not self.is_shared(name)]
        top = [name for name in own if "." not in self.paths[name][0].removesuffix(".NAME")]
        yield banner("`effectgate schema`")
        yield CONFIGURATION_INTRO
        headings = ["Top level", *map(self.heading, top), "Shared objects"]
        yield "Sections: " + ", ".join(link(heading, heading) for heading in headings) + "."
        yield "## Top level"
        yield self.keys(self.schema)
        for name in own:
            yield f"{'##' if name in top else '###'} {self.heading(name)}"
            yield sentence(self.definitions[name].get("description", ""))
            yield self.keys(self.definitions[name])
        yield "## Shared objects"
        for name in filter(self.is_shared, objects):
            yield f"### {self.heading(name)}"
            yield sentence(self.definitions[name].get("description", ""))
            if len(self.paths[name]) <= 4:
                yield "Used at " + " and ".join(f"`{path}`" for path in self.paths[name]) + "."
            yield self.keys(self.definitions[name])


# The command line

CLI_INTRO = """\
# CLI reference

This page lists every command and option of `effectgate`. It is generated from the output of
`--help`. The [CLI guide](../guides/cli.md) shows how the commands are used together."""


@dataclass
class Help:
    """The parts of one command's `--help`."""

    words: tuple[str, ...]
    about: list[str] = field(default_factory=list)
    usage: str = ""
    # For each heading such as "Options", its entries as they are spelled and their descriptions.
    groups: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return " ".join(("effectgate", *self.words))

    @property
    def commands(self) -> dict[str, str]:
        return self.groups.get("Commands", {})


def parse_help(words: tuple[str, ...], text: str) -> Help:
    """Reads both of clap's layouts: a description beside its option, or on the lines below."""
    parsed = Help(words)
    group: dict[str, str] = {}
    for line in filter(str.strip, text.splitlines()):
        indent = len(line) - len(line.lstrip())
        if line.startswith("Usage: "):
            parsed.usage = line.removeprefix("Usage: ")
        elif not parsed.usage:
            parsed.about.append(line)
        elif indent == 0 and line.endswith(":"):
            group = parsed.groups.setdefault(line.removesuffix(":"), {})
        elif indent == 0:
            parsed.notes.append(line)
        elif not parsed.groups:
            parsed.usage += f"\n{line.strip()}"
        elif indent <= 6:
            spelling, _, description = line.strip().partition("  ")
            group[spelling] = description.strip()
        else:
            last = next(reversed(group))
            group[last] = joined(sentence(group[last]), line.strip())
    parsed.groups.get("Commands", {}).pop("help", None)
    parsed.groups.get("Options", {}).pop("-h, --help", None)
    return parsed


def read_help(binary: Path, words: tuple[str, ...] = ()) -> Iterator[Help]:
    parsed = parse_help(words, output(binary, *words, "--help"))
    yield parsed
    for name in parsed.commands:
        yield from read_help(binary, (*words, name))


def option_row(spelling: str, text: str) -> list[str]:
    """Moves what clap appends in square brackets into a column or a sentence."""
    fallback, extras = "", []
    bracketed = re.compile(r" ?\[(default[^:\]]*|at first|env|possible values): ([^\]]*)\]\.?")
    for label, value in bracketed.findall(text):
        if label == "env":
            extras.append(f"Also read from `{value.removesuffix('=')}`.")
        elif label == "possible values":
            extras.append(f"One of {either([f'`{each}`' for each in value.split(', ')])}.")
        else:
            when = label.removeprefix("default").strip()
            fallback = value if re.search(r"[ `]", value) else f"`{value}`"
            fallback += f" ({when})" if when else ""
    return [f"`{spelling}`", fallback, joined(sentence(bracketed.sub("", text)), *extras)]


def options_table(heading: str, entries: dict[str, str]) -> str:
    first = "Argument" if heading == "Arguments" else "Option"
    return table([first, "Default", "Meaning"], [option_row(*each) for each in entries.items()])


def commands_table(command: Help) -> str:
    rows = [
        [link(f"`{' '.join((*command.words, name))}`", f"{command.name} {name}"), sentence(text)]
        for name, text in command.commands.items()
    ]
    return table(["Command", "What it does"], rows)


def cli_blocks(root: Help, *commands: Help) -> Iterator[str]:
    common = {h: entries for h, entries in root.groups.items() if h not in ("Commands", "Options")}
    yield banner("the `--help` of every command")
    yield CLI_INTRO
    yield f"```text\n{root.usage}\n```"
    yield from root.notes
    yield "## Commands"
    yield commands_table(root)
    yield "## Global options"
    yield "Every command takes these options, and `-h` or `--help`."
    for heading, entries in common.items():
        yield options_table(heading, entries)
    if own := root.groups.get("Options"):
        yield "Without a command:"
        yield options_table("Options", own)
    for command in commands:
        yield f"{'#' * (len(command.words) + 1)} `{command.name}`"
        yield from map(sentence, command.about)
        yield f"```text\n{command.usage}\n```"
        yield commands_table(command)
        for heading, entries in command.groups.items():
            if heading != "Commands" and heading not in common:
                yield "" if heading in ("Arguments", "Options") else f"{heading}:"
                yield options_table(heading, entries)
        yield from command.notes


# The REST API

REST_INTRO = """\
# REST reference

This page lists every route under `/v1`, and the objects that the routes return. It is generated
from the OpenAPI 3.1 description that a running gate serves at `/openapi.json`. The
[REST guide](../guides/rest.md) has examples, says who may use each route, and lists the routes
outside `/v1`.

Every route needs `Authorization: Bearer TOKEN`, or a console session. Bodies are JSON. Later
versions may add fields, states and [error codes](errors.md)."""


def json_scalar(form: Json) -> list[str]:
    if form.get("format") == "date-time":
        return ["timestamp"]
    if prefix := re.match(r"\^([a-z]+_)", form.get("pattern", "")):
        return [f"id (`{prefix[1]}...`)"]
    return [name for name in types(form) if name != "null"]


def description(schema: Json | bool) -> str:
    """The description of a value, which for an optional value may be one level down."""
    schema = as_object(schema)
    candidates = [schema, *map(as_object, schema.get("anyOf", []))]
    return sentence(next((each["description"] for each in candidates if "description" in each), ""))


def body_schema(message: Json) -> Json:
    return as_object(message.get("content", {}).get("application/json", {}).get("schema", {}))


class RestPage:
    def __init__(self, api: Json) -> None:
        self.definitions: Json = api["components"]["schemas"]
        self.types = TypeNames(self.definitions, self.section, json_scalar)
        self.routes: dict[str, Json] = {
            f"{method.upper()} {path}": operation
            for path, methods in api["paths"].items()
            for method, operation in methods.items()
        }
        first, *others = (operation["responses"] for operation in self.routes.values())
        self.common_replies = {
            status: reply
            for status, reply in first.items()
            if all(other.get(status) == reply for other in others)
        }

    def section(self, name: str) -> str | None:
        """Ids are too small for a section."""
        if "pattern" in self.definitions[name]:
            return None
        return link(name, self.heading(name))

    def heading(self, name: str) -> str:
        return f"{name} {'values' if values(self.definitions[name]) else 'object'}"

    def fields(self, schema: Json, prefix: str = "") -> Iterator[tuple[str, Json, bool]]:
        """Each field, and whether it is required. Unnamed objects' fields get dotted names."""
        for key, child in schema.get("properties", {}).items():
            yield prefix + key, as_object(child), key in schema.get("required", [])
            for form in alternatives(child):
                yield from self.fields(form, f"{prefix}{key}.")
                yield from self.fields(as_object(form.get("items", {})), f"{prefix}{key}[].")

    def input_row(self, name: str, place: str, schema: Json, required: bool) -> list[str]:
        fallback = "required" if required else default(schema)
        return [f"`{name}`", place, self.types.of(schema), fallback, description(schema)]

    def inputs(self, operation: Json) -> str:
        rows = []
        for each in operation.get("parameters", []):
            schema = as_object(each["schema"])
            if "description" in each:
                schema = {**schema, "description": each["description"]}
            # The route's heading already shows a path parameter.
            if each["in"] != "path" or description(schema):
                required = each.get("required", False)
                rows.append(self.input_row(each["name"], each["in"], schema, required))
        for name, schema, required in self.fields(body_schema(operation.get("requestBody", {}))):
            rows.append(self.input_row(name, "body", schema, required))
        return table(["Name", "In", "Type", "Default", "Meaning"], rows)

    def replies(self, replies: Json) -> str:
        rows = [
            [status, self.types.of(body_schema(reply)), sentence(reply["description"])]
            for status, reply in replies.items()
        ]
        if len(rows) == 1 and referenced(body_schema(*replies.values())):
            return f"Returns {rows[0][0]} with {rows[0][1]}."
        return table(["Status", "Body", "Meaning"], rows)

    def route(self, name: str, operation: Json) -> Iterator[str]:
        yield f"### `{name}`"
        yield joined(sentence(operation["summary"]), sentence(operation.get("description", "")))
        yield description(body_schema(operation.get("requestBody", {})))
        yield self.inputs(operation)
        replies = operation["responses"].items()
        yield self.replies({s: reply for s, reply in replies if s not in self.common_replies})

    def output_fields(self, schema: Json) -> str:
        rows = [
            [
                f"`{name}`",
                self.types.of(child, null=always) + ("" if always else ", optional"),
                description(child),
            ]
            for name, child, always in self.fields(schema)
        ]
        return table(["Field", "Type", "Meaning"], rows)

    def definition(self, name: str) -> Iterator[str]:
        schema = self.definitions[name]
        yield f"### {self.heading(name)}"
        yield sentence(schema.get("description", ""))
        if values(schema):
            yield values_table(schema)
        elif "properties" in schema:
            yield self.output_fields(schema)
        else:
            yield f"One of: {self.types.of(schema)}."
            for form in alternatives(schema):
                yield description(form)
                yield self.output_fields(form)

    def blocks(self) -> Iterator[str]:
        yield banner("`/openapi.json`")
        yield REST_INTRO
        yield "Besides its own replies, any route may give one of these:"
        yield self.replies(self.common_replies)
        yield "## Routes"
        yield table(
            ["Route", "What it does"],
            [
                [link(f"`{name}`", name), sentence(op["summary"])]
                for name, op in self.routes.items()
            ],
        )
        for name, operation in self.routes.items():
            yield from self.route(name, operation)
        yield "## Objects"
        yield "A field that is marked optional may be absent. Every other field is always present."
        for name in sorted(filter(self.section, self.definitions)):
            yield from self.definition(name)


# Asking the binary


def output(binary: Path, *words: str) -> str:
    # An empty environment, since `--help` shows the values of the variables that it reads.
    done = subprocess.run(
        [binary, *words], env={}, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT
    )
    return done.stdout.decode()


def read_openapi(binary: Path) -> Json:
    """Starts an empty gate on a free loopback port, and asks it for its description."""
    with tempfile.TemporaryDirectory(prefix="effectgate-reference-") as folder:
        Path(folder, "effectgate.yaml").write_text("sources: {}\n")
        log = Path(folder, "log")
        command = [str(binary), "serve", "--listen", "127.0.0.1:0"]
        env = {"XDG_STATE_HOME": str(Path(folder, "state"))}
        with (
            log.open("w") as stderr,
            subprocess.Popen(command, cwd=folder, env=env, stderr=stderr) as gate,
        ):
            try:
                deadline = time.monotonic() + TIMEOUT
                while not (url := re.search(r"listening on (http://\S+)\s", log.read_text())):
                    if gate.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"the gate did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with without_proxy.open(f"{url[1]}/openapi.json", timeout=TIMEOUT) as reply:
                    api: Json = json.load(reply)
                    return api
            finally:
                gate.kill()


def generate(binary: Path) -> dict[str, str]:
    return {
        "configuration.md": page(ConfigurationPage(json.loads(output(binary, "schema"))).blocks()),
        "cli.md": page(cli_blocks(*read_help(binary))),
        "rest.md": page(RestPage(read_openapi(binary)).blocks()),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "binary",
        nargs="?",
        type=Path,
        default=ROOT / "target/debug/effectgate",
        help="the effectgate program (default: the debug build)",
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and fail if a page is stale"
    )
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / "docs/reference",
        help="where the pages are (default: docs/reference)",
    )
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is missing; run `cargo build`, or name the binary")

    stale = []
    for name, text in generate(arguments.binary.resolve()).items():
        file = arguments.folder / name
        old = file.read_text(encoding="utf-8") if file.exists() else ""
        if old == text:
            continue
        if arguments.check:
            stale.append(name)
            lines = old.splitlines(keepends=True), text.splitlines(keepends=True)
            sys.stdout.writelines(difflib.unified_diff(*lines, name, "generated", n=0))
        else:
            file.write_text(text, encoding="utf-8")
            print(f"wrote {file}")
    if stale:
        print(f"stale: {', '.join(stale)}; run `{COMMAND}`", file=sys.stderr)
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
