load("//tools/build:cc.bzl", "cc_library")

# The CPU's element-wise kernels.
cc_library(
    name = "elementwise",
    srcs = [
        "cast.cc",
        "chain.cc",
        "elementwise.cc",
        "map_kernel.cc",
        "mixed_types.cc",
    ],
    hdrs = [
        "families.h",
        "map_kernel.h",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:pointwise_chain",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/simd",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
