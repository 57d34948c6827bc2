# Measurements of several ranks. docs/transports.md says how to run them.

cc_library(
    name = "measure",
    hdrs = ["measure.h"],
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
        "//:braid",
        "//engine/api:graph",
        "//engine/runtime:team",
        "@deps//:absl",
    ],
)
