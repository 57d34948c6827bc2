load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "core",
    srcs = [
        "collective.cc",
        "deferred.cc",
        "deferred_elements.h",
        "dim.cc",
        "dtype.cc",
        "host_tensor.cc",
        "place.cc",
        "shape.cc",
        "status.cc",
        "tensor.cc",
    ],
    hdrs = [
        "collective.h",
        "dim.h",
        "dtype.h",
        "host_tensor.h",
        "place.h",
        "shape.h",
        "status.h",
    ],
    implementation_deps = [
        ":deferred",
        ":fork",
        ":nearest",
        ":printable",
        ":reshaped",
    ],
    visibility = [
        "//comm:__subpackages__",
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/include:headers",
        "@deps//:absl",
    ],
)

# GPU code includes these, so they depend on nothing.
cc_library(
    name = "half",
    hdrs = [
        "half.h",
        "host_device.h",
    ],
    visibility = ["//kernels:__subpackages__"],
)

# Fused kernels are compiled from their text.
exports_files(
    [
        "half.h",
        "host_device.h",
    ],
    visibility = ["//kernels/cuda/fusion:__pkg__"],
)

cc_library(
    name = "visit_type",
    hdrs = ["visit_type.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = [
        ":half",
        "//engine/include:headers",
    ],
)

# GPU code and the packaged command include these, so they need nothing to link.
cc_library(
    name = "storage_format",
    hdrs = ["storage_format.h"],
    visibility = ["//kernels:__subpackages__"],
    deps = [":half"],
)

cc_library(
    name = "gram_hash",
    hdrs = ["gram_hash.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
    ],
    deps = [":half"],
)

cc_library(
    name = "format_of",
    hdrs = ["format_of.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = [
        ":storage_format",
        "//engine/include:headers",
    ],
)

cc_library(
    name = "packed_bits",
    srcs = ["packed_bits.cc"],
    hdrs = ["packed_bits.h"],
    implementation_deps = [":format_of"],
    visibility = ["//engine:__subpackages__"],
    deps = [":core"],
)

cc_library(
    name = "first_real",
    hdrs = ["first_real.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
    ],
    deps = [
        ":visit_type",
        "//engine/include:headers",
    ],
)

cc_library(
    name = "floats",
    srcs = ["floats.cc"],
    hdrs = ["floats.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":core",
        ":deferred",
        ":visit_type",
    ],
)

cc_library(
    name = "reshaped",
    hdrs = ["reshaped.h"],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//engine/include:headers"],
)

cc_library(
    name = "prefetch",
    hdrs = ["prefetch.h"],
    visibility = ["//engine:__subpackages__"],
)

cc_library(
    name = "float_mode",
    hdrs = ["float_mode.h"],
    visibility = ["//engine:__subpackages__"],
)

# :core defines what this declares.
cc_library(
    name = "deferred",
    hdrs = ["deferred.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels/cpu:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/include:headers",
        "@deps//:absl",
    ],
)

cc_library(
    name = "fork",
    srcs = ["fork.cc"],
    hdrs = ["fork.h"],
    linkopts = ["-pthread"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["@deps//:absl"],
)

# The packaged command links its own copies of the rest, so they need nothing else of the engine.
cc_library(
    name = "entropy",
    srcs = ["entropy.cc"],
    hdrs = ["entropy.h"],
    visibility = ["//engine:__subpackages__"],
)

cc_library(
    name = "nearest",
    srcs = ["nearest.cc"],
    hdrs = ["nearest.h"],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "printable",
    srcs = ["printable.cc"],
    hdrs = ["printable.h"],
    visibility = [
        "//engine:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "whole_file",
    srcs = ["whole_file.cc"],
    hdrs = ["whole_file.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels/cuda/fusion:__pkg__",
        "//tests:__subpackages__",
        "//tools/cli:__pkg__",
    ],
    deps = [
        ":entropy",
        "@deps//:absl",
    ],
)

cc_library(
    name = "list_type",
    hdrs = ["list_type.h"],
    visibility = [
        "//engine:__subpackages__",
        "//tests/inference:__pkg__",
    ],
    deps = [":core"],
)
