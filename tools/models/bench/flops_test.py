import tempfile
import unittest
from pathlib import Path

from tools.models.bench import flops, graphs
from tools.models.bench.track import Track
from tools.models.bench.workloads import Workshop


class FlopsTest(unittest.TestCase):
    def test_a_broadcast_product_counts_every_matrix(self) -> None:
        count = flops.of_node("MatMul", [[5, 1, 2, 3], [7, 3, 4]], [5, 7, 2, 4])
        self.assertEqual(count, 35 * 2 * 2 * 3 * 4)

    def test_transposing_changes_nothing_for_gemm(self) -> None:
        for a in ([2, 3], [3, 2]):
            self.assertEqual(flops.of_node("Gemm", [a, [3, 4]], [2, 4]), 48)

    def test_a_grouped_convolution_reads_only_its_group(self) -> None:
        count = flops.of_node("Conv", [[1, 8, 7, 7], [6, 4, 3, 3]], [1, 6, 5, 5])
        self.assertEqual(count, 2 * 150 * 36)

    def test_the_reference_counts_the_last_run_of_a_model(self) -> None:
        track = Track(Path(), threads=1, rounds=1, seconds=0, precision="fp32", avx2=False)
        with tempfile.TemporaryDirectory() as folder:
            made = graphs.matmul([5, 2, 3], [3, 4], constant=True)
            (output,), count = track.reference(Workshop(Path(folder), "").made(made))
        self.assertEqual((output.shape, count), ((5, 2, 4), 240))

    def test_earlier_runs_and_other_operators_do_not_count(self) -> None:
        def node(op: str, rows: int) -> dict[str, object]:
            shapes = [{"float": [rows, 2]}]
            details = {"op_name": op, "input_type_shape": shapes, "output_type_shape": shapes}
            return {"name": "node", "args": details}

        end: dict[str, object] = {"name": "model_run"}
        events = [node("MatMul", 9), end, node("MatMul", 1), node("Relu", 1), end]
        self.assertEqual(flops.of_last_run(events), 8)
