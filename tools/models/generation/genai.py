"""`genai FOLDER PROMPT TOKENS CONVERSATIONS THREADS` times onnxruntime-genai, and prints JSON."""

import json
import sys
import time

import numpy as np

from tools.harness.memory import peak_bytes


def _main(folder: str, prompt: int, tokens: int, conversations: int, threads: int) -> None:
    python = peak_bytes()
    import onnxruntime_genai  # It counts towards the peak.

    config = onnxruntime_genai.Config(folder)
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model, rng = onnxruntime_genai.Model(config), np.random.default_rng(0)

    def run(prompt: int, tokens: int) -> dict[str, float]:
        parameters = onnxruntime_genai.GeneratorParams(model)
        length = prompt + tokens + 2
        parameters.set_search_options(
            batch_size=conversations, max_length=length, min_length=length, do_sample=False
        )
        generator = onnxruntime_genai.Generator(model, parameters)
        start = time.perf_counter()
        generator.append_tokens(rng.integers(3, 30000, (conversations, prompt), np.int32))
        generator.generate_next_token()
        first = time.perf_counter()
        for _ in range(tokens):
            generator.generate_next_token()
        return {
            "prompt_tokens_per_second": conversations * prompt / (first - start),
            "tokens_per_second": conversations * tokens / (time.perf_counter() - first),
        }

    run(min(prompt, 128 // conversations), 2)
    print(json.dumps(run(prompt, tokens) | {"peak": peak_bytes() - python}))


if __name__ == "__main__":
    _main(sys.argv[1], *map(int, sys.argv[2:]))
