load("//tools/build:cc.bzl", "cc_library")

# Replays a program on streams.
cc_library(
    name = "execute",
    srcs = [
        "binding.cc",
        "enqueuer.cc",
        "enqueuer.h",
        "executable.cc",
        "executor.cc",
        "frame.cc",
        "profile.cc",
        "run_limits.cc",
        "shortcuts.cc",
        "shortcuts.h",
        "timeline.cc",
        "trace.cc",
        "watchdog.cc",
    ],
    hdrs = [
        "binding.h",
        "executable.h",
        "executor.h",
        "frame.h",
        "profile.h",
        "run_limits.h",
        "timeline.h",
        "trace.h",
        "watchdog.h",
    ],
    implementation_deps = [
        "//engine/ops",
        "//engine/plan:verifier",
        "@deps//:absl",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/lower",
        "//engine/ops:caches",
        "//engine/plan",
        "//engine/plan:planner",
    ],
)
