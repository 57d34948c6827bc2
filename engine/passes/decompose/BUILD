load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "decompose",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//engine/passes:__pkg__",
        "//engine/training:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/core:first_real",
        "//engine/core:floats",
        "//engine/core:format_of",
        "//engine/core:gram_hash",
        "//engine/graph",
        "//engine/ops",
        "//engine/ops:fused_activation",
        "//engine/ops:operands",
        "//engine/ops:settings",
        "@deps//:absl",
    ],
)
