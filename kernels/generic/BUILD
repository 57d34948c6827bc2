load("//tools/build:cc.bzl", "cc_library")

# Kernels that are written once, and that every back end runs. See docs/internals/generic-kernels.md.
cc_library(
    name = "generic",
    srcs = [
        "decoding.cc",
        "families.h",
        "images.cc",
        "indexing.cc",
        "recipe.cc",
        "rows.cc",
        "searching.cc",
    ],
    hdrs = [
        "decoding.h",
        "recipe.h",
    ],
    visibility = ["//kernels:__subpackages__"],
    deps = [
        ":bodies",
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//kernels/portable",
    ],
)

# Keep the engine and abseil out of this, so that a change to them does not run nvcc again.
cc_library(
    name = "bodies",
    hdrs = glob(["bodies/*.h"]),
    visibility = ["//kernels:__subpackages__"],
    deps = ["//kernels/portable:device_code"],
)
