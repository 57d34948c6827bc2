load("//tools/build:cc.bzl", "cc_library")

# Runs Ifs, Loops, the operators on lists and the segments between them from the host.
cc_library(
    name = "control",
    srcs = [
        "host_ops.cc",
        "host_ops.h",
        "host_program.cc",
        "leading_segments.cc",
        "list_ops.cc",
        "list_ops.h",
        "segment_runner.cc",
        "value_pool.cc",
    ],
    hdrs = [
        "host_program.h",
        "leading_segments.h",
        "segment_runner.h",
        "value_pool.h",
    ],
    implementation_deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/core:list_type",
        "//engine/graph:bodies",
        "//engine/ops",
        "//engine/ops:list_edits",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/compile",
        "//engine/device",
        "//engine/passes/partition",
    ],
)
