load("//tools/build:cc.bzl", "cc_library")

# These need the library at link time: //:braid, or the package's shared one.
cc_library(
    name = "cli",
    srcs = [
        "bench.cc",
        "builtin_graphs.cc",
        "check.cc",
        "commands.cc",
        "compare.cc",
        "dims.cc",
        "elements.cc",
        "files.cc",
        "generate.cc",
        "inputs.cc",
        "job.cc",
        "npy.cc",
        "processes.cc",
        "progress.cc",
        "report_json.cc",
        "report_text.cc",
        "tensor_files.cc",
        "text.cc",
        "timing.cc",
        "tune.cc",
    ],
    hdrs = [
        "bench.h",
        "builtin_graphs.h",
        "check.h",
        "commands.h",
        "compare.h",
        "dims.h",
        "elements.h",
        "errors.h",
        "files.h",
        "generate.h",
        "inputs.h",
        "job.h",
        "npy.h",
        "options.h",
        "processes.h",
        "progress.h",
        "report.h",
        "tensor_files.h",
        "text.h",
        "timing.h",
        "tune.h",
    ],
    implementation_deps = [
        "//engine/core:format_of",
        "//engine/core:printable",
        "//engine/core:visit_type",
        "@deps//:miniz",
    ],
    visibility = [
        "//tests:__subpackages__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = [
        "//engine/core:nearest",
        "//engine/core:whole_file",
        "//engine/include:headers",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "command_line",
    srcs = [
        "command_line.cc",
        "flags.cc",
        "flags.h",
    ],
    hdrs = ["command_line.h"],
    # CLI11 is slow to optimize, and runs once.
    copts = ["-O1"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":cli",
        "//engine/core:nearest",
        "//engine/include:headers",
        "@deps//:absl",
        "@deps//:cli11",
    ],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = [
        "//tools:__pkg__",
        "//tools/package:__pkg__",
    ],
    deps = [":command_line"],
)
