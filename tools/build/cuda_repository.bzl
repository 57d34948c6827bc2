"""Looks for a CUDA toolkit and exposes it as the repository @cuda."""

# The first release whose nvcc accepts g++ 14.
_MINIMUM_VERSION = [12, 8]

# The first release that can plan for a GPU that is not there, which the tests rely on.
_MINIMUM_CUDNN = [9, 8]

_DEFAULT_ARCHITECTURES = "80,90"

def _candidates(ctx):
    home = ctx.getenv("CUDA_HOME")
    nvcc = ctx.which("nvcc")
    roots = [home] if home else []
    if nvcc:
        roots.append(str(nvcc.realpath.dirname.dirname))
    if ctx.path("/usr/local/cuda").exists:
        roots.append("/usr/local/cuda")
    return {root: None for root in roots}.keys()

def _directory_with(ctx, root, directories, file):
    for base in [root + "/targets/x86_64-linux", root]:
        for directory in directories:
            if ctx.path("%s/%s/%s" % (base, directory, file)).exists:
                return "%s/%s" % (base, directory)
    return None

def _inspect(ctx, root):
    """Returns (toolkit, None), or (None, the reason why root cannot be used)."""
    nvcc = root + "/bin/nvcc"
    result = ctx.execute([nvcc, "--version"])
    if result.return_code != 0 or "release " not in result.stdout:
        return None, "it has no working bin/nvcc"
    release = result.stdout.split("release ")[1].split(",")[0]
    if [int(part) for part in release.split(".")] < _MINIMUM_VERSION:
        return None, "it is release %s, and %d.%d is the oldest that works" % tuple([release] + _MINIMUM_VERSION)
    include = _directory_with(ctx, root, ["include"], "cublas_v2.h")
    if not include:
        return None, "it lacks the cuBLAS headers"
    lib = _directory_with(ctx, root, ["lib64", "lib"], "libcudart_static.a")
    if not lib:
        return None, "it lacks libcudart_static.a"
    stubs = _directory_with(ctx, root, ["lib64/stubs", "lib/stubs"], "libcuda.so")
    return struct(nvcc = nvcc, version = result.stdout, include = include, lib = lib, stubs = stubs), None

def _has_cudnn(ctx, toolkit):
    header = ctx.path(toolkit.include + "/cudnn_version.h")
    words = ctx.read(header).split("#define CUDNN_") if header.exists else []
    version = [
        int(word[len(name):].split("\n")[0].strip())
        for name in ["MAJOR ", "MINOR "]
        for word in words
        if word.startswith(name)
    ]
    if version < _MINIMUM_CUDNN:
        why = "%s has no headers of release %d.%d or later" % tuple([toolkit.include] + _MINIMUM_CUDNN)
        print("Building without cuDNN, so Conv runs on the CPU: " + why)  # buildifier: disable=print
    return version >= _MINIMUM_CUDNN

def _has_nccl(ctx, toolkit):
    header = ctx.path(toolkit.include + "/nccl.h")
    found = header.exists and "ncclCommInitRankConfig" in ctx.read(header)
    if not found:
        why = "%s has no nccl.h with non-blocking communicators" % toolkit.include
        print("Building without NCCL: " + why)  # buildifier: disable=print
    return found

def _architectures(ctx):
    text = ctx.getenv("BRAID_CUDA_ARCHS") or _DEFAULT_ARCHITECTURES
    if not all([part.isdigit() for part in text.split(",")]):
        fail("BRAID_CUDA_ARCHS is %r: expected compute capabilities such as 80,90" % text)
    return sorted([int(part) for part in text.split(",")])

def _cuda_repository_impl(ctx):
    ctx.symlink(ctx.path(Label(":cuda.BUILD")), "BUILD")
    toolkit = None
    reasons = []
    for root in _candidates(ctx):
        toolkit, reason = _inspect(ctx, root)
        if toolkit:
            break
        reasons.append("%s: %s" % (root, reason))

    if toolkit:
        ctx.symlink(toolkit.include, "include")
        ctx.symlink(toolkit.lib + "/libcudart_static.a", "lib/libcudart_static.a")
    else:
        why = "; ".join(reasons) or "no toolkit in CUDA_HOME, on PATH or in /usr/local/cuda"
        print("Building without CUDA: " + why)  # buildifier: disable=print

    ctx.file("version.txt", toolkit.version if toolkit else "", executable = False)
    ctx.file("config.bzl", "CUDA_FOUND = %r\nCUDNN_FOUND = %r\nNCCL_FOUND = %r\nNVCC = %r\nDRIVER_STUB = %r\nARCHITECTURES = %r\n" % (
        toolkit != None,
        toolkit != None and _has_cudnn(ctx, toolkit),
        toolkit != None and _has_nccl(ctx, toolkit),
        toolkit.nvcc if toolkit else "",
        toolkit.stubs + "/libcuda.so" if toolkit and toolkit.stubs else "",
        _architectures(ctx),
    ))

cuda_repository = repository_rule(implementation = _cuda_repository_impl, local = True)
