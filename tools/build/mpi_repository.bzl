"""Exposes the MPICH that tools/bazel installed as the repository @mpi."""

def _mpi_repository_impl(ctx):
    prefix = ctx.getenv("BRAID_MPI_ENV")
    if not prefix:
        fail("Run tools/bazel instead of bazel: it installs MPICH.")
    ctx.symlink(ctx.path(Label(":mpi.BUILD")), "BUILD")
    for header in ["mpi.h", "mpi_proto.h"]:
        ctx.symlink("%s/include/%s" % (prefix, header), "include/" + header)
    ctx.file("config.bzl", "PREFIX = %r\n" % prefix)

mpi_repository = repository_rule(implementation = _mpi_repository_impl, local = True)
