"""Exposes the C++ environment that tools/bazel installed as the repository @deps."""

# Each library gets an include root of its own, so a target finds only the headers of the libraries
# that it depends on, and visibility means something.
_HEADERS = {
    "absl": ["absl"],
    "cli11": ["CLI"],
    "dlpack": ["dlpack"],
    "dnnl": ["oneapi", "dnnl.h", "dnnl.hpp", "dnnl_debug.h", "dnnl_threadpool.h", "dnnl_threadpool.hpp", "dnnl_threadpool_iface.hpp"],
    "eigen": ["eigen3"],
    "gtest": ["gmock", "gtest"],
    "hwy": ["hwy"],
    "json": ["nlohmann"],
    "onnx": ["google", "onnx", "utf8_range.h", "utf8_validity.h"],
}

def _deps_repository_impl(ctx):
    prefix = ctx.getenv("BRAID_CC_ENV")
    zip_prefix = ctx.getenv("BRAID_ZIP_ENV")
    if not prefix or not zip_prefix:
        fail("Run tools/bazel instead of bazel: it installs the compiler and the libraries.")

    # Reading a label may restart this function, so do it before creating anything.
    build_file = ctx.path(Label(":deps.BUILD"))
    absl_config = ctx.path(Label(":absl_config.h"))
    ctx.symlink(build_file, "BUILD")
    ctx.symlink(absl_config, "absl_overlay/absl/base/config.h")
    for library, entries in _HEADERS.items():
        for entry in entries:
            ctx.symlink("%s/include/%s" % (prefix, entry), "%s_include/%s" % (library, entry))
    ctx.symlink(zip_prefix + "/include/miniz", "miniz_include/miniz")

    absl_libraries = sorted([
        file.basename.removeprefix("lib").removesuffix(".so")
        for file in ctx.path(prefix + "/lib").readdir()
        if file.basename.startswith("libabsl_") and file.basename.endswith(".so")
    ])
    ctx.file("config.bzl", "PREFIX = %r\nZIP_PREFIX = %r\nABSL_LIBRARIES = %r\n" % (prefix, zip_prefix, absl_libraries))

deps_repository = repository_rule(implementation = _deps_repository_impl, local = True)
