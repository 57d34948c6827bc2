package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
])

# From a specialized graph to prepared kernels.
cc_library(
    name = "lower",
    srcs = [
        "constant_store.cc",
        "fallback.cc",
        "link.cc",
        "lower.cc",
        "program_builder.cc",
        "program_builder.h",
    ],
    hdrs = [
        "constant_store.h",
        "fallback.h",
        "kernel_request.h",
        "link.h",
        "lower.h",
        "program.h",
    ],
    deps = [
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/ops",
        "//engine/plan:planner",
        "@deps//:absl",
    ],
)

# Replays a program on streams.
cc_library(
    name = "executor",
    srcs = [
        "binding.cc",
        "enqueuer.cc",
        "enqueuer.h",
        "executable.cc",
        "executor.cc",
        "frame.cc",
        "shortcuts.cc",
        "shortcuts.h",
        "trace.cc",
        "watchdog.cc",
    ],
    hdrs = [
        "binding.h",
        "executable.h",
        "executor.h",
        "frame.h",
        "trace.h",
        "watchdog.h",
    ],
    deps = [
        ":lower",
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/ops",
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "@deps//:absl",
    ],
)

cc_library(
    name = "runtime",
    srcs = [
        "compiler.cc",
        "devices.cc",
        "host_evaluator.cc",
        "options.cc",
        "run_queue.cc",
        "session.cc",
        "shape_check.cc",
    ],
    hdrs = [
        "backlog.h",
        "compiler.h",
        "devices.h",
        "host_evaluator.h",
        "membership.h",
        "options.h",
        "recently_used.h",
        "run_queue.h",
        "session.h",
        "shape_check.h",
    ],
    deps = [
        ":executor",
        ":lower",
        "//engine/core",
        "//engine/device",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/ops",
        "//engine/passes",
        "//engine/passes/parallel",
        "//engine/plan:planner",
        "@deps//:absl",
    ],
)

# Several ranks, in step.
cc_library(
    name = "team",
    srcs = [
        "agreement.cc",
        "collective_timer.cc",
        "crew.cc",
        "fingerprint.cc",
        "fingerprint.h",
        "prediction.cc",
        "roster.cc",
        "team.cc",
    ],
    hdrs = [
        "agreement.h",
        "collective_timer.h",
        "crew.h",
        "prediction.h",
        "roster.h",
        "team.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = [
        ":executor",
        ":lower",
        ":runtime",
        "//engine/core",
        "//engine/device",
        "//engine/device/cpu",
        "//engine/graph",
        "//engine/include:headers",
        "//engine/passes",
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "@deps//:absl",
    ],
)
