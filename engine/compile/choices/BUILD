load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
    "//tools/benchmarks:__pkg__",
])

# Tuning files, and how a session follows one.
cc_library(
    name = "choices",
    srcs = [
        "keys.cc",
        "tuned_chooser.cc",
        "tuning_file.cc",
    ],
    hdrs = [
        "choices.h",
        "keys.h",
        "tuned_chooser.h",
        "tuning_file.h",
    ],
    deps = [
        "//engine/core",
        "//engine/core:whole_file",
        "//engine/device",
        "//engine/execute",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/lower",
        "//engine/ops:pointwise_chain",
        "//engine/plan:planner",
        "@deps//:absl",
        "@deps//:json",
    ],
)
