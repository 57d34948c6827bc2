"""Rules and conditions for code that needs the CUDA toolkit."""

load("@cuda//:config.bzl", "ARCHITECTURES", "NVCC")
load("@deps//:config.bzl", "PREFIX")

def if_cuda(value, otherwise = []):
    """Selects `value` in a build with CUDA, else `otherwise`."""
    return select({Label(":cuda_enabled"): value, "//conditions:default": otherwise})

# For target_compatible_with: `//...` skips such a target in a build without CUDA.
CUDA_ONLY = if_cuda([], [Label(":needs_cuda")])

_NVCC_FLAGS = [
    "-ccbin=%s/bin/x86_64-conda-linux-gnu-g++" % PREFIX,
    "-std=c++20",
    "--expt-relaxed-constexpr",
    "-Werror=all-warnings",
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers,-Wno-maybe-uninitialized",
] + [
    "-gencode=arch=compute_%d,code=sm_%d" % (architecture, architecture)
    for architecture in ARCHITECTURES
] + [
    # PTX, which the driver compiles for newer GPUs.
    "-gencode=arch=compute_%d,code=compute_%d" % (ARCHITECTURES[-1], ARCHITECTURES[-1]),
]

def _cuda_objects_impl(ctx):
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    flags = ctx.actions.args()
    flags.add_all(_NVCC_FLAGS)
    flags.add_all(["-O2", "-DNDEBUG"] if ctx.var["COMPILATION_MODE"] == "opt" else ["-g", "-lineinfo"])
    flags.add("-I.")
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.includes, format_each = "-I%s")
    flags.add_all(context.system_includes, before_each = "-isystem")
    flags.add_all(ctx.attr.copts)

    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.short_path))
        ctx.actions.run(
            executable = NVCC,
            arguments = [flags, ctx.actions.args().add("-c", source).add("-o", output)],
            inputs = depset([source, ctx.file._version] + ctx.files.hdrs, transitive = [context.headers]),
            outputs = [output],
            mnemonic = "CudaCompile",
            progress_message = "Compiling " + source.short_path,
            use_default_shell_env = True,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects = rule(
    implementation = _cuda_objects_impl,
    attrs = {
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_version": attr.label(default = "@cuda//:version.txt", allow_single_file = True),
    },
)

def cuda_library(name, srcs, hdrs = [], deps = [], copts = [], testonly = None, **kwargs):
    """A cc_library whose sources nvcc compiles. A build without CUDA skips it.

    Args:
      name: The library's name.
      srcs: .cu files, and headers private to them.
      hdrs: Headers for dependents.
      deps: C++ libraries. The CUDA runtime is implied.
      copts: More options for nvcc.
      testonly: As for cc_library.
      **kwargs: Passed on to cc_library.
    """
    cuda_sources = [source for source in srcs if source.endswith(".cu")]
    private_headers = [source for source in srcs if source not in cuda_sources]
    if any([source.endswith(".cc") for source in private_headers]):
        fail("cuda_library compiles only .cu files: put .cc files in a cc_library")
    _cuda_objects(
        name = name + "_objects",
        srcs = cuda_sources,
        hdrs = hdrs + private_headers,
        copts = copts,
        deps = deps,
        testonly = testonly,
        target_compatible_with = CUDA_ONLY,
        visibility = ["//visibility:private"],
    )
    native.cc_library(
        name = name,
        srcs = [name + "_objects"],
        hdrs = hdrs,
        deps = deps + ([] if "@cuda//:cudart" in deps else ["@cuda//:cudart"]),
        testonly = testonly,
        target_compatible_with = CUDA_ONLY,
        **kwargs
    )
