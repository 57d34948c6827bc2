load("//tools/build:cc.bzl", "cc_library")

# One rank of a session, on one device.
cc_library(
    name = "session",
    srcs = [
        "devices.cc",
        "options.cc",
        "rank_session.cc",
        "roles.cc",
        "roles.h",
        "run_merger.cc",
        "run_queue.cc",
        "variant.cc",
    ],
    hdrs = [
        "device_runtime.h",
        "devices.h",
        "options.h",
        "rank_session.h",
        "run_merger.h",
        "run_queue.h",
        "variant.h",
    ],
    implementation_deps = [
        "//engine/compile/choices",
        "//engine/core:deferred",
        "//engine/core:fork",
        "//engine/core:nearest",
        "//engine/graph:bodies",
        "//engine/ops",
        "//engine/passes",
        "//engine/passes/partition",
        "@deps//:absl",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/compile",
        "//engine/control",
        "//engine/core",
        "//engine/device",
        "//engine/execute",
        "//engine/graph",
        "//engine/graph:name_hints",
        "//engine/include:headers",
    ],
)
