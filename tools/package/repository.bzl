"""Makes Braid a dependency of another Bazel workspace.

Braid is built by its own pinned Bazel and compiler, and arrives as its package. So the workspace
keeps its toolchain, and its versions of abseil and protobuf.
"""

_BUILD = """
cc_library(
    name = "braid",
    srcs = glob(["lib/*.so*"], exclude = ["lib/libbraid_*mpi.so"]),
    hdrs = glob(["include/braid/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)

exports_files(["bin/braid"])
"""

def _braid_repository_impl(ctx):
    bazel = ctx.path(Label("//tools:bazel"))
    root = ctx.path(Label("//:WORKSPACE")).dirname

    # Another commit of the source must give another build.
    ctx.watch_tree(root)
    for variable in ["BRAID_CUDA_ARCHS", "CUDA_HOME"]:
        ctx.getenv(variable)

    ctx.report_progress("Building Braid, which takes some minutes the first time")
    output = ctx.path("build")
    result = ctx.execute(
        [bazel, "--batch", "--output_base=%s" % output, "build", "--symlink_prefix=/"] +
        ctx.attr.build_flags + ["//:package"],
        working_directory = str(root),
        timeout = 4 * 60 * 60,
    )
    if result.return_code != 0:
        fail("Building Braid failed:\n" + result.stderr)
    ctx.extract("build/execroot/braid/bazel-out/k8-opt/bin/braid.tar.gz", stripPrefix = "braid")
    ctx.delete(output)
    ctx.file("BUILD", _BUILD)

braid_repository = repository_rule(
    implementation = _braid_repository_impl,
    attrs = {"build_flags": attr.string_list(doc = "For Braid's build, such as --config=cpu.")},
)
