load("//tools/build:cc.bzl", "cc_library")

# The CPU's element-wise kernels.
cc_library(
    name = "elementwise",
    srcs = [
        "activation.cc",
        "cast.cc",
        "chain.cc",
        "chain_kernel.cc",
        "elementwise.cc",
        "maps.cc",
        "mixed_types.cc",
        "quantized_pairs.cc",
        "quantized_pairs.h",
    ],
    hdrs = [
        "activation.h",
        "chain.h",
        "families.h",
        "maps.h",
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
        "//kernels/cpu/simd:byte_sums",
        "//kernels/cpu/simd:narrow",
        "//kernels/cpu/simd:typed",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
