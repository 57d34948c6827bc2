load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
])

# Recognizes an exported decoder, and rewrites it as a step over a paged KV cache.
cc_library(
    name = "paged_graph",
    srcs = [
        "attention_check.cc",
        "attention_check.h",
        "attention_layers.cc",
        "attention_layers.h",
        "decoder.cc",
        "decoder.h",
        "paged_graph.cc",
        "position_tables.cc",
        "position_tables.h",
        "probe.cc",
        "probe.h",
        "token_independence.cc",
        "token_independence.h",
    ],
    hdrs = ["paged_graph.h"],
    implementation_deps = [
        "//engine/core:deferred",
        "//engine/core:reshaped",
        "//engine/core:visit_type",
        "//engine/graph:bodies",
        "//engine/ops",
        "//engine/ops:caches",
        "//engine/ops:operands",
        "//engine/ops:sharding",
        "//engine/passes:pipeline",
        "//engine/session",
        "@deps//:absl",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/passes",
    ],
)

# Runs conversations through those steps.
cc_library(
    name = "generation",
    srcs = [
        "batcher.cc",
        "conversation.cc",
        "kv_blocks.cc",
        "step_runner.cc",
    ],
    hdrs = [
        "batcher.h",
        "conversation.h",
        "kv_blocks.h",
        "step_runner.h",
    ],
    deps = [
        ":paged_graph",
        "//engine/core",
        "//engine/include:headers",
        "//engine/session",
        "@deps//:absl",
    ],
)
