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
    implementation_deps = [":cpu_budget"],
    linkopts = ["-pthread"],
    visibility = [
        "//engine/distributed:__pkg__",
        "//kernels/cpu:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "@deps//:absl",
    ],
)

cc_library(
    name = "cpu_budget",
    srcs = ["cpu_budget.cc"],
    hdrs = ["cpu_budget.h"],
    visibility = [
        "//engine/distributed:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = ["@deps//:absl"],
)
