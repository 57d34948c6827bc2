"""The benchmark's rows for quantized files, and for float32 files under `--precision`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tools.harness.arrays import Array, absolute, error
from tools.models.bench import fidelity, marks, processor
from tools.models.bench.job import Job
from tools.models.bench.meet import Meet
from tools.models.bench.process import BRAID, OPENVINO, ORT, TITLES
from tools.models.bench.quantized_jobs import TEXT, Jobs, arrays
from tools.models.bench.results import Race, at_least
from tools.models.bench.track import Entrant, entrants
from tools.models.braid import BraidError
from tools.models.figure import Figure

_BRAID, _ORT, _FLOAT32 = TITLES[BRAID], TITLES[ORT], "Braid, float32"
_BF16_SPEEDUP, _INT8_SPEEDUP, _INT8_COSINE, _FP16_DIFFERENCE = 1.2, 2, 0.995, 1e-3
# The inputs of each float32 model.
_INPUTS = {
    "minilm": "passages",
    "bert": "passages",
    "resnet50": "photos",
    "mobilenetv2": "photos",
    "yolo": "large-photos",
    "smollm2": TEXT,
}


@dataclass(frozen=True)
class Row:
    title: str
    source: str  # The float32 model.
    form: str = ""  # Names the file that is made from it, if any.
    precision: str = "fp32"
    has_int8_sums: bool = False
    is_extra: bool = False

    @property
    def model(self) -> str:
        return f"{self.source}-{self.form}" if self.form else self.source


_ROWS = (
    Row("MiniLM, fp16", "minilm", "fp16"),
    Row("MiniLM, published int8", "minilm", "published", has_int8_sums=True),
    Row("MiniLM, 4-bit", "minilm", "4bit"),
    Row("BERT-base, dynamic int8", "bert", "dynamic", has_int8_sums=True),
    Row("ResNet-50, QDQ", "resnet50", "qdq", has_int8_sums=True),
    Row("ResNet-50, QOperator", "resnet50", "qoperator", has_int8_sums=True),
    Row("MobileNetV2, QDQ", "mobilenetv2", "qdq", has_int8_sums=True),
    Row("MobileNetV2, dynamic int8", "mobilenetv2", "dynamic", has_int8_sums=True),
    Row("SmolLM2, dynamic int8", "smollm2", "dynamic", has_int8_sums=True),
    Row("SmolLM2, 4-bit", "smollm2", "4bit"),
    Row("SmolLM2, genai int4", "smollm2", "genai-int4"),
    Row("MiniLM, 4-bit at level 4", "minilm", "4bit-level4", is_extra=True),
    Row("ResNet-50, QDQ in uint8", "resnet50", "qdq-uint8", has_int8_sums=True, is_extra=True),
    Row("MobileNetV2, QDQ in uint8", "mobilenetv2", "qdq-uint8", has_int8_sums=True, is_extra=True),
    Row("SmolLM2, 4-bit at level 4", "smollm2", "4bit-level4", is_extra=True),
    Row("SmolLM2, genai fp32", "smollm2", "genai-fp32", is_extra=True),
    Row("MiniLM, --precision bf16", "minilm", precision="bf16"),
    Row("ResNet-50, --precision bf16", "resnet50", precision="bf16"),
    Row("YOLO, --precision bf16", "yolo", precision="bf16"),
    Row("MiniLM, --precision int8", "minilm", precision="int8"),
    Row("MiniLM, --precision int4", "minilm", precision="int4"),
)


def _name(row: Row) -> str:
    if not row.form:
        return f"q-{row.precision}-{row.source}"
    return f"q-extra-{row.model}" if row.is_extra else f"q-{row.model}"


ROWS = {_name(row): row for row in _ROWS}


@dataclass(frozen=True)
class _Measurer:
    meet: Meet
    jobs: Jobs
    peers: Sequence[str]
    standings: list[marks.Standing] = field(default_factory=list)

    def _has_vnni(self) -> bool:
        return processor.has_vnni() and not self.meet.track.avx2

    def _job(self, row: Row) -> Job:
        return replace(self.jobs.timed(row.model, _INPUTS[row.source]), precision=row.precision)

    def _race(
        self, row: Row, job: Job, rivals: dict[str, Entrant], inputs: str = ""
    ) -> tuple[Race, dict[str, list[Array]]]:
        inputs = inputs or _INPUTS[row.source]
        samples, expected = self.jobs.samples(job, inputs), self.jobs.expected(row.source, inputs)
        field = entrants(job, [BRAID]) | rivals
        race, outputs = self.meet.track.race_with_samples(row.title, field, samples, expected)
        return self.meet.record(race, self.meet.quantized_races), outputs

    def _file(self, row: Row) -> Iterator[Figure]:
        job = self._job(row)
        rivals = entrants(job, self.peers)
        if row.has_int8_sums and rivals and not self._has_vnni():
            rivals[marks.EXACT_ORT] = ORT, [replace(job, exact_sums=True)]
        race, outputs = self._race(row, job, rivals)
        if race.rivals():
            self.standings.append(marks.Standing(race, row.is_extra))
        if ORT in self.peers and _ORT not in outputs:
            yield Figure(False, f"{row.title}: {_ORT} does not run it, so it cannot be judged")
        if row.form == "fp16" and _ORT in outputs:
            most = error(outputs[_BRAID], outputs[_ORT], absolute)
            text = f"{row.title}, largest difference from {_ORT}: {most:.1e}"
            yield Figure(most <= _FP16_DIFFERENCE, f"{text} (target {_FP16_DIFFERENCE:.0e})")

    def _bf16(self, row: Row) -> Iterator[Figure]:
        if not processor.has_bf16() or self.meet.track.avx2:
            self.meet.notes.append(f"{row.title}: skipped, for want of bf16 instructions")
            return
        job = self._job(row)
        race, _ = self._race(row, job, entrants(job, [OPENVINO] if OPENVINO in self.peers else []))
        if race.rivals():
            yield at_least(f"{row.title} against OpenVINO in bf16", race.lead(), _BF16_SPEEDUP)
        if not race.entries[_BRAID].error < 1:
            yield Figure(False, f"{row.title}: its error is as large as its outputs")

    def _narrow_weights(self, row: Row) -> Iterator[Figure]:
        job, inputs = self._job(row), "sentences"
        rivals = {_FLOAT32: (BRAID, [replace(job, precision="fp32")])}
        race, outputs = self._race(row, job, rivals, inputs)
        masks = arrays(inputs)["attention_mask"]
        least = fidelity.least_cosine(
            outputs[_BRAID], self.jobs.expected(row.source, inputs), masks
        )
        cosine = f"{row.title}, least cosine of {len(masks)} sentences' embeddings: {least:.4f}"
        ours, theirs = (entry.peak_bytes / 2**20 for entry in race.entries.values())
        speed = f"{row.title}, in {ours:.0f} MiB, against float32 in {theirs:.0f} MiB"
        if row.precision != "int8":
            self.meet.notes.extend([f"{speed}: {race.lead():.2f}x", cosine])
            return
        if self._has_vnni():
            yield at_least(speed, race.lead(), _INT8_SPEEDUP)
        else:
            self.meet.notes.append(f"{speed}: {race.lead():.2f}x (no target without VNNI)")
        yield Figure(least >= _INT8_COSINE, f"{cosine} (target {_INT8_COSINE})")

    def row(self, row: Row) -> Iterator[Figure]:
        measure = {"fp32": self._file, "bf16": self._bf16}.get(row.precision, self._narrow_weights)
        try:
            yield from measure(row)
        except BraidError as failure:
            yield Figure(False, f"{row.title}: {failure}")


def measure(meet: Meet, rows: Sequence[Row], peers: Sequence[str]) -> list[Figure]:
    """PyTorch takes no part, since it reads none of these files."""
    measurer = _Measurer(meet, Jobs(meet), [peer for peer in peers if peer in (ORT, OPENVINO)])
    figures = [figure for row in rows for figure in measurer.row(row)]
    if measurer.standings:
        print(marks.summary(measurer.standings))
    meet.notes.extend(marks.notes(measurer.standings))
    return [*marks.verdicts(measurer.standings), *figures]
