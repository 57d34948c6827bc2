"""Figures computed from `braid plan --json`, without trusting the planner's own."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
Range = tuple[int, int]  # Begin and end, in bytes.


@dataclass
class _Lifetime:
    ranges: list[Range]
    first_step: int
    last_step: int


def _ranges(access: Json) -> list[Range]:
    offsets = [access["offset"]]
    for count, stride in access.get("repeat", []):
        offsets = [offset + i * stride for offset in offsets for i in range(count)]
    return [(offset, offset + access["bytes"]) for offset in offsets]


def _union_bytes(ranges: Iterable[Range]) -> int:
    total = covered_to = 0
    for begin, end in sorted(ranges):
        total += max(0, end - max(begin, covered_to))
        covered_to = max(covered_to, end)
    return total


def _arena(plan: Json) -> Json:
    (arena,) = (buffer for buffer in plan["buffers"] if buffer["kind"] == "temporary")
    return dict(arena)


def arena_bytes(plan: Json) -> int:
    return int(_arena(plan)["bytes"])


def peak_live_bytes(plan: Json) -> int:
    """The most arena bytes in use during any step of a one-stream plan.

    A value is live from its write to its last read. Bytes that two values share, as in an in-place
    step, count once.
    """
    arena = _arena(plan)["id"]
    lifetimes: defaultdict[str, list[_Lifetime]] = defaultdict(list)
    for index, step in enumerate(plan["steps"]):
        for read in step["reads"]:
            if read["buffer"] != arena:
                continue
            if read["value"] not in lifetimes:
                raise ValueError(f"step {step['id']} reads {read['value']!r} before any write")
            for lifetime in lifetimes[read["value"]]:
                lifetime.last_step = index
        for write in step["writes"]:
            if write["buffer"] == arena:
                lifetimes[write["value"]].append(_Lifetime(_ranges(write), index, index))

    live: list[list[Range]] = [[] for _ in plan["steps"]]
    for parts in lifetimes.values():
        for part in parts:
            for ranges in live[part.first_step : part.last_step + 1]:
                ranges += part.ranges
    return max(map(_union_bytes, live))


def _steps_of(plan: Json, rank: int) -> list[Json]:
    own = {stream["id"] for stream in plan["streams"] if stream.get("rank", 0) == rank}
    return [step for step in plan["steps"] if step["stream"] in own]


def collectives(plan: Json, rank: int) -> int:
    return sum("collective" in step for step in _steps_of(plan, rank))


def layer_weight_bytes(plan: Json, rank: int) -> int:
    """The constants that a rank holds, but for the tables in which it looks things up."""
    tables = {
        read["buffer"]
        for step in _steps_of(plan, rank)
        if step["op"] == "Gather"
        for read in step["reads"]
    }
    return sum(
        buffer["bytes"]
        for buffer in plan["buffers"]
        if (buffer["kind"], buffer.get("rank", 0)) == ("constant", rank)
        and buffer["id"] not in tables
    )


def compute_streams_used(plan: Json) -> int:
    compute = {stream["id"] for stream in plan["streams"] if stream["role"] == "compute"}
    return len(compute & {step["stream"] for step in plan["steps"]})
