# The BUILD file of @mpi.

load(":config.bzl", "PREFIX")

cc_library(
    name = "mpi",
    defines = ["MPICH_SKIP_MPICXX"],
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

# The launcher's path, as the macro BRAID_MPIEXEC.
cc_library(
    name = "mpiexec",
    testonly = True,
    defines = ["BRAID_MPIEXEC='\"%s/bin/mpiexec\"'" % PREFIX],
    visibility = ["@//tests:__subpackages__"],
)
