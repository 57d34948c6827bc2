load("//tools/build:cc.bzl", "cc_library")

# The CPU's kernels that pool and sample images.
cc_library(
    name = "images",
    srcs = [
        "grid_sample.cc",
        "lrn.cc",
        "pool.cc",
        "regions.cc",
        "resize.cc",
        "sampled_image.h",
        "unfolding.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/cpu:common",
        "//kernels/cpu:generic",
        "//kernels/cpu/simd",
        "//kernels/cpu/simd:generic",
        "//kernels/cpu/simd:images",
        "//kernels/cpu/simd:narrow",
        "//kernels/generic",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
