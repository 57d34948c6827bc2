"""Turns Bazel's g++ commands into ones that clang's tools can run from the checkout's root."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.paths import BAZEL, ROOT

# Warnings are g++'s job: clang has another set.
_DROPPED_PREFIXES = ("-W", "-MD", "-frandom-seed=", "-fno-canonical-system-headers", "-fvect-")
_DROPPED_WITH_VALUE = ("-MF", "-o")


@dataclass(frozen=True)
class Database:
    output_base: Path
    commands: dict[str, list[str]]  # By the source's path from the root.
    batches: list[list[str]]  # The sources that are compiled as one.


def _bazel(*arguments: str) -> str:
    result = subprocess.run(
        [BAZEL, *arguments], cwd=ROOT, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(f"{result.stderr}tools/bazel {arguments[0]} failed")
    return result.stdout


def _for_clang(command: list[str], output_base: Path) -> list[str]:
    compiler = Path(command[0])
    prefix, triple = compiler.parents[1], compiler.name.removesuffix("-g++")
    result = [
        str(compiler),
        f"--target={triple}",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix / triple / 'sysroot'}",
    ]
    arguments = iter(command[1:])
    for argument in arguments:
        flag = "-I" if argument.startswith("-I") else ""
        path = argument.removeprefix(flag)
        if argument in _DROPPED_WITH_VALUE:
            next(arguments)
        elif path.startswith("external/"):
            result.append(f"{flag}{output_base / path}")
        elif path.startswith("bazel-out/"):
            result.append(f"{flag}{output_base / 'execroot' / 'braid' / path}")
        elif not argument.startswith(_DROPPED_PREFIXES):
            result.append(argument)
    return result


def load(targets: str = "//...") -> Database:
    """Asks Bazel how it compiles `targets`, a query expression. Builds nothing."""
    output_base = Path(_bazel("info", "output_base").strip())
    query = f"mnemonic('CppCompile|JoinSources', {targets})"
    graph = json.loads(_bazel("aquery", "--output=jsonproto", "--include_artifacts=false", query))
    actions = [(action["mnemonic"], action["arguments"]) for action in graph.get("actions", [])]
    members = {}
    for mnemonic, command in actions:
        if mnemonic == "JoinSources":
            batch, *sources = (argument for argument in command if argument.endswith(".cc"))
            members[batch] = sources
    commands = {}
    batches = []
    for mnemonic, command in actions:
        if mnemonic == "CppCompile":
            at = command.index("-c") + 1
            sources = [s for s in members.get(command[at], [command[at]]) if s not in commands]
            batches.append(sources)
            for source in sources:
                alone = [*command[:at], source, *command[at + 1 :]]
                commands[source] = _for_clang(alone, output_base)
    return Database(output_base, commands, batches)


def declared_files(targets: str) -> set[str]:
    """The files that the packages of `targets` name, whatever the configuration."""
    labels = _bazel("query", f"kind('source file', siblings({targets}))").split()
    return {label.removeprefix("//").replace(":", "/").lstrip("/") for label in labels}


def main() -> None:
    entries = [
        {"directory": str(ROOT), "file": source, "arguments": command}
        for source, command in sorted(load().commands.items())
    ]
    path = ROOT / "compile_commands.json"
    path.write_text(json.dumps(entries, indent=1) + "\n")
    print(f"Wrote {len(entries)} commands to {path}")


if __name__ == "__main__":
    main()
