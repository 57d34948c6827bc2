"""Runs clang-tidy on batches of sources, skipping each that passed with the same inputs."""

import argparse
import functools
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from tools.dev import compile_commands
from tools.dev.joined_sources import JoinedSources
from tools.paths import CACHE, ROOT

_CONFIG = ROOT / ".clang-tidy"
_PASSED = CACHE / "clang-tidy"


@functools.cache
def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def _real(path: str) -> Path:
    """Bazel reaches the public headers through links."""
    return (ROOT / path).resolve()


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


class Linter:
    def __init__(self, tools: Path, database: compile_commands.Database) -> None:
        self._tools = tools
        self._database = database
        self._includes: dict[str, list[Path]] = {}

    def _compile_command(self, source: str) -> list[str]:
        # clang would look for its own headers beside the compiler that the command names.
        (resources,) = (self._tools.parent / "lib" / "clang").glob("*/include")
        return [*self._database.commands[source], f"-resource-dir={resources.parent}"]

    def includes(self, source: str) -> list[Path]:
        """Every file that compiling `source` reads, itself included. Empty if one is missing."""
        if source not in self._includes:
            scanner = [str(self._tools / "clang-scan-deps"), "-format=make", "--"]
            result = _run(scanner + self._compile_command(source))
            rule = shlex.split(result.stdout.replace("\\\n", " ")) if result.returncode == 0 else []
            self._includes[source] = [_real(path) for path in rule[1:]]
        return self._includes[source]

    def _source_for(self, header: str) -> str | None:
        """A source that includes `header`. Tries its namesake first, then its neighbours."""
        path = Path(header)
        nearest_first = sorted(
            self._database.commands,
            key=lambda source: (Path(source).stem != path.stem, Path(source).parent != path.parent),
        )
        return next((s for s in nearest_first if _real(header) in self.includes(s)), None)

    def sources_for(self, files: list[str], pool: Executor) -> tuple[list[str], list[str]]:
        """Returns the sources whose checks cover `files`, and the files that none reaches."""
        sources = [file for file in files if file in self._database.commands]
        covered = {path for paths in pool.map(self.includes, sources) for path in paths}
        unreached = []
        for file in files:
            if file in sources or _real(file) in covered:
                continue
            if source := self._source_for(file):
                sources.append(source)
                covered.update(self.includes(source))
            else:
                unreached.append(file)
        return sources, unreached

    def _stamp(self, batch: list[str], flags: list[str]) -> Path | None:
        """The file that says that `batch` has passed, or None if its inputs are not known."""
        if not all(map(self.includes, batch)):
            return None
        # Without the two paths that differ between checkouts, so that they share results.
        text = "\0".join([str(self._tools), *batch, *flags])
        text = text.replace(str(self._database.output_base), "").replace(str(ROOT), "")
        key = hashlib.sha256(text.encode())
        for path in [_CONFIG, *(path for source in batch for path in self.includes(source))]:
            key.update(_digest(path))
        return _PASSED / key.hexdigest()

    def check(self, batch: list[str]) -> str | None:
        """Returns clang-tidy's complaints about the sources of `batch`, or None if it has none."""
        flags = self._compile_command(batch[0])[1:]
        flags.remove(batch[0])
        stamp = self._stamp(batch, flags)
        if stamp and stamp.exists():
            return None
        command = [str(self._tools / "clang-tidy"), "--quiet", f"--config-file={_CONFIG}"]
        with tempfile.TemporaryDirectory() as folder:
            joined = JoinedSources(ROOT, batch, Path(folder) / "batch.cc")
            result = _run([*command, str(joined.path), "--", *flags])
        if result.returncode != 0:
            return joined.with_source_lines(result.stdout or result.stderr)
        if stamp:
            _PASSED.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return None


def _packages(files: list[str]) -> str:
    """A query for the packages that hold `files`, so that a broken one elsewhere is no obstacle."""
    packages = set()
    for file in files:
        package = next((p for p in Path(file).parents if (ROOT / p / "BUILD").exists()), None)
        if package is not None:
            packages.add(f"//{'/'.join(package.parts)}:all")
    return f"set({' '.join(sorted(packages))})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder of clang-tidy")
    parser.add_argument("files", nargs="+", help="paths from the checkout's root")
    arguments = parser.parse_args()

    # nvcc checks CUDA sources: clang does not support every toolkit that nvcc does.
    files = [file for file in arguments.files if file.endswith((".cc", ".h"))]
    if not files:
        return
    packages = _packages(files)
    database = compile_commands.load(packages)
    linter = Linter(arguments.tools, database)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sources, unreached = linter.sources_for(files, pool)
        batches = [[s for s in batch if s in sources] for batch in database.batches]
        batches = sorted(filter(None, batches), key=len, reverse=True)
        failures = 0
        for complaints in pool.map(linter.check, batches):
            if complaints is not None:
                print(complaints, end="")
                failures += 1
    print(f"{len(batches) - failures} of {len(batches)} batches are clean ({len(sources)} sources)")

    declared = compile_commands.declared_files(packages) if unreached else set()
    for file in unreached:
        if file in declared:
            print(f"{file}: skipped, as no g++ command of these packages reads it")
        else:
            print(f"{file}: error: no BUILD file names it")
            failures += 1
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
