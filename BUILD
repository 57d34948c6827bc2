load("//tools/build:cc.bzl", "cc_library")

# The library: the engine, the ONNX loader, and every back end of this build.
cc_library(
    name = "braid",
    visibility = ["//visibility:public"],
    deps = [
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/include:adapters",
        "//engine/include:headers",
        "//engine/onnx",
        "//kernels:backends",
    ],
)

# bazel-bin/braid.tar.gz. Packing it would slow every `//...`, so tools/package/try builds it.
genrule(
    name = "package",
    srcs = ["//tools/package:archive"],
    outs = ["braid.tar.gz"],
    cmd = "cp $< $@",
    tags = ["manual"],
)

exports_files(
    ["README.md"],
    visibility = ["//tests/examples:__pkg__"],
)

exports_files(
    glob(["docs/*/*.md"]),
    visibility = [
        "//tests/docs:__pkg__",
        "//tests/operators:__pkg__",
    ],
)
