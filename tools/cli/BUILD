cc_library(
    name = "cli",
    srcs = [
        "bench.cc",
        "builtin_graphs.cc",
        "check.cc",
        "commands.cc",
        "compare.cc",
        "elements.cc",
        "files.cc",
        "inputs.cc",
        "npy.cc",
        "report_json.cc",
        "report_text.cc",
        "text.cc",
        "timing.cc",
    ],
    hdrs = [
        "bench.h",
        "builtin_graphs.h",
        "check.h",
        "commands.h",
        "compare.h",
        "elements.h",
        "errors.h",
        "files.h",
        "inputs.h",
        "npy.h",
        "options.h",
        "report.h",
        "text.h",
        "timing.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    # CLI11 is slow to optimize, and runs once.
    copts = ["-O1"],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":cli",
        "//:braid",
        "@deps//:cli11",
    ],
)
