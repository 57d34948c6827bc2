load("//tools/build:cc.bzl", "cc_test")

# The C++ blocks of each page for users, in order.
BLOCKS = {
    "api": [
        "graph",
        "stop",
        "adapters",
        "state",
    ],
    "control-flow": ["loop"],
    "generation": ["cache"],
    "onnx": ["load"],
    "ranks": ["split"],
    "serving": ["serve"],
    "training": ["train"],
}

[
    genrule(
        name = page,
        srcs = ["//:docs/%s.md" % page],
        outs = [block + ".inc" for block in blocks],
        cmd = "$(location blocks.sh) $< $(OUTS)",
        tools = ["blocks.sh"],
    )
    for page, blocks in BLOCKS.items()
]

cc_test(
    name = "docs_test",
    size = "small",
    srcs = ["docs_test.cc"] + BLOCKS.keys(),
    data = [
        "//:docs/install.md",
        "//tools/package:consumer_files",
    ],
    deps = [
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:dlpack",
        "@deps//:eigen",
        "@deps//:gtest_main",
    ],
)
