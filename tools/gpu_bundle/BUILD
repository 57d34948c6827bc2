package(default_visibility = ["//tools:__pkg__"])

exports_files([
    "pack.sh",
    "run.sh",
])

filegroup(
    name = "python",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ) + ["//tools/harness:python"],
)
