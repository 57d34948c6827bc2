"""Opens the page of `braid plan --html` in headless Chromium, and uses it."""

import html
import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import onnx
from onnx import helper

from tools.models import braid

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- @PLAN@ \u2028é'

# Goes before the page's own script.
WATCH = "<script>const errors = []; onerror = (message) => errors.push(message);</script>"

# Goes after it. `point` moves the mouse to a step or a value, and gives the tip and the colour.
DRIVE = """<script>(() => {
function point(item, type = "pointermove", extra = {}) {
  const { x, y, w, h } = boxOf(item);
  const { left, top } = canvas.getBoundingClientRect();
  const colour = [...pen.getImageData(x + w / 2, y + 3, 1, 1).data];
  const where = { clientX: left + x + w / 2, clientY: top + y + h / 2, cancelable: true, ...extra };
  canvas.dispatchEvent(new (type === "wheel" ? WheelEvent : PointerEvent)(type, where));
  return { tip: element("tip").hidden ? null : element("tip").textContent, colour, width: w };
}
function find(text) {
  element("search").value = text;
  element("search").dispatchEvent(new Event("input"));
  element("search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  return element("found").textContent;
}
const result = (() => { %s })();
document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify({
  ...result, errors, title: document.title, images: document.images.length,
  summary: element("summary").textContent });
})();</script>"""


def ladder(rungs, name):
    """Two chains of steps that cannot fuse, which meet after every fourth."""
    nodes, ends = [], ["x", "x"]
    for rung in range(rungs):
        for side in range(2):
            inputs = [ends[side], ends[1 - side] if rung % 4 == 3 else "x"]
            nodes.append(helper.make_node("MatMul", inputs, [name(2 * rung + side)]))
        ends = [node.output[0] for node in nodes[-2:]]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [24, 24])
    outputs = [helper.make_empty_tensor_value_info(end) for end in ends]
    return helper.make_model(helper.make_graph(nodes, "ladder", [x], outputs))


@unittest.skipUnless(shutil.which("chromium"), "chromium is not on PATH")
class PageTest(unittest.TestCase):
    def visit(self, model, script):
        folder = Path(self.enterClassContext(tempfile.TemporaryDirectory()))
        page = folder / "plan.html"
        onnx.save(model, folder / "model.onnx")
        flags = ["--device", "cpu", "--streams", "2", "--html", page, "--json"]
        command = [braid.build(), "plan", folder / "model.onnx", *flags]
        plan = json.loads(subprocess.check_output(command))
        text = page.read_text()
        self.assertNotRegex(text, r"https?:|<link|<script[^>]* src")
        page.write_text(text.replace("<style>", WATCH + "<style>", 1) + DRIVE % script)
        browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
        browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser += ["--window-size=1200,700", f"--user-data-dir={folder}/profile", page.as_uri()]
        dom = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120)
        seen = json.loads(html.unescape(re.findall(r"<pre>(.*)</pre>", dom.stdout, re.S)[-1]))
        self.assertEqual((seen["errors"], seen["title"], seen["images"]), ([], "Braid plan", 0))
        waits = sum(len(step["waits"]) for step in plan["steps"])
        self.assertGreater(waits, 0)
        counts = f"{len(plan['steps']):,} steps on 2 streams · {waits:,} waits"
        self.assertIn(counts, seen["summary"])
        return seen

    def test_pointing_shows_shapes_and_names_stay_text(self):
        seen = self.visit(
            ladder(8, lambda index: f"{HOSTILE}{index}"),
            """const steps = plan.steps.map((step) => point(step));
               return { steps, value: point(plan.values[0]) };""",
        )
        for step in seen["steps"]:
            self.assertIn(HOSTILE, step["tip"])
            self.assertIn("(MatMul) on [24, 24], [24, 24] gives [24, 24]", step["tip"])
            is_dark = sum(step["colour"][:3]) < 400
            self.assertEqual(is_dark, "on the critical path" in step["tip"])
        self.assertEqual(sum("on the critical path" in step["tip"] for step in seen["steps"]), 8)
        self.assertTrue(any("waits for step" in step["tip"] for step in seen["steps"]))
        self.assertIn("2.25 KiB at offset", seen["value"]["tip"])

    def test_one_of_five_thousand_steps_can_be_found_or_zoomed_to(self):
        seen = self.visit(
            ladder(2500, lambda index: f"node{index}."),
            """const step = plan.steps.find((each) => each.text.includes("node4321."));
               const far = point(step);
               for (let turn = 0; turn < 20; ++turn) point(step, "wheel", { deltaY: -100 });
               const zoomed = point(step);
               element("whole").click();
               return { far, zoomed, count: find("NODE4321."), found: point(step) };""",
        )
        self.assertEqual(seen["far"]["width"], 1)
        self.assertEqual(seen["count"], "1 step found")
        for near in (seen["zoomed"], seen["found"]):
            self.assertGreater(near["width"], 40)
            self.assertIn('"node4321."', near["tip"])
