"""Satisfies Bazel's reference to a local JDK with an empty repository."""

def _empty_repository_impl(ctx):
    ctx.file("BUILD")

_empty_repository = repository_rule(implementation = _empty_repository_impl)

def local_java_repository(name, **_kwargs):
    _empty_repository(name = name)
