"""`fisherscope dimension`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from fisherscope.cli.output import Repeated, Switch, announce, check_outputs, write_files
from fisherscope.core.errors import InputError

_MEASURE, _FILES, _OUTPUT = (
    Parameter(group=Group.create_ordered(name)) for name in ("Measurement", "Files", "Output")
)


def dimension(
    model: str,
    /,
    inputs: Path,
    *,
    n: Annotated[Repeated, _MEASURE, Parameter(name=("--n", "-n"))] = None,
    family: Annotated[str | None, _MEASURE] = None,
    params: Annotated[Repeated, _MEASURE] = None,
    layers: Annotated[Switch, _MEASURE] = False,
    scale: Annotated[str, _MEASURE] = "berezniuk",
    gamma: Annotated[float, _MEASURE] = 1.0,
    max_rank: Annotated[int | None, _MEASURE] = None,
    tolerance: Annotated[float | None, _MEASURE] = None,
    seconds: Annotated[float | None, _MEASURE] = None,
    device: Annotated[str | None, _MEASURE] = None,
    seed: Annotated[int, _MEASURE] = 0,
    weights: Annotated[Path | None, _FILES] = None,
    base: Annotated[str | None, _FILES] = None,
    tokenizer: Annotated[str | None, _FILES] = None,
    variable: Annotated[Repeated, _FILES] = None,
    max_length: Annotated[int | None, _FILES] = None,
    encoding: Annotated[str | None, _FILES] = None,
    output: Annotated[Path | None, _OUTPUT] = None,
    plot: Annotated[Path | None, _OUTPUT] = None,
    json: Annotated[Switch, _OUTPUT] = False,
) -> None:
    """Say how many of a trained network's parameters n observations can resolve.

    No file is unpickled, and no remote code is run.

    Args:
        model: A Hugging Face name or folder, of a model or a PEFT adapter; or file.py:factory,
            where factory() returns a torch module.
        inputs: Texts, one a line or in a JSON or table file; or a .npy, .npz or .safetensors file
            with one row an input. Labels play no part.
        n: Numbers of observations, such as 1e3,1e6. By default the number of inputs, or of
            predicted tokens for a language model.
        family: What a factory's outputs mean: categorical or bernoulli (logits), probabilities,
            gaussian (means), gaussian_logvar or poisson (log rates).
        params: Measure only the parameters that match this name or pattern. Can be repeated.
        layers: Add a table of each layer's dimension and share.
        scale: berezniuk for κ = n/2π, or abbas for κ = γn/(2π ln n).
        gamma: γ of the abbas scale.
        max_rank: The largest matrix side to decompose. Beyond it the value is found to within the
            tolerance. A smaller one with no tolerance gives guaranteed bounds.
        tolerance: The relative half-width to aim for beyond max-rank, 0.05 by default.
        seconds: The most time to spend on reaching the tolerance.
        device: Where to compute, such as cpu or cuda.
        seed: Of every random choice.
        weights: A safetensors file for the factory's model.
        base: The name or folder of an adapter's base model, if not the one that it names.
        tokenizer: The name or folder of a tokenizer, if not the model's own.
        variable: The array, column or JSON field that holds the inputs. Can be repeated.
        max_length: Cut texts to this many tokens. By default, to what the model allows.
        encoding: Of a text file, such as windows-1252.
        output: Write the spectrum to this file. fisherscope.load then gives any other n.
        plot: Draw the result, or with --layers the layers, to this PNG, SVG or PDF file.
        json: Print JSON alone.
    """
    sizes = _sizes(n)
    check_outputs([inputs, weights, Path(model.rpartition(":")[0])], output=output, plot=plot)

    from fisherscope.cli.network_files import measure_files
    from fisherscope.io.networks.network import NetworkFiles

    files = NetworkFiles(
        model, inputs, weights, base, tokenizer, variable or (), max_length, encoding
    )
    # The user's own code may print, and standard output is for the result.
    with redirect_stdout(sys.stderr):
        result = measure_files(
            files,
            n=sizes,
            family=family,
            params=params,
            scale=scale,
            gamma=gamma,
            max_rank=max_rank,
            tolerance=tolerance,
            seconds=seconds,
            layers=layers,
            device=device,
            seed=seed,
        )
    try:
        if output is not None:
            result.whole.spectrum.save(output)
        if plot is not None:
            write_files({plot: result.picture(plot.suffix[1:].lower())})
    finally:
        # A full disk should not lose the long work.
        print(result.to_json() if json else result)
    announce(output, plot, json=json)


def _sizes(given: list[str] | None) -> float | list[float] | None:
    if not given:
        return None
    parts = ",".join(given).split(",")
    try:
        # The 000 of 10,000 is a group of digits, not a number.
        if any(len(part) == 3 and part.isdigit() and part[0] == "0" for part in parts):
            raise ValueError
        sizes = [float(part) for part in parts]
    except ValueError:
        raise InputError(
            f"--n {','.join(given)} is not usable. Pass numbers with commas between them and none "
            "inside, such as 1000,1e6."
        ) from None
    return sizes if len(sizes) > 1 else sizes[0]
