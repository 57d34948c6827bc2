load("//tools/build:cc.bzl", "cc_library")

# oneDNN's primitives, run on Braid's workers in planned memory.
cc_library(
    name = "onednn",
    srcs = ["primitive.cc"],
    hdrs = ["primitive.h"],
    implementation_deps = ["//engine/core:fork"],
    visibility = [
        "//kernels/cpu:__subpackages__",
        "//tests/kernels:__pkg__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/device/cpu",
        "@deps//:absl",
        "@deps//:dnnl",
    ],
)
