load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:cuda.bzl", "CUDA_ONLY")

package(default_visibility = ["//tests/cuda:__subpackages__"])

cc_library(
    name = "fusion",
    srcs = [
        "kernel_cache.cc",
        "kernel_cache.h",
        "pointwise.cc",
    ],
    hdrs = ["pointwise.h"],
    implementation_deps = [
        ":compiler",
        ":disk_cache",
        ":source",
        "//engine/ops:pointwise_chain",
        "//kernels/portable",
    ],
    target_compatible_with = CUDA_ONLY,
    visibility = ["//kernels/cuda:__pkg__"],
    deps = [
        "//engine/device",
        "//engine/device/cuda",
    ],
)

# The only target that reads the NVRTC switch. Both sides give dependents the same headers, so
# flipping it compiles nothing else.
cc_library(
    name = "compiler",
    srcs = select({
        "//tools/build:nvrtc_enabled": ["with_nvrtc.cc"],
        "//conditions:default": ["without_nvrtc.cc"],
    }),
    implementation_deps = select({
        "//tools/build:nvrtc_enabled": [":nvrtc"],
        "//conditions:default": [],
    }),
    target_compatible_with = CUDA_ONLY,
    deps = [":compiler_interface"],
)

# For a test of the build without NVRTC, whatever the switch says.
exports_files(["without_nvrtc.cc"])

cc_library(
    name = "compiler_interface",
    hdrs = ["compiler.h"],
    deps = ["//engine/core"],
)

cc_library(
    name = "nvrtc",
    srcs = [
        "nvrtc.cc",
    ],
    hdrs = ["nvrtc.h"],
    alone = ["installed_nvrtc.cc"],
    linkopts = ["-ldl"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        ":compiler_interface",
        "@cuda//:headers",
        "@deps//:absl",
    ],
)

cc_library(
    name = "disk_cache",
    srcs = ["disk_cache.cc"],
    hdrs = ["disk_cache.h"],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//engine/core:whole_file",
        "@deps//:absl",
    ],
)

cc_library(
    name = "source",
    srcs = [
        "source.cc",
        ":prelude",
    ],
    hdrs = [
        "device_code.h",
        "source.h",
    ],
    target_compatible_with = CUDA_ONLY,
    deps = [
        "//engine/core",
        "//engine/ops:pointwise_chain",
        "//kernels/portable",
        "//kernels/portable:device_code",
        "@deps//:absl",
    ],
)

genrule(
    name = "prelude",
    srcs = [
        # do not sort: each follows what it includes.
        "//engine/core:host_device.h",
        "//engine/core:half.h",
        "//kernels/portable:scalar.h",
        "//kernels/portable:functors.h",
        "device_code.h",
    ],
    outs = ["prelude.cc"],
    cmd = "$(location embed.sh) $(SRCS) >$@",
    target_compatible_with = CUDA_ONLY,
    tools = ["embed.sh"],
)
