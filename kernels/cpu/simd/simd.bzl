"""Loops that are compiled once for each of AVX-512, AVX2 and SSE2, and chosen at run time."""

load("//tools/build:cc.bzl", "cc_library")

def simd_library(name, srcs, textual_hdrs = [], copts = [], deps = [], **kwargs):
    cc_library(
        name = name,
        srcs = srcs,
        batch = False,
        # To catch a use after return, ASan moves locals to frames that GCC 14 misaligns for AVX-512.
        copts = ["--param=asan-use-after-return=0"] + copts,
        # The other targets add no instruction that these loops use.
        local_defines = [
            "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)",
        ],
        # Highway includes each source from itself.
        textual_hdrs = srcs + textual_hdrs,
        deps = deps + ["@deps//:hwy"],
        **kwargs
    )
