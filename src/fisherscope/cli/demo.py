"""`fisherscope demo`."""

from pathlib import Path

from fisherscope.cli.output import Switch, check_outputs, deliver

MODELS = ("linear", "mlp:16", "mlp:32x16")


def demo(
    *,
    plot: Path = Path("fisherscope-demo.png"),
    html: Path | None = None,
    seed: int = 0,
    json: Switch = False,
) -> None:
    """Run the report on scikit-learn's handwritten digits: a linear model and two networks.

    Args:
        plot: Write the main plots to this PNG, SVG or PDF file.
        html: Write a self-contained page with plots to this file.
        seed: Of the folds and the networks' first weights.
        json: Print JSON alone.
    """
    check_outputs([], html=html, plot=plot)

    from sklearn.datasets import load_digits

    from fisherscope.api.report import report

    digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    deliver(report(digits, "digit", models=MODELS, seed=seed), html=html, plot=plot, json=json)
