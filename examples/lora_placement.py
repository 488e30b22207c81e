"""Where should a LoRA adapter go, and of what rank, when no labels can be spared for validation?

A network that reads digits meets 150 labelled ones from a scanner that shifts them by a pixel.
Each candidate adapter is fitted to all 150 and ranked by its evidence. Held-out digits, which a
user would not have, then check the choice.

Needs: pip install "fisherscope[huggingface]" scikit-learn
"""

import argparse
import copy

import matplotlib.pyplot as plt
import peft
import torch
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

import fisherscope as fs

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--quick", action="store_true", help="fit fewer candidates, and roughly")
arguments = parser.parse_args()
ranks, steps = ([1, 2], 20) if arguments.quick else ([1, 2, 4, 8], 300)
PLACES = {"first": ["0"], "middle": ["2"], "last": ["4"], "all": ["0", "2", "4"]}
PRIOR_PRECISION = 1.0

torch.manual_seed(arguments.seed)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
shifted = images.view(-1, 8, 8).roll(1, dims=2).flatten(1)
old, new, held_out = torch.randperm(len(labels)).split([1000, 150, 647])
X, y = shifted[new], labels[new]


def fit(model: nn.Module, X: torch.Tensor, y: torch.Tensor) -> nn.Module:
    """Find the posterior's mode, as the evidence assumes."""
    weights = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.LBFGS(
        weights, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        penalty = PRIOR_PRECISION * sum(p.square().sum() for p in weights) / 2
        total = cross_entropy(model(X), y, reduction="sum") + penalty
        total.backward()
        return total

    optimizer.step(loss)
    return model


base = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 10))
fit(base, images[old], labels[old])

rows, adapters = [], {}
print(f"{'layers':<7}{'rank':>5}{'parameters':>12}{'evidence':>10}{'held-out loss':>15}")
for place, layers in PLACES.items():
    for rank in ranks:
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layers)
        model = adapters[place, rank] = fit(peft.get_peft_model(copy.deepcopy(base), config), X, y)
        found = fs.evidence(model, X, y, family="categorical", prior_precision=PRIOR_PRECISION)
        with torch.no_grad():
            loss = cross_entropy(model(shifted[held_out]), labels[held_out]).item()
        rows.append((place, rank, found.value, loss))
        rough = "  (not at the mode)" if any("mode" in text for text in found.warnings) else ""
        print(f"{place:<7}{rank:>5}{found.d:>12,}{found.value:>10.1f}{loss:>15.3f}{rough}")

place, rank, _, loss = max(rows, key=lambda row: row[2])
_, _, evidences, losses = zip(*rows, strict=True)
print(f"\nThe evidence chooses rank {rank} on: {place}. Its held-out loss is {loss:.3f}.")
print(f"The least of any candidate is {min(losses):.3f}, and the two orders have a rank")
print(f"correlation of {-spearmanr(evidences, losses).statistic:.2f}.\n")

# One fit also shows where an adapter on every layer does its work, with each A beside its B.
widest = fs.effective_dimension(
    adapters["all", ranks[-1]],
    X,
    family="categorical",
    layers=lambda name: f"layer {name.partition('.lora_')[0].rpartition('.')[2]}",
)
print(widest.layers())

figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for place, colour in zip(PLACES, ("#0072B2", "#D55E00", "#009E73", "#CC79A7"), strict=True):
    own = [row[2:] for row in rows if row[0] == place]
    for panel, values in zip(panels, zip(*own, strict=True), strict=True):
        panel.plot(ranks, values, "o-", color=colour, label=place, ms=4)
titles = ["Log evidence, from the 150 alone (higher is better)", "Held-out loss (lower is better)"]
for panel, title in zip(panels, titles, strict=True):
    panel.set(title=title, xlabel="rank", xscale="log")
    panel.set_xticks(ranks, ranks)
    panel.minorticks_off()
    panel.spines[["top", "right"]].set_visible(False)
panels[1].legend(title="layers", frameon=False)
figure.savefig("lora_placement.png", dpi=110)
print("Wrote lora_placement.png")
