"""`fisherscope estimate`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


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
    json: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Combine posterior draws into the δ-optimal prediction, and say what error remains.

    Args:
        draws: A .npy, .npz, CSV, CmdStan CSV or ArviZ netCDF file, or one file a chain.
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
    from fisherscope.io.draws.write import check_output

    if output is not None:
        check_output(output, [*draws, prediction] if prediction else draws)

    from fisherscope.cli.draw_files import combine_files

    result = combine_files(
        draws,
        delta=delta,
        variable=variable,
        family=family,
        draw_axis=draw_axis,
        chain_axis=chain_axis,
        sd=sd,
        prediction=prediction,
    )
    if output is not None:
        result.save(output)
    print(result.to_json() if json else result)
    if output is not None:
        print(f"Wrote {output}", file=sys.stderr if json else sys.stdout)
