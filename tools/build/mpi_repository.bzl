"""Exposes an MPI that tools/bazel installed as a repository."""

def _mpi_repository_impl(ctx):
    prefix = ctx.getenv(ctx.attr.variable)
    if not prefix:
        fail("Run tools/bazel instead of bazel: it installs MPICH and Open MPI.")
    ctx.symlink(ctx.path(Label(":mpi.BUILD")), "BUILD")
    for header in ctx.attr.headers:
        ctx.symlink("%s/include/%s" % (prefix, header), "include/" + header)
    ctx.file("config.bzl", "PREFIX = %r\n" % prefix)

mpi_repository = repository_rule(
    implementation = _mpi_repository_impl,
    attrs = {
        "headers": attr.string_list(),
        "variable": attr.string(doc = "The environment variable that holds the prefix."),
    },
    local = True,
)
