load("//tools/build:cc.bzl", "cc_library")

# The CPU's Fourier transforms, their windows and filters.
cc_library(
    name = "signal",
    srcs = [
        "fft.cc",
        "fft.h",
        "fourier.cc",
        "windows.cc",
    ],
    hdrs = ["families.h"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:settings",
        "//kernels/cpu:common",
        "//kernels/cpu/simd:butterflies",
        "//kernels/portable",
        "@deps//:absl",
    ],
)
