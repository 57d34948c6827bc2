load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "if_cuda")

# Registers the back ends of this build with the engine.
cc_library(
    name = "backends",
    srcs = if_cuda(
        ["backends_with_cuda.cc"],
        ["backends_cpu_only.cc"],
    ),
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/device",
        "//kernels/cpu",
    ] + if_cuda(["//kernels/cuda"]),
    alwayslink = True,
)
