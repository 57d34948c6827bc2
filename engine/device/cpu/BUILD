load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "cpu",
    srcs = [
        "cpu_device.cc",
        "cpu_stream.cc",
        "cpu_stream.h",
        "host_info.cc",
        "loop_board.h",
        "spin_lock.h",
        "worker_pool.cc",
        "worker_pool.h",
    ],
    hdrs = ["cpu_device.h"],
    linkopts = ["-pthread"],
    visibility = [
        "//engine/runtime:__pkg__",
        "//kernels/cpu:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "@deps//:absl",
    ],
)
