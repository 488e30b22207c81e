"""A small language model whose vocabulary is too large for rows, and its exact Fisher matrix."""

import functools

import torch
import transformers as hf

from tests.fisher.oracle import seeded

VOCABULARY, PARAMS = 1100, "c_attn.weight"


def model(width=12, spread=0.4):
    sizes = {"n_embd": width, "n_layer": 1, "n_head": 2, "n_inner": 8, "n_positions": 32}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 1}
    config = hf.GPT2Config(**sizes, **tokens, initializer_range=spread)
    return seeded(lambda: hf.GPT2LMHeadModel(config)).eval()


def texts(count=6, length=12):
    """Texts of several lengths, padded."""
    ids = seeded(lambda: torch.randint(1, VOCABULARY, (count, length)))
    mask = torch.arange(length) < length - torch.arange(count)[:, None] % 4
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


@functools.cache
def fisher(width=12, spread=0.4, count=6, length=12):
    """The logits are linear in the last states, so only those need differentiating."""
    net, X = model(width, spread).double(), texts(count, length)
    net.set_attn_implementation("eager")
    head, name = net.lm_head.weight.detach(), "h.0.attn.c_attn.weight"
    total, tokens = 0, 0
    for ids, mask in zip(X["input_ids"], X["attention_mask"], strict=True):
        text = ids[mask.bool()][None]

        def states(weight, text=text):
            found = torch.func.functional_call(net.transformer, {name: weight}, (text,))
            return found.last_hidden_state[0, :-1]

        weight = net.transformer.get_parameter(name).detach()
        jacobians = torch.autograd.functional.jacobian(states, weight, vectorize=True).flatten(2)
        for p, jacobian in zip(
            (states(weight).detach() @ head.T).softmax(-1), jacobians, strict=True
        ):
            centred = head - p @ head
            total, tokens = total + jacobian.T @ (centred.T * p @ centred) @ jacobian, tokens + 1
    return total / tokens
