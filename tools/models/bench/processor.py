"""What the CPU is, and which instruction sets it has."""

from pathlib import Path


def _field(name: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(line.partition(": ")[2] for line in lines if line.startswith(name))


def name() -> str:
    return _field("model name")


def _has_any(*flags: str) -> bool:
    return not set(flags).isdisjoint(_field("flags").split())


def has_vnni() -> bool:
    return _has_any("avx_vnni", "avx512_vnni", "amx_int8")


def has_bf16() -> bool:
    return _has_any("avx512_bf16", "amx_bf16")
