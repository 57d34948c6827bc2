# What lies behind the public headers.

load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:version.bzl", "VERSION")

cc_library(
    name = "graph",
    srcs = [
        "graph.cc",
        "graph_builder.cc",
        "inliner.cc",
        "inliner.h",
        "promotion.cc",
        "promotion.h",
    ],
    hdrs = ["access.h"],
    implementation_deps = ["//engine/ops:scales"],
    visibility = [
        "//:__pkg__",
        "//engine:__subpackages__",
        "//tests:__subpackages__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/core:float_mode",
        "//engine/graph",
        "//engine/graph:bodies",
        "//engine/graph:name_hints",
        "//engine/graph:value_info",
        "//engine/graph:weight_origins",
        "//engine/include:headers",
        "//engine/ops",
        "@deps//:absl",
    ],
)

# Needs //kernels:backends and //comm:transports at link time.
cc_library(
    name = "session",
    srcs = [
        "boundary.h",
        "generator.cc",
        "plan.cc",
        "session.cc",
        "training.cc",
        "tune.cc",
        "version.cc",
    ],
    local_defines = ["BRAID_VERSION='\"%s\"'" % VERSION],
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":graph",
        "//engine/core",
        "//engine/core:deferred",
        "//engine/core:float_mode",
        "//engine/core:fork",
        "//engine/device",
        "//engine/distributed",
        "//engine/generation",
        "//engine/include:headers",
        "//engine/ops",
        "//engine/plan",
        "//engine/plan:verifier",
        "//engine/plan/html",
        "//engine/session",
        "//engine/training",
        "//engine/tuning:tuner",
        "@deps//:absl",
    ],
)
