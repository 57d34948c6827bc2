load("//tools/build:cc.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "helpers",
    srcs = ["helpers.cc"],
    hdrs = ["helpers.h"],
    deps = [
        "//engine/core",
        "@deps//:gtest",
    ],
)

cc_library(
    name = "forwarding_device",
    hdrs = ["forwarding_device.h"],
    deps = ["//engine/device"],
)

cc_library(
    name = "has_kernel",
    hdrs = ["has_kernel.h"],
    deps = [
        "//engine/device",
        "//engine/ops",
    ],
)

cc_library(
    name = "hostile_device",
    srcs = ["hostile_device.cc"],
    hdrs = ["hostile_device.h"],
    deps = [
        "//engine/device",
        "//kernels/cpu",
    ],
)

cc_library(
    name = "random_graph",
    srcs = [
        "random_graph.cc",
        "reference.cc",
    ],
    hdrs = [
        "random_graph.h",
        "reference.h",
    ],
    deps = [
        ":helpers",
        "//engine/api:graph",
    ],
)
