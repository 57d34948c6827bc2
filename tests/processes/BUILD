# Forks, launchers, cores, and runs that wait.

load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

cc_library(
    name = "support",
    testonly = True,
    hdrs = [
        "child.h",
        "gate.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "waits_test",
    size = "small",
    srcs = [
        "cpu_budget_test.cc",
        "waits_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        ":support",
        "//:braid",
        "//engine/device/cpu:cpu_budget",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

# No sanitizer supports threads in the child of a process that has several.
cc_test(
    name = "processes_test",
    size = "medium",
    srcs = [
        "fork_test.cc",
        "jobs_test.cc",
        "launchers_test.cc",
        "pipeline_test.cc",
    ],
    deps = [
        ":support",
        "//:braid",
        "//tests/comm:job",
        "//tests/onnx:fixtures",
        "//tests/ranks:models",
        "//tests/support:helpers",
        "//tests/training:models",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "open_mpi_test",
    size = "small",
    srcs = ["open_mpi_test.cc"],
    linkopts = ["-Wl,--export-dynamic-symbol=MPI_Get_library_version"],
    deps = [
        "//comm/mpi",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "on_model_test",
    size = "medium",
    srcs = ["on_model_test.cc"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":support",
        "//:braid",
        "//tests/comm:job",
        "//tests/cuda/model",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
