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

mpi_repository(name = "mpi")

register_toolchains("//tools/build:toolchain")
