load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "gradients",
    srcs = glob(["*.cc"]),
    hdrs = ["backward.h"],
    visibility = [
        "//engine/training:__pkg__",
        "//tests/training:__pkg__",
    ],
    deps = [
        "//engine/core:first_real",
        "//engine/passes/decompose",
    ],
)
