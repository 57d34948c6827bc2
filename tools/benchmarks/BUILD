load("//tools/build:cc.bzl", "cc_binary", "cc_library")

# docs/internals/transports.md says how to run `allreduce` and `overlap`. tools/models/run starts the others.

cc_library(
    name = "measure",
    hdrs = ["measure.h"],
)

cc_library(
    name = "tap",
    hdrs = ["tap.h"],
    deps = [
        ":measure",
        "//engine/distributed",
    ],
)

cc_binary(
    name = "allreduce",
    srcs = ["allreduce.cc"],
    deps = [
        ":measure",
        "//:braid",
        "@mpi",
    ],
)

cc_binary(
    name = "overlap",
    srcs = ["overlap.cc"],
    deps = [
        ":measure",
        ":tap",
        "//:braid",
        "//engine/api:graph",
        "//engine/distributed",
        "@deps//:absl",
    ],
)

# See docs/internals/contributing.md.
cc_binary(
    name = "fresh_shapes",
    srcs = ["fresh_shapes.cc"],
    deps = [
        ":measure",
        "//:braid",
        "//tools/cli",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_binary(
    name = "generation",
    srcs = ["generation.cc"],
    deps = [
        ":measure",
        "//:braid",
        "//tools/cli",
    ],
)

cc_binary(
    name = "urgent",
    srcs = ["urgent.cc"],
    deps = [
        ":measure",
        "//:braid",
        "//tools/cli",
        "@deps//:json",
    ],
)

cc_binary(
    name = "footprint",
    srcs = ["footprint.cc"],
    deps = [
        ":measure",
        "//:braid",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
)

cc_binary(
    name = "worker",
    srcs = [
        "tasks.cc",
        "tasks.h",
        "worker.cc",
    ],
    deps = [
        ":measure",
        "//:braid",
        "//tools/cli",
        "@deps//:hwy",
        "@deps//:json",
    ],
)

# See docs/guide/tuning.md.
cc_binary(
    name = "tuning",
    srcs = ["tuning.cc"],
    deps = [
        ":measure",
        "//:braid",
        "//engine/api:graph",
        "//engine/tuning:tuner",
        "//tools/cli",
        "@deps//:absl",
    ],
)

cc_binary(
    name = "training",
    srcs = ["training.cc"],
    deps = [
        ":measure",
        ":tap",
        "//:braid",
        "//engine/api:graph",
        "//engine/training",
        "//tools/cli",
        "@deps//:json",
    ],
)

# See docs/internals/contributing.md.
cc_binary(
    name = "planning",
    srcs = ["planning.cc"],
    deps = [
        ":measure",
        "//:braid",
        "@deps//:absl",
    ],
)
