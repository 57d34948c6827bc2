load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "local",
    srcs = ["local.cc"],
    hdrs = ["local.h"],
    visibility = [
        "//comm:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//comm/host",
        "//engine/core",
        "//engine/device",
        "@deps//:absl",
    ],
)
