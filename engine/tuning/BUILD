load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
    "//tools/benchmarks:__pkg__",
])

# The search.
cc_library(
    name = "tuner",
    srcs = [
        "candidates.cc",
        "kernel_search.cc",
        "trial.cc",
        "tuner.cc",
    ],
    hdrs = [
        "candidates.h",
        "kernel_search.h",
        "trial.h",
        "tuner.h",
    ],
    deps = [
        "//engine/compile/choices",
        "//engine/core",
        "//engine/device",
        "//engine/execute",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/plan:planner",
        "//engine/session",
        "@deps//:absl",
        "@deps//:json",
    ],
)
