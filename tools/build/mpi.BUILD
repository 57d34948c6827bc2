# The BUILD file of @mpi, which is MPICH, and of @openmpi.

load(":config.bzl", "PREFIX")

cc_library(
    name = "mpi",
    defines = [
        "MPICH_SKIP_MPICXX",
        "OMPI_SKIP_MPICXX",
    ],
    includes = ["include"],
    linkopts = [
        "-L%s/lib" % PREFIX,
        "-Wl,-rpath,%s/lib" % PREFIX,
        "-lmpi",
    ],
    textual_hdrs = glob(["include/*"]),
    visibility = [
        "@//comm/mpi:__pkg__",
        "@//tests:__subpackages__",
        "@//tools/benchmarks:__pkg__",
    ],
)
