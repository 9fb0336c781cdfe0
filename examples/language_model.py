"""A language model whose weights are in the daemon, checked against PyTorch.

Needs torch, ml_dtypes and transformers. The first run puts the weights. Any number of others, as
with --worker, find them by name and never load their own.
"""

import argparse
import sys
import time
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import gemmd
import gemmd.torch

PROMPTS = [
    "The Eiffel Tower is in the city of",
    "One, two, three, four,",
    "Matrix multiplication is a kind of",
    "import numpy as",
]


def logits_of(model: Any, inputs: list[Any]) -> Any:
    return torch.cat([model(**tokens).logits[0] for tokens in inputs]).double()


def load_and_check(g: gemmd.Client, name: str, dtype: Any, prefix: str, inputs: list[Any]) -> Any:
    """The offloaded model, if it is about as close to float64's logits as PyTorch is in DTYPE."""
    exact = logits_of(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64), inputs)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    theirs = logits_of(model, inputs)

    gemmd.torch.offload(model, g, prefix)

    errors = {}
    for who, logits in {"PyTorch": theirs, "gemmd": logits_of(model, inputs)}.items():
        errors[who] = (logits - exact).square().mean().sqrt()
        same = (logits.argmax(1) == exact.argmax(1)).sum()
        print(f"{who}: logits off by {errors[who]:.1e} RMS, {same} of {len(exact)} best tokens")
    if not errors["gemmd"] <= 2 * errors["PyTorch"]:
        sys.exit("the logits differ from PyTorch's")
    return model


def find(g: gemmd.Client, name: str, dtype: Any, prefix: str) -> Any:
    with gemmd.torch.empty_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name), dtype=dtype)
    return gemmd.torch.offload(model, g, prefix)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--url", help="the daemon")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder"
    )
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--prefix", help="of the weights' names; by default MODEL/DTYPE/")
    parser.add_argument("--worker", action="store_true", help="the daemon has the weights already")
    arguments = parser.parse_args()
    if not all(arguments.prompts):
        parser.error("a prompt is empty")
    name, dtype = arguments.model, getattr(torch, arguments.dtype)
    prefix = f"{name}/{arguments.dtype}/" if arguments.prefix is None else arguments.prefix
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # Little is left to do here, and idle threads would spin.

    with gemmd.connect(arguments.url) as g:
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        inputs = [tokenizer(prompt, return_tensors="pt") for prompt in arguments.prompts]
        if arguments.worker:
            model = find(g, name, dtype, prefix)
        else:
            model = load_and_check(g, name, dtype, prefix, inputs)

        start, count = time.perf_counter(), 0
        for tokens in inputs:
            (text,) = model.generate(**tokens, max_new_tokens=16, do_sample=False)
            count += len(text) - len(tokens.input_ids[0])
            print(repr(tokenizer.decode(text)))
        rate = count / (time.perf_counter() - start)
        held = sum(weight.nbytes for weight in model.parameters())
        print(f"{rate:.1f} tokens/s on {g.info()['backend']}, with {held} bytes of weights here")


if __name__ == "__main__":
    try:
        main()
    except gemmd.Error as error:
        sys.exit(f"language_model.py: {error}")
