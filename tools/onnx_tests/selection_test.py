import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase

from tools.onnx_tests import generate, selection


def _model(op: str, element_type: int = TensorProto.FLOAT, domain: str = "") -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, element_type, [1]) for name in "xy")
    node = helper.make_node(op, ["x"], ["y"], domain=domain)
    return helper.make_model(helper.make_graph([node], "graph", [x], [y]))


class SelectionTest(unittest.TestCase):
    def test_each_test_that_is_left_out_has_its_reason(self) -> None:
        for name, model, reason in [
            ("test_neg", _model("Neg"), None),
            ("test_sequence", _model("SequenceConstruct"), None),
            ("test_identity", _model("Identity", TensorProto.STRING), "strings"),
            ("test_binarizer", _model("Binarizer", domain="ai.onnx.ml"), "ai.onnx.ml"),
            ("test_bernoulli_seed", _model("Bernoulli"), "NumPy's random draws"),
        ]:
            self.assertEqual(selection.reason_to_leave_out(name, model), reason)

    def test_a_written_case_keeps_its_data_and_tolerances(self) -> None:
        for element_type, rtol in (TensorProto.FLOAT, 0.01), (TensorProto.BFLOAT16, 0.015625):
            x = np.array([2], helper.tensor_dtype_to_np_dtype(element_type))
            model = _model("Neg", element_type)
            case = TestCase("test", "test", None, None, model, [([x], [-x])], "node", 0.01, 0)
            with tempfile.TemporaryDirectory() as root:
                folder = Path(root) / "test"
                generate.write_case(case, folder)
                self.assertEqual(selection.tolerance_flags(folder), (f"--rtol={rtol}", "--atol=0"))
                output = onnx.load_tensor(folder / "test_data_set_0" / "output_0.pb")
                self.assertEqual(numpy_helper.to_array(output).tolist(), [-2])
