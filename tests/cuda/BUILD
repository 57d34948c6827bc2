load("@cuda//:config.bzl", "CUDNN_FOUND", "DRIVER_STUB", "NCCL_FOUND")
load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

package(default_visibility = ["//tests/cuda:__subpackages__"])

# The tests in fusion/ link these with other compilers.
exports_files([
    "on_model/target.cc",
    "suite/fusion_test.cc",
])

cc_library(
    name = "fixture",
    testonly = True,
    srcs = [
        "fixture.cc",
        "graphs.cc",
        "products.cc",
    ],
    hdrs = [
        "fixture.h",
        "graphs.h",
        "knobs.h",
        "products.h",
        "target.h",
    ],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//:braid",
        "//engine/core",
        "//engine/device",
        "//engine/device/cuda",
        "//kernels/cuda",
        "//tests/conformance:harness",
        "//tests/support:forwarding_device",
        "//tools/cli",
        "@deps//:absl",
        "@deps//:gtest",
    ],
)

# Optimized in every configuration: it is inlining that gives each unit statics of its own.
cc_library(
    name = "eigen_suite",
    testonly = True,
    srcs = glob(["eigen/*"]),
    batch = False,
    copts = ["-O2"],
    implementation_deps = ["//kernels/cuda:eigen_expressions"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":fixture",
        "//kernels/cuda:launchers",
    ],
    alwayslink = True,
)

# Compiled once, and linked with each target.
cc_library(
    name = "suite",
    testonly = True,
    srcs = glob(["suite/*.cc"]),
    data = ["//tests/cases"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":eigen_suite",
        ":fixture",
        "//:braid",
        "//engine/ops:operands",
        "//engine/ops:pointwise_chain",
        "//tests/answers:suite",
        "//tests/conformance:attention",
        "//tests/conformance:indexing",
        "//tests/conformance:quantized",
        "//tests/conformance:suite",
        "//tests/control:suite",
        "//tests/generation:suite",
        "//tests/support:random_graph",
        "//tests/training:suite",
        "//tools/cli",
    ],
    alwayslink = True,
)

cc_test(
    name = "model_test",
    srcs = glob(
        ["on_model/*.cc"],
        exclude = [] if CUDNN_FOUND else ["on_model/cudnn_*"],
    ),
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":fixture",
        ":suite",
        "//:braid",
        "//engine/plan",
        "//tests/conformance:attention",
        "//tests/conformance:quantized",
        "//tests/cuda/model",
        "//tests/generation:language_model",
        "@deps//:gtest_main",
    ],
)

# Every case skips where there is no GPU.
cc_test(
    name = "gpu_test",
    srcs = ["on_gpu.cc"],
    env_inherit = [
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
    ],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//tools:__pkg__"],
    deps = [
        ":fixture",
        ":suite",
        "@deps//:gtest_main",
    ] + (["//tests/comm/nccl:on_gpu"] if NCCL_FOUND else []),
)

cc_test(
    name = "no_gpu_test",
    size = "small",
    srcs = ["no_gpu_test.cc"] + (["no_gpu_nccl_test.cc"] if NCCL_FOUND else []),
    env = {"CUDA_VISIBLE_DEVICES": "-1"},
    env_inherit = ["LD_LIBRARY_PATH"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//:braid",
        "//comm/nccl",
        "//engine/device/cuda",
        "//kernels/cuda:bodies",
        "@deps//:gtest_main",
    ],
)

# A process of its own, since it loads the toolkit's stub as the driver.
cc_test(
    name = "no_gpu_cudnn_test",
    srcs = ["no_gpu_cudnn_test.cc"],
    env = {
        "BRAID_DRIVER_STUB": DRIVER_STUB,
        "CUDA_CACHE_DISABLE": "1",
        "CUDA_VISIBLE_DEVICES": "-1",
    },
    env_inherit = ["LD_LIBRARY_PATH"],
    target_compatible_with = CUDA_ONLY if CUDNN_FOUND else ["//tools/build:needs_cuda"],
    deps = [
        "//engine/device/cuda/cudnn",
        "@cuda//:cudart",
        "@deps//:gtest_main",
    ],
)
