load("//tools/build:cc.bzl", "cc_library")

# Registers the transports of this build with the engine.
cc_library(
    name = "transports",
    srcs = ["transports.cc"],
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//comm/local",
        "//comm/mpi",
        "//comm/nccl",
        "//engine/device",
    ],
    alwayslink = True,
)
