load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "partition",
    srcs = [
        "chunk_collectives.cc",
        "join_slices.cc",
        "join_slices.h",
        "localize.cc",
        "region.cc",
        "region.h",
        "rules.cc",
        "rules.h",
        "segments.cc",
        "shard.cc",
        "shard.h",
        "split_batch.cc",
        "split_weights.cc",
        "unroll.cc",
    ],
    hdrs = [
        "localize.h",
        "parallel.h",
        "segments.h",
        "unroll.h",
    ],
    implementation_deps = [
        "//engine/core:deferred",
        "//engine/core:list_type",
        "//engine/graph:bodies",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "//engine/ops",
        "//engine/ops:sharding",
        "//engine/passes",
        "//engine/plan",
        "@deps//:absl",
    ],
)
