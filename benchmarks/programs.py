"""Find and judge the scatters of a pretrained transformer with a static KV cache.

It needs `pip install transformers`, and downloads distilbert/distilgpt2 from huggingface.co.
"""

import argparse
import warnings

import torch
import transformers
from measure import medians, print_machine

import scatterlab as sl


class Prefill(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        cache = transformers.StaticCache(self.model.config, max_cache_len=128)
        return self.model(tokens, past_key_values=cache, use_cache=True).logits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument(
        "--compare", action="store_true", help="also export it and judge the result, which takes minutes"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print_machine()
    model, tokens = Prefill(options.model), torch.arange(100, 164)[None]
    contenders = {
        "loading": lambda: Prefill(options.model),
        "forward": lambda: torch.no_grad()(model)(tokens),
        "capture": lambda: sl.capture(model, (tokens,)),
    }
    times = medians(contenders, 7)
    program = sl.capture(model, (tokens,))
    print(program, *program.calls[:2], sep="\n")
    print(", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in times.items()))
    print(f"Ratio: {times['capture'] / (2 * times['forward'] + times['loading']):.2f} of 2 × forward + loading.")
    if options.compare:
        print(sl.compare(program, exporters=["dynamo", "scatterlab"]))
