"""All 67 million parameters of DistilBERT, for 256 sentences of 32 tokens. Downloads the model."""

import itertools
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import fisherscope as fs
from benchmarks.measure import check_agreement, isolated, peak_gb, show, target, timed
from benchmarks.support.networks import N
from benchmarks.support.peers import dimension

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PARTS = (
    ["The film", "This sequel", "Her first novel", "The new album"],
    ["starts slowly", "is full of charm", "wastes a fine cast", "never finds its feet"],
    [
        "and yet the ending is moving,",
        "and the middle drags,",
        "but the jokes land,",
        "though it looks cheap,",
    ],
    [
        "so I would gladly go back",
        "so I wanted my money back",
        "and I cannot decide",
        "and few will care",
    ],
)
CODA = "when all is said and done, after a long and rainy evening in the old town by the river."


def workload() -> tuple[Any, Any]:
    sentences = [" ".join([*parts, CODA]) for parts in itertools.product(*PARTS)]
    tokens = AutoTokenizer.from_pretrained(NAME)(
        sentences, max_length=32, truncation=True, return_tensors="pt"
    )
    assert tokens["attention_mask"].all()
    assert tokens["input_ids"].shape == (256, 32)
    return AutoModelForSequenceClassification.from_pretrained(NAME), tokens


def ours() -> tuple[float, float, str]:
    model, tokens = workload()
    seconds, result = timed(lambda: fs.effective_dimension(model, tokens, n=N), 1)
    assert result.kind == "exact"
    return seconds, peak_gb(), result.engine


def row(model: Any, ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """One forward and one backward pass give a two-class model's row of the Jacobian."""
    logits = model(input_ids=ids[None]).logits[0]
    weight = logits.detach().double().softmax(0).prod().sqrt()
    return torch.autograd.grad(weight * (logits[1] - logits[0]), list(model.parameters()))


def passes(model: Any, sentences: torch.Tensor) -> None:
    for ids in sentences:
        row(model, ids)


if __name__ == "__main__":
    seconds, memory, engine = isolated("benchmarks.transformer", "ours")
    model, tokens = workload()
    few = tokens["input_ids"][::43]
    blocks = zip(*(row(model, ids) for ids in few), strict=True)
    gram = sum(
        (lambda rows: rows @ rows.T)(torch.stack(block).flatten(1).double()) for block in blocks
    )
    found = fs.effective_dimension(model, {"input_ids": few}, n=N)
    check_agreement(found.value, dimension(gram[None], found.d), 1e-5)
    baseline, _ = timed(lambda: passes(model, tokens["input_ids"]), 1)
    show(f"fisherscope ({engine})", seconds, "s")
    show("256 single-sentence forward and backward passes", baseline, "s")
    target("time over those passes'", seconds / baseline, most=1.5)
    target("peak memory", memory, most=5, unit="GB")
