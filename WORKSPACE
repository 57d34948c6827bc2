workspace(name = "braid")

load("//tools/build:cuda_repository.bzl", "cuda_repository")
load("//tools/build:deps_repository.bzl", "deps_repository")
load("//tools/build:mpi_repository.bzl", "mpi_repository")

# Bazel would download this. See also rules_java_builtin in .bazelrc.
local_repository(
    name = "rules_cc",
    path = "tools/build/stand_ins/rules_cc",
)

deps_repository(name = "deps")

cuda_repository(name = "cuda")

mpi_repository(
    name = "mpi",
    headers = [
        "mpi.h",
        "mpi_proto.h",
    ],
    variable = "BRAID_MPI_ENV",
)

mpi_repository(
    name = "openmpi",
    headers = [
        "mpi.h",
        "mpi_portable_platform.h",
    ],
    variable = "BRAID_OPENMPI_ENV",
)

register_toolchains("//tools/build:toolchain")
