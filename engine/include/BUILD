load("//tools/build:cc.bzl", "cc_library")

ADAPTERS = [
    "braid/dlpack.h",
    "braid/eigen.h",
]

# The public headers. They need only the standard library; link //:braid to use them.
cc_library(
    name = "headers",
    hdrs = glob(
        ["braid/*.h"],
        exclude = ADAPTERS,
    ),
    strip_include_prefix = "/engine/include",
    visibility = [
        "//:__pkg__",
        "//engine:__subpackages__",
        "//tools/cli:__pkg__",
    ],
)

# Each needs its library's headers, which its user brings.
cc_library(
    name = "adapters",
    hdrs = ADAPTERS,
    strip_include_prefix = "/engine/include",
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [":headers"],
)

filegroup(
    name = "files",
    srcs = glob(["braid/*.h"]),
    visibility = ["//tools/package:__pkg__"],
)
