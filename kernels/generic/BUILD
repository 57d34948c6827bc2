load("//tools/build:cc.bzl", "cc_library")

# Kernels that are written once, and that every back end runs. See docs/internals/generic-kernels.md.
cc_library(
    name = "generic",
    srcs = [
        "decoding.cc",
        "families.h",
        "images.cc",
        "indexing.cc",
        "log_sums.cc",
        "pad.cc",
        "recipe.cc",
        "recurrent.cc",
        "resize.cc",
        "rows.cc",
        "searching.cc",
        "storage.cc",
    ],
    hdrs = [
        "decoding.h",
        "grams.h",
        "images.h",
        "indexing.h",
        "pad.h",
        "recipe.h",
        "recurrent.h",
        "resize.h",
    ],
    visibility = ["//kernels:__subpackages__"],
    deps = [
        ":bodies",
        "//engine/core",
        "//engine/core:first_real",
        "//engine/core:format_of",
        "//engine/device",
        "//engine/graph",
        "//engine/ops:settings",
        "//kernels/portable",
        "@deps//:absl",
    ],
)

# Keep the engine and abseil out of this, so that a change to them does not run nvcc again.
cc_library(
    name = "bodies",
    hdrs = glob(["bodies/*.h"]),
    visibility = ["//kernels:__subpackages__"],
    deps = [
        "//engine/core:gram_hash",
        "//engine/core:storage_format",
        "//kernels/portable:device_code",
    ],
)
