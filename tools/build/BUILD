load("@cuda//:config.bzl", "CUDA_FOUND")
load(":flag.bzl", "bool_flag")
load(":toolchain.bzl", "toolchain_config")

exports_files([
    "absl_config.h",
    "packing.sh",
])

toolchain_config(name = "gcc_config")

# The compiler lives outside the build. Its path holds the hash of envs/cc.txt, which is what makes
# a new version invalidate cached results.
filegroup(name = "no_files")

cc_toolchain(
    name = "gcc",
    all_files = ":no_files",
    compiler_files = ":no_files",
    dwp_files = ":no_files",
    linker_files = ":no_files",
    objcopy_files = ":no_files",
    strip_files = ":no_files",
    supports_param_files = True,
    toolchain_config = ":gcc_config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

bool_flag(
    name = "cuda",
    build_setting_default = CUDA_FOUND,
)

config_setting(
    name = "cuda_enabled",
    flag_values = {":cuda": "true"},
    visibility = ["//visibility:public"],
)

# --//tools/build:nvrtc=false builds a CUDA back end that compiles nothing at run time.
bool_flag(
    name = "nvrtc",
    build_setting_default = True,
)

config_setting(
    name = "nvrtc_enabled",
    flag_values = {":nvrtc": "true"},
    visibility = ["//kernels/cuda/fusion:__pkg__"],
)

# No platform has this value. @platforms//:incompatible would do, but its package needs a download.
constraint_setting(name = "unmet_need")

constraint_value(
    name = "needs_cuda",
    constraint_setting = ":unmet_need",
    visibility = ["//visibility:public"],
)

sh_binary(
    name = "without_aslr",
    srcs = ["without_aslr.sh"],
    visibility = ["//visibility:public"],
)
