load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "graph",
    srcs = [
        "graph.cc",
        "print.cc",
    ],
    hdrs = [
        "graph.h",
        "print.h",
    ],
    implementation_deps = [
        "//engine/core:list_type",
        "//engine/core:printable",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "@deps//:absl",
    ],
)

cc_library(
    name = "bodies",
    srcs = ["bodies.cc"],
    hdrs = ["bodies.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":graph",
        "//engine/core",
    ],
)

cc_library(
    name = "value_info",
    srcs = ["value_info.cc"],
    hdrs = ["value_info.h"],
    implementation_deps = ["//engine/core:list_type"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":graph",
        "@deps//:absl",
    ],
)

cc_library(
    name = "name_hints",
    srcs = ["name_hints.cc"],
    hdrs = ["name_hints.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":graph",
        "@deps//:absl",
    ],
)

cc_library(
    name = "prefetch_operands",
    hdrs = ["prefetch_operands.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":graph",
        "//engine/core:prefetch",
    ],
)

cc_library(
    name = "weight_origins",
    hdrs = ["weight_origins.h"],
    visibility = ["//engine:__subpackages__"],
)
