load("//tools/build:cc.bzl", "cc_library")

# What the transports on host memory share.
cc_library(
    name = "host",
    srcs = [
        "reduce.cc",
        "signature.cc",
    ],
    hdrs = [
        "reduce.h",
        "signature.h",
    ],
    # At -O2, GCC leaves a loop of unknown length scalar.
    copts = ["-O3"],
    visibility = ["//comm:__subpackages__"],
    deps = [
        "//engine/core",
        "@deps//:absl",
        "@deps//:eigen",
    ],
)
