"""Uses the package as a new user would, with the checkout and the cache out of reach."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from tools.models import catalog
from tools.paths import BAZEL, CACHE, ROOT

_HERE = ROOT / "tools" / "package"
_TOKENS = [101, 7592, 2088, 102]
_NEEDS = "Debian's cmake, g++, git, libabsl-dev, libprotobuf-dev and pkg-config"
_PUBLIC = re.compile(r"braid::([A-Z]\w*|operator<<|internal::\w+)(::[^:(]+)*(\[abi:cxx11])?\(.*")


class TrialError(Exception):
    pass


def _expect(holds: bool, complaint: str) -> None:
    if not holds:
        raise TrialError(complaint)


def _environment(name: str) -> Path:
    script = f"source tools/build/env.sh && braid_env {name}"
    return Path(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).strip())


class Trial:
    def __init__(self, folder: Path, cold: bool) -> None:
        self._folder = folder
        self._cold = cold
        self._package = folder / "braid"
        subprocess.run([BAZEL, "build", "//:package"], check=True)
        subprocess.run(["tar", "-xf", ROOT / "bazel-bin/braid.tar.gz", "-C", folder], check=True)
        shutil.copytree(catalog.prepare(catalog.MINILM).folder, folder / "minilm")
        self._model = folder / "minilm" / "model.onnx"
        shutil.copytree(_HERE / "consumer", folder / "project")
        for source in (ROOT / "examples" / "embed.cc", _HERE / "neighbors.cc"):
            shutil.copy(source, folder / "project")
        ids = np.array([_TOKENS])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        self._expected = onnxruntime.InferenceSession(self._model).run(None, inputs)[0][0, 0, :4]

    def _run(self, *command: str | Path, hidden: tuple[Path, ...] = (ROOT, CACHE)) -> str:
        """Runs in the project, in a mount namespace where the hidden folders are empty."""
        covers = "".join(f"mount -t tmpfs none {shlex.quote(str(path))}; " for path in hidden)
        namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("LD_", "PYTHON"))}
        environment["PKG_CONFIG_PATH"] = str(self._package / "lib" / "pkgconfig")
        done = subprocess.run(
            [*namespace, "sh", "-ec", covers + 'exec "$@"', "sh", *command],
            cwd=self._folder / "project",
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        _expect(done.returncode == 0, f"{command}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done.stdout

    def _check_embedding(self, program: str | Path) -> str:
        printed = self._run(program, self._model, *map(str, _TOKENS))
        error = np.abs(np.array(printed.split(), float) - self._expected).max()
        _expect(error < 1e-4, f"it printed {printed.split()}, and not {self._expected}")
        return f"MiniLM is within {error:.1e} of ONNX Runtime"

    def _compile(self, name: str, *packages: str) -> Path:
        flags = shlex.split(self._run("pkg-config", "--cflags", "--libs", *packages))
        self._run("g++", "-std=c++20", "-Wall", "-Werror", f"{name}.cc", "-o", name, *flags)
        return self._folder / "project" / name

    def command(self) -> str:
        _expect(self._run("ls", ROOT, CACHE).count("\n") == 3, "the folders are not hidden")
        braid = self._package / "bin" / "braid"
        self._run(braid, "check", self._model.parent, "--device", "cpu", "--atol", "1e-4")
        return f"MiniLM passes `braid check` of {self._run(braid, '--version').splitlines()}"

    def _split(self) -> tuple[str | Path, ...]:
        check = (self._package / "bin" / "braid", "check", self._model.parent, "--atol", "1e-4")
        return (*check, "--device", "cpu", "--parallel", "tensor")

    def _under(self, name: str, *options: str) -> str:
        prefix = _environment(name)
        mpiexec = (f"{prefix}/bin/mpiexec", *options, "-n", "2")
        path = f"LD_LIBRARY_PATH={prefix}/lib"
        printed = self._run("env", path, *mpiexec, *self._split(), hidden=(ROOT,))
        # Processes that each worked alone would each print.
        _expect(printed.count("passed") == 1, f"it printed {printed}")
        return "MiniLM passes `braid check` on two ranks"

    def mpich(self) -> str:
        return self._under("mpi")

    def open_mpi(self) -> str:
        options = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm"
        return self._under("openmpi", *options.split())

    def broken_mpi(self) -> str:
        """An empty file, unlike a missing one, also hides any MPI that the machine has."""
        folder = self._folder / "broken"
        folder.mkdir()
        for library in ("libmpi.so.12", "libmpich.so.12", "libmpi.so.40"):
            (folder / library).touch()
        fails = ("sh", "-c", '"$@" 2>&1; test $? = 1', "sh", "env", f"LD_LIBRARY_PATH={folder}")
        for variable, causes in {
            "PMI_SIZE": ("needs MPICH", "libmpi.so.12", "libmpich.so.12"),
            "OMPI_COMM_WORLD_SIZE": ("needs Open MPI", "libmpi.so.40"),
            "PMIX_RANK": ("needs Open MPI", "needs MPICH"),
        }.items():
            printed = self._run(*fails, f"{variable}=2", *self._split())
            _expect(all(cause in printed for cause in causes), f"it printed {printed}")
        return "the error names the MPI and its library"

    def exports(self) -> str:
        options = ("--dynamic", "--defined-only", "--demangle", "--format=just-symbols")
        symbols = self._run("nm", *options, self._package / "lib" / "libbraid.so").splitlines()
        stray = [s for s in symbols if not _PUBLIC.fullmatch(s) or re.search("absl|engine", s)]
        _expect(not stray, f"these are not public: {stray[:10]}")
        return f"{len(symbols)} symbols, all public"

    def cmake(self) -> str:
        self._run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={self._package}")
        self._run("cmake", "--build", "build")
        version = self._run("c++", "--version").splitlines()[0]
        return f"{self._check_embedding('build/embed')}, with {version}"

    def pkg_config(self) -> str:
        return self._check_embedding(self._compile("embed", "braid"))

    def neighbors(self) -> str:
        theirs = ("protobuf", "absl_flat_hash_map", "absl_status", "absl_strings")
        # Either may come first in the loader's search for a symbol.
        for packages in (("braid", *theirs), (*theirs, "braid")):
            lines = self._run(self._compile("neighbors", *packages), self._model).splitlines()
            _expect(lines[0] == "NOT_FOUND: 3 [batch_size, sequence_length]", f"it printed {lines}")
        return f"a program also uses the system's abseil and {lines[1]}"

    def bazel(self) -> str:
        project, remote = self._folder / "project", self._folder.parent / "braid.git"
        subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, remote], check=True)
        commit = self._run("git", "-C", remote, "rev-parse", "HEAD").strip()
        workspace = (project / "WORKSPACE.txt").read_text()
        workspace = workspace.replace("COMMIT", commit).replace("URL", f"file://{remote}")
        (project / "WORKSPACE").write_text(workspace)
        (project / "BUILD.txt").rename(project / "BUILD")
        # The user's own Bazel, which here has no network: so the pinned one, and its stand-ins.
        stand_ins = self._folder.parent / "stand_ins"
        shutil.copytree(ROOT / "tools" / "build" / "stand_ins", stand_ins)
        prefix = _environment("bazel")
        cache = self._folder.parent / "cache" if self._cold else CACHE
        self._run(
            *("env", f"JAVA_HOME={prefix}/lib/jvm", f"BRAID_CACHE={cache}", "CC=gcc"),
            *(f"{prefix}/bin/bazel-real", "--batch", f"--output_user_root={prefix}/share/bazel"),
            *(f"--output_base={self._folder.parent}/output", "build", "--noenable_bzlmod"),
            f"--override_repository=rules_cc={stand_ins}/rules_cc",
            f"--override_repository=rules_java_builtin={stand_ins}/rules_java",
            "//:embed",
            hidden=(ROOT,),
        )
        return f"{self._check_embedding('bazel-bin/embed')}, from commit {commit[:7]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tools/package/try", description=__doc__, epilog=f"It needs {_NEEDS}."
    )
    parser.add_argument(
        "--cold", action="store_true", help="the Bazel workspace builds Braid from an empty cache"
    )
    cold = parser.parse_args().cold
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "an empty folder"
        folder.mkdir()
        trial = Trial(folder, cold)
        steps: list[Callable[[], str]] = [
            *(trial.command, trial.exports, trial.cmake),
            *(trial.mpich, trial.open_mpi, trial.broken_mpi),
            *(trial.pkg_config, trial.neighbors, trial.bazel),
        ]
        failed = 0
        for step in steps:
            try:
                print(f"PASS {step.__name__}: {step()}")
            except TrialError as error:
                print(f"FAIL {step.__name__}: {error}")
                failed += 1
    print(f"{len(steps) - failed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
