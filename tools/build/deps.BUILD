# The BUILD file of @deps. The toolchain supplies the library path.

load(":config.bzl", "ABSL_LIBRARIES", "ZIP_PREFIX")

cc_library(
    name = "absl",
    includes = [
        # do not sort: the overlay must be searched first.
        "absl_overlay",
        "absl_include",
    ],
    linkopts = ["-Wl,--as-needed"] + ["-l" + library for library in ABSL_LIBRARIES],
    textual_hdrs = glob([
        "absl_include/**",
        "absl_overlay/**",
    ]),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "cli11",
    includes = ["cli11_include"],
    textual_hdrs = glob(["cli11_include/**"]),
    visibility = ["@//tools:__subpackages__"],
)

cc_library(
    name = "dlpack",
    includes = ["dlpack_include"],
    textual_hdrs = glob(["dlpack_include/**"]),
    visibility = ["@//tests:__subpackages__"],
)

cc_library(
    name = "dnnl",
    includes = ["dnnl_include"],
    linkopts = ["-ldnnl"],
    textual_hdrs = glob(["dnnl_include/**"]),
    visibility = ["@//kernels/cpu:__subpackages__"],
)

cc_library(
    name = "eigen",
    includes = ["eigen_include/eigen3"],
    textual_hdrs = glob(["eigen_include/**"]),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "gtest",
    testonly = True,
    includes = ["gtest_include"],
    linkopts = [
        "-lgmock",
        "-lgtest",
    ],
    textual_hdrs = glob(["gtest_include/**"]),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = ["-lgmock_main"],
    visibility = ["//visibility:public"],
    deps = [":gtest"],
)

cc_library(
    name = "hwy",
    defines = ["HWY_SHARED_DEFINE"],
    includes = ["hwy_include"],
    linkopts = ["-lhwy"],
    textual_hdrs = glob(["hwy_include/**"]),
    visibility = [
        "@//kernels/cpu:__subpackages__",
        "@//tests:__subpackages__",
        "@//tools/benchmarks:__pkg__",
    ],
)

# VQSort, which comes compiled for each instruction set.
cc_library(
    name = "hwy_sort",
    linkopts = ["-lhwy_contrib"],
    visibility = ["@//kernels/cpu:__subpackages__"],
    deps = [":hwy"],
)

cc_library(
    name = "json",
    includes = ["json_include"],
    textual_hdrs = glob(["json_include/**"]),
    visibility = ["//visibility:public"],
)

cc_library(
    name = "miniz",
    includes = ["miniz_include"],
    linkopts = [
        "%s/lib/libminiz.so" % ZIP_PREFIX,
        "-Wl,-rpath,%s/lib" % ZIP_PREFIX,
    ],
    textual_hdrs = glob(["miniz_include/**"]),
    visibility = ["@//tools/cli:__pkg__"],
)

cc_library(
    name = "onnx",
    defines = [
        "ONNX_ML",
        "ONNX_NAMESPACE=onnx",
        "PROTOBUF_USE_DLLS",
    ],
    includes = ["onnx_include"],
    linkopts = [
        "-Wl,--as-needed",
        "-lonnx_proto",
        "-lonnx",
        "-lprotobuf",
    ],
    textual_hdrs = glob(["onnx_include/**"]),
    visibility = [
        "@//engine/onnx:__pkg__",
        "@//tests:__subpackages__",
        "@//tools/package:__pkg__",
    ],
    deps = [":absl"],
)
