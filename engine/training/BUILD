load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
    "//tools/benchmarks:__pkg__",
])

cc_library(
    name = "training",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/core:first_real",
        "//engine/core:nearest",
        "//engine/core:whole_file",
        "//engine/distributed",
        "//engine/graph",
        "//engine/graph:name_hints",
        "//engine/graph:weight_origins",
        "//engine/include:headers",
        "//engine/ops",
        "//engine/ops:sharding",
        "//engine/passes",
        "//engine/passes/decompose",
        "//engine/passes/partition",
        "//engine/session",
        "//engine/training/gradients",
        "@deps//:absl",
    ],
)
