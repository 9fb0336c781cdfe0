"""GPT-2's next token, checked against PyTorch. Needs torch and transformers.

The daemon holds the feed-forward blocks and the output layer, read from the model's .safetensors
file. Each block is one batch, and the output layer returns five logits instead of 50257. Attention
and normalisation stay in PyTorch.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import gemmd

CANDIDATES = 5
PROMPTS = [
    "The Eiffel Tower is in the city of",
    "One, two, three, four,",
    "The quick brown fox jumps over the lazy",
    "To be or not to",
    "Matrix multiplication is a kind of",
    "Barack Obama was president of the United",
    "import numpy as",
    "Thank you very",
]


class Server:
    """The model's largest matrices, resident in a daemon."""

    def __init__(self, g: gemmd.Client, file: str | Path) -> None:
        self.g = g
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.weights = {
            name.removeprefix("transformer."): g.put(array)
            for name, array in load_file(file).items()
            if ".mlp." in name or name.endswith("wte.weight")
        }

    def feed_forward(self, layer: int, x: Any) -> Any:
        """The wide hidden layer never leaves the daemon."""
        w1, b1, w2, b2 = (
            self.weights[f"h.{layer}.mlp.{name}"]
            for name in ("c_fc.weight", "c_fc.bias", "c_proj.weight", "c_proj.bias")
        )
        steps = self.g.batch()
        hidden = steps.matmul(x, w1, bias=b1, activation="gelu_tanh")
        y = steps.matmul(hidden, w2, bias=b2)
        return torch.from_numpy(self._timed("feed-forward block", lambda: steps.run(y)))

    def best_tokens(self, state: Any) -> Any:
        """GPT-2's output layer is its table of embeddings, transposed."""
        table = self.weights["wte.weight"]
        return self._timed("output layer", lambda: self.g.matmul(state, table.T, top_k=CANDIDATES))

    def _timed(self, name: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = call()
        self.seconds[name].append(time.perf_counter() - start)
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--url", help="the daemon")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2: name or folder")
    arguments = parser.parse_args()
    if not all(arguments.prompts):
        parser.error("a prompt is empty")
    torch.set_grad_enabled(False)

    with gemmd.connect(arguments.url) as g:
        local = Path(arguments.model, "model.safetensors")
        server = Server(
            g, local if local.exists() else hf_hub_download(arguments.model, local.name)
        )
        tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
        model: Any = AutoModelForCausalLM.from_pretrained(arguments.model).eval()
        inputs = [tokenizer(prompt, return_tensors="pt").input_ids for prompt in arguments.prompts]
        expected = [model(tokens).logits[0, -1].topk(CANDIDATES) for tokens in inputs]

        for layer, block in enumerate(model.transformer.h):
            block.mlp.forward = partial(server.feed_forward, layer)
        states = [model.transformer(tokens).last_hidden_state[0, -1] for tokens in inputs]
        found = [server.best_tokens(state) for state in states]
        backend = g.info()["backend"]

    same, error = 0, 0.0
    for prompt, (logits, tokens), peer in zip(arguments.prompts, found, expected, strict=True):
        print(f"{prompt!r} -> {tokenizer.decode(tokens[:1].tolist())!r}")
        same += tokens.tolist() == peer.indices.tolist()
        error = np.maximum(error, np.abs(logits - peer.values.numpy()).max())
    for name, seconds in server.seconds.items():
        print(f"{name}: {statistics.median(seconds) * 1e3:.2f} ms a request on {backend}")
    print(f"PyTorch's {CANDIDATES} best for {same} of {len(found)}; logits differ by {error:.1e}")
    if not (same == len(found) and error < 1e-2):
        sys.exit("the tokens differ from PyTorch's")


if __name__ == "__main__":
    main()
