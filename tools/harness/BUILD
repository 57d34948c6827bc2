filegroup(
    name = "python",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = ["//tools/gpu_bundle:__pkg__"],
)
