load("//tools/build:cc.bzl", "cc_library")

# Specializes a model for one shape after another, and redoes only what the shapes change.
cc_library(
    name = "shapes",
    srcs = [
        "inference_memo.cc",
        "shape_tracer.cc",
        "specialization.cc",
    ],
    hdrs = [
        "inference_memo.h",
        "shape_tracer.h",
        "specialization.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/graph",
        "//engine/ops",
        "//engine/passes",
        "@deps//:absl",
    ],
)
