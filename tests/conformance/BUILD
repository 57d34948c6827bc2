load("//tools/build:cc.bzl", "cc_library", "cc_test")

# What every back end's kernels must do. The suite is compiled once, and linked with a source that
# defines Subjects() for each back end.

cc_library(
    name = "harness",
    testonly = True,
    srcs = [
        "array.cc",
        "call.cc",
        "operand.cc",
        "operand.h",
    ],
    hdrs = [
        "array.h",
        "call.h",
        "spectra.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//tests/support:has_kernel",
        "@deps//:absl",
    ],
)

cc_library(
    name = "attention",
    testonly = True,
    srcs = ["attention.cc"],
    hdrs = ["attention.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [":harness"],
)

cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "attention_test.cc",
        "chain_test.cc",
        "conv_test.cc",
        "decoding_test.cc",
        "elementwise_test.cc",
        "generic_test.cc",
        "gradient_test.cc",
        "matmul_test.cc",
        "movement_test.cc",
        "normalization_test.cc",
        "pool_test.cc",
        "recurrent_test.cc",
        "resampling_test.cc",
        "sampling_test.cc",
        "sliding.cc",
        "suite.cc",
    ],
    hdrs = [
        "sliding.h",
        "suite.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":attention",
        ":harness",
        "//engine/core",
        "//engine/device",
        "//engine/ops:pointwise_chain",
        "@deps//:absl",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

# More of the suite. A back end's own tests draw from its cases too.
cc_library(
    name = "quantized",
    testonly = True,
    srcs = [
        "quantized.cc",
        "quantized_test.cc",
    ],
    hdrs = ["quantized.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":suite",
        "//engine/core",
        "//engine/ops:operands",
    ],
    alwayslink = True,
)

cc_library(
    name = "indexing",
    testonly = True,
    srcs = [
        "indexing_test.cc",
        "lines.h",
        "searching_test.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":harness",
        ":suite",
        "//engine/core",
        "@deps//:absl",
    ],
    alwayslink = True,
)

cc_library(
    name = "cpu_subjects",
    testonly = True,
    srcs = [
        "cpu_subjects.cc",
        "whole_composites_test.cc",
    ],
    deps = [
        ":indexing",
        ":quantized",
        ":suite",
        "//kernels/cpu",
        "@deps//:gtest_main",
        "@deps//:hwy",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_test",
    size = "medium",
    deps = [":cpu_subjects"],
)

# oneDNN settles its instruction set once for a process, so each older one needs a test of its own.
[cc_test(
    name = "cpu_%s_test" % isa.lower(),
    size = "medium",
    args = ["--gtest_filter=*Convolution*%s*:*LargeVariables*%s*" % (subject, subject)],
    env = {"ONEDNN_MAX_CPU_ISA": isa},
    deps = [":cpu_subjects"],
) for isa, subject in [
    ("AVX2", "AVX2"),
    ("SSE41", "SSE2"),
]]
