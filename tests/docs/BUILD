load("//tools/build:cc.bzl", "cc_test")

# The C++ blocks of each page for users, in order.
BLOCKS = {
    "reference/api": [
        "graph",
        "stop",
        "adapters",
        "state",
    ],
    "guide/control-flow": ["loop"],
    "guide/generation": ["generate"],
    "guide/kv-cache": ["cache"],
    "reference/onnx": ["load"],
    "guide/ranks": ["split"],
    "guide/serving": ["serve"],
    "guide/training": [
        "train",
        "head",
    ],
}

[
    genrule(
        name = page.replace("/", "_"),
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
    srcs = ["docs_test.cc"] + [page.replace("/", "_") for page in BLOCKS],
    data = [
        "//:docs/guide/install.md",
        "//tools/package:consumer_files",
    ],
    deps = [
        "//:braid",
        "//tests/generation:language_model",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "@deps//:dlpack",
        "@deps//:eigen",
        "@deps//:gtest_main",
    ],
)
