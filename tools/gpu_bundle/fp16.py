"""Times BERT-base and ResNet-50 in float16 beside torch.compile, on the CPU if there is no GPU."""

from functools import partial

from . import benchmarks, main

# Most of the time is PyTorch's, which compiles each batch size.
_PARTS: main.Parts = {
    "bert": (partial(benchmarks.measure, "bert"), 240),
    "resnet": (partial(benchmarks.measure, "resnet"), 240),
}

if __name__ == "__main__":
    main.main("run-fp16", __doc__, _PARTS)
