"""`fisherscope estimate`."""

from pathlib import Path

from fisherscope.cli.output import Switch, announce, check_outputs, check_suffix


def estimate(
    *draws: Path,
    delta: float = 0.5,
    variable: str | None = None,
    family: str | None = None,
    draw_axis: int | None = None,
    chain_axis: int | None = None,
    sd: str | None = None,
    prediction: Path | None = None,
    output: Path | None = None,
    json: Switch = False,
) -> None:
    """Combine posterior draws into the δ-optimal prediction, and say what error remains.

    Args:
        draws: A .npy, .npz, CSV, Stan CSV, JSON or ArviZ netCDF file, or one file a chain.
        delta: 1 gives the mean of the draws, and 0 their normalised geometric mean.
        variable: The variable that holds the predictions, if the file has several.
        family: What it holds. With outcomes on the last axis: probabilities (the default),
            log_probabilities, categorical (logits) or gaussian_logvar. In each entry:
            bernoulli_probabilities (the default for a scalar), bernoulli (logits), gaussian
            (means), poisson_rates or poisson (log rates).
        draw_axis: The axis of the draws, from 0, unless the file names it. In a CSV, 0 is rows.
        chain_axis: The axis of the Markov chains. It adds standard errors.
        sd: For gaussian, the standard deviation: a number, or the name of a variable.
        prediction: A .npy or CSV file of probabilities to score, with one row an input. By
            default the estimate itself is scored, and the excess error is zero.
        output: Write the estimate to this .npy, .npz, .csv or .json file.
        json: Print JSON alone.
    """
    check_suffix(output, ".npy", ".npz", ".csv", ".json")
    check_outputs([*draws, prediction], output=output)

    from fisherscope.cli.draw_files import Combined, read_ensemble

    ensemble, warnings = read_ensemble(draws, variable, family, (chain_axis, draw_axis), sd)
    result = Combined.of(ensemble, delta, prediction, warnings)
    if output is not None:
        result.save(output)
    print(result.to_json() if json else result)
    announce(output, json=json)
