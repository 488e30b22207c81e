"""distilgpt2 with a rank-4 LoRA adapter on c_attn (d = 73,728), on 1,000 tokens at n = 1e3."""

import sys
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers as hf

import fisherscope as fs
from benchmarks.measure import peak_gb, show, target, timed

NAME, LENGTH = "distilbert/distilgpt2", 51


def workload(tokens: int) -> tuple[Any, dict[str, torch.Tensor]]:
    """Passages of Python's reference manual, and the adapter after a few steps on them."""
    torch.manual_seed(0)
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
    ids = torch.tensor(hf.AutoTokenizer.from_pretrained(NAME)(text, verbose=False)["input_ids"])
    ids = ids[: tokens // (LENGTH - 1) * LENGTH].view(-1, LENGTH)
    config = peft.LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)
    model = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(NAME), config).eval()
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=3e-3)
    for step in range(8):
        optimiser.zero_grad()
        passage = ids[step % len(ids)][None]
        model(input_ids=passage, labels=passage).loss.backward()
        optimiser.step()
    return model, {"input_ids": ids}


if __name__ == "__main__":
    model, X = workload(int(sys.argv[1]) if sys.argv[1:] else 1000)
    seconds, result = timed(lambda: fs.effective_dimension(model, X, n=1e3, tolerance=0.1), 1)
    memory = peak_gb()
    print(result)
    show(f"{result.lower:,.0f} to {result.upper:,.0f}", seconds, "s")
    each, _ = timed(lambda: model(**X, labels=X["input_ids"]).loss.backward(), 2)
    show("one forward and backward pass", each, "s")
    width = 100 * (result.upper - result.lower) / 2 / result.value
    target("half-width", width, most=10, unit="%")
    target("time in passes", seconds / each, most=400)
    target("peak memory", memory, most=4, unit="GB")
