load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "device",
    srcs = ["context_pool.cc"],
    hdrs = [
        "communicator.h",
        "context_pool.h",
        "device.h",
        "fault.h",
        "kernel.h",
    ],
    visibility = [
        "//comm:__subpackages__",
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "@deps//:absl",
    ],
)
