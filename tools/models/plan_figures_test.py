import unittest

from tools.models.plan_figures import (
    Json,
    collectives,
    compute_streams_used,
    layer_weight_bytes,
    peak_live_bytes,
)


def _at(value: str, offset: int, size: int, buffer: int = 1) -> Json:
    return {"value": value, "buffer": buffer, "offset": offset, "bytes": size}


def _plan(*steps: tuple[list[Json], list[Json]]) -> Json:
    return {
        "streams": [{"id": 0, "role": "compute"}, {"id": 1, "role": "compute"}],
        "buffers": [{"id": 0, "kind": "input"}, {"id": 1, "kind": "temporary"}],
        "steps": [
            {"id": i, "stream": 0, "reads": reads, "writes": writes}
            for i, (reads, writes) in enumerate(steps)
        ],
    }


class PlanFiguresTest(unittest.TestCase):
    def test_a_value_lives_until_its_last_read(self) -> None:
        a, b, c, d = _at("a", 0, 1), _at("b", 100, 2), _at("c", 200, 4), _at("d", 300, 1)
        self.assertEqual(peak_live_bytes(_plan(([], [a]), ([a], [b]), ([b], [c]), ([c], [d]))), 6)
        self.assertEqual(peak_live_bytes(_plan(([], [a]), ([a], [b]), ([b], [c]), ([a], [d]))), 7)

    def test_in_place_bytes_count_once_and_inputs_never(self) -> None:
        x, a, b = _at("x", 0, 999, buffer=0), _at("a", 0, 64), _at("b", 0, 64)
        self.assertEqual(peak_live_bytes(_plan(([x], [a]), ([a], [b]))), 64)

    def test_scratch_lives_for_its_step(self) -> None:
        plan = _plan(([], [_at("scratch", 0, 8)]), ([], [_at("scratch", 64, 16)]))
        self.assertEqual(peak_live_bytes(plan), 16)

    def test_gaps_between_repeats_are_not_live(self) -> None:
        strided = _at("a", 0, 4) | {"repeat": [[2, 8], [3, 100]]}
        self.assertEqual(peak_live_bytes(_plan(([], [strided]))), 24)

    def test_a_read_of_an_unwritten_value_is_refused(self) -> None:
        with self.assertRaisesRegex(ValueError, "before any write"):
            peak_live_bytes(_plan(([_at("a", 0, 4)], [])))

    def test_a_rank_counts_its_own_collectives_and_weights_but_no_table(self) -> None:
        plan = {
            "streams": [{"id": 0, "rank": 0}, {"id": 1, "rank": 1}],
            "buffers": [
                {"id": 0, "kind": "constant", "bytes": 100, "rank": 1},
                {"id": 1, "kind": "constant", "bytes": 20, "rank": 1},
                {"id": 2, "kind": "constant", "bytes": 3, "rank": 0},
                {"id": 3, "kind": "temporary", "bytes": 4000, "rank": 1},
            ],
            "steps": [
                {"stream": 1, "op": "Gather", "reads": [_at("table", 0, 100, buffer=0)]},
                {"stream": 1, "op": "AllReduce", "reads": [], "collective": {}},
            ],
        }
        self.assertEqual([layer_weight_bytes(plan, rank) for rank in (0, 1)], [3, 20])
        self.assertEqual([collectives(plan, rank) for rank in (0, 1)], [0, 1])

    def test_a_stream_without_steps_is_not_used(self) -> None:
        self.assertEqual(compute_streams_used(_plan(([], []))), 1)
