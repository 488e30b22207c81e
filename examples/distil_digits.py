"""Distil five networks trained on handwritten digits into one small one, at δ = 0, ½ and 1.

Writes distil_digits.png: the error that no prediction avoids, and what each student adds to it.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import fisherscope as fs

DELTAS = {"δ = 0": 0.0, "δ = ½": 0.5, "δ = 1": 1.0}


def network(width: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, width), nn.Tanh(), nn.Linear(width, 10))


def teacher(X: torch.Tensor, y: torch.Tensor, seed: int, steps: int) -> nn.Module:
    """Train on a bootstrap sample, so that the teachers differ as a posterior's draws would."""
    model, loss = network(64, seed), fs.DeltaLoss(1)
    rows = torch.randint(len(X), (len(X),))
    for _ in range(steps):
        model.zero_grad()
        loss(model(X[rows]), y[rows]).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.5 * (parameter.grad + 1e-3 * parameter)
    return model


def accuracy(probabilities: torch.Tensor, y: torch.Tensor) -> float:
    return float((probabilities.argmax(-1) == y).double().mean())


def plot(errors: dict[str, list], path: str) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for panel, (title, splits) in zip(axes, errors.items(), strict=True):
        irreducible, excess = np.array([[g.irreducible, g.excess] for g in splits]).T
        panel.bar(list(DELTAS), irreducible, 0.6, color="#999999", label="irreducible")
        bars = panel.bar(list(DELTAS), excess, 0.6, irreducible, color="#0072B2", label="excess")
        panel.bar_label(bars, [f"+{value:.4f}" for value in excess], padding=2)
        panel.set_title(title)
        panel.margins(y=0.1)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("generalisation error (nats)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.suptitle("Five networks of 4,810 parameters, distilled into one of 760")
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    steps = 30 if parser.parse_args().quick else 500

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype("float32"), labels, random_state=0)
    X, X_test, y, y_test = map(torch.tensor, parts)
    teachers = [teacher(X, y, seed, steps) for seed in range(5)]
    seen = fs.Ensemble.from_models(teachers, X, family="categorical")
    unseen = fs.Ensemble.from_models(teachers, X_test, family="categorical")

    errors: dict[str, list] = {"Training images": [], "Held-out images": []}
    for delta in DELTAS.values():
        fit = fs.project(
            seen,
            network(10, 5),
            X,
            delta=delta,
            family="categorical",
            max_gradient=1e-3,
            max_steps=steps,
        )
        with torch.no_grad():
            prediction = fit.model(X_test).double().softmax(-1)
        errors["Training images"].append(fit.error)
        errors["Held-out images"].append(fs.generalization_error(unseen, prediction, delta))
        combined = fs.delta_estimate(unseen, delta).distribution
        print(fit)
        print(
            f"Held-out accuracy: ensemble {accuracy(combined, y_test):.1%}, "
            f"student {accuracy(prediction, y_test):.1%}\n"
        )
    plot(errors, "distil_digits.png")
    print("Wrote distil_digits.png")


if __name__ == "__main__":
    main()
