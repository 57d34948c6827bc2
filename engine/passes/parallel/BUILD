load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "parallel",
    srcs = [
        "chunk_collectives.cc",
        "join_slices.cc",
        "join_slices.h",
        "lanes.cc",
        "portion.cc",
        "portion.h",
        "region.cc",
        "region.h",
        "rules.cc",
        "rules.h",
        "split_batch.cc",
        "split_weights.cc",
    ],
    hdrs = [
        "lanes.h",
        "parallel.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "//engine/ops",
        "//engine/passes",
        "//engine/plan",
        "@deps//:absl",
    ],
)
