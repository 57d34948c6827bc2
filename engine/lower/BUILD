load("//tools/build:cc.bzl", "cc_library")

# From a specialized graph to prepared kernels.
cc_library(
    name = "lower",
    srcs = [
        "concat_windows.cc",
        "concat_windows.h",
        "constant_store.cc",
        "custom_kernel.cc",
        "custom_kernel.h",
        "fallback.cc",
        "kernel_steps.cc",
        "kernel_steps.h",
        "link.cc",
        "lower.cc",
        "program_builder.cc",
        "program_builder.h",
        "recent_kernels.cc",
        "recent_kernels.h",
        "state_updates.cc",
        "state_updates.h",
        "value_table.cc",
        "value_table.h",
    ],
    hdrs = [
        "constant_store.h",
        "fallback.h",
        "kernel_request.h",
        "link.h",
        "lower.h",
        "program.h",
    ],
    implementation_deps = [
        "//engine/core:deferred",
        "//engine/core:float_mode",
        "//engine/graph:prefetch_operands",
        "//engine/graph:value_info",
        "//engine/ops",
        "//engine/ops:pointwise_chain",
        "@deps//:absl",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/core:prefetch",
        "//engine/device",
        "//engine/graph",
        "//engine/plan:planner",
    ],
)
