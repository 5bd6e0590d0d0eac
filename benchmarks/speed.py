"""Speed of `auto` and `ot3a` on the MLP.

`headline` gives rows a second in batches of 512, and their share of the MLP's bare forward pass on
a ready tensor. The checks are on, except where a row says otherwise. `digits` was never used for
tuning. `growth` gives the factor by which `step`'s time and NumPy's peak memory grow with ten times
the rows, columns or classes, from 8,192 rows, 30 columns and 3 classes. Times are CPU time on one
thread. `grid` takes every method, backbone and imputer through Python, the command line and Ray; it
takes hours unless `--table`, `--batch`, `--interface` or `--only` narrow it.
"""

import tracemalloc
from collections.abc import Iterator

import pandas as pd
import torch
import typer

import speed_grid
import streams
import tabtide
from plain_ot3a import PlainOT3A
from speed_grid import forward, made_up, resampled, tables
from tabtide.data.rows import Rows
from tabtide.experiments.executor import limited_threads
from timing import race

app = typer.Typer(add_completion=False)
app.command()(speed_grid.grid)


@app.command()
def headline(rounds: int = 9) -> None:
    """`ot3a` and `auto` against the bare forward pass."""
    results = []
    for name in ("readmission", "lead", "digits"):
        source, target, label = tables(name)
        model = tabtide.train(source, label, "mlp")
        frame = resampled(target.drop(columns=label), 16 * 512)
        seconds = _race_methods(model, frame, rounds)
        results.append(len(frame) / seconds.rename(f"{name}, rows a second"))
        results.append(seconds["forward pass"] / seconds.rename(f"{name}, share"))
    streams.record("mlp_speed", pd.concat(results, axis=1).rename_axis("what"))


def _race_methods(model: tabtide.Model, frame: pd.DataFrame, rounds: int) -> pd.Series:
    def frames() -> list[pd.DataFrame]:
        return [frame[start : start + 512] for start in range(0, len(frame), 512)]

    def encoded() -> Iterator[Rows]:
        for rows in map(model.encode, frames()):
            _ = rows.dense
            yield rows

    def tensors() -> Iterator[torch.Tensor]:
        return (torch.from_numpy(rows.dense) for rows in encoded())

    settings = tabtide.adapt(model, "ot3a").method
    plain = PlainOT3A(model.backbone.network, model.target.prior, settings)
    contenders = {
        "forward pass": (forward(model), tensors),
        "OT3A in plain torch": (plain.step, tensors),
    }
    for method in ("ot3a", "auto"):
        unchecked = tabtide.adapt(model, method, check=False)
        contenders[f"{method}, encoded rows, no checks"] = (unchecked.advance, encoded)
        contenders[f"{method}, DataFrame"] = (tabtide.adapt(model, method).step, frames)
    return pd.Series(race(contenders, rounds))


@app.command()
def growth() -> None:
    """Time and peak memory of `step` at ten times the rows, the columns and the classes."""
    sizes = {"rows": 8192, "columns": 30, "classes": 3}
    base = _costs(**sizes)
    factors = {key: _costs(**sizes | {key: 10 * size}) / base for key, size in sizes.items()}
    streams.record("step_growth", pd.DataFrame(factors).T.rename_axis("ten times the"))


def _costs(rows: int, columns: int, classes: int) -> pd.Series:
    table = made_up(4000, columns, classes)
    model = tabtide.train(table, "y", "mlp", task="classification", epochs=3)
    frame = resampled(table.drop(columns="y"), rows)
    costs = {}
    for method in ("auto", "ot3a"):
        step = tabtide.adapt(model, method).step
        seconds = race({method: (lambda batch, step=step: step(batch, 512), lambda: [frame])}, 2)
        tracemalloc.start()
        step(frame, 512)
        costs[f"{method}, time"] = seconds[method]
        costs[f"{method}, memory"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return pd.Series(costs)


@app.callback(invoke_without_command=True)
def everything(context: typer.Context) -> None:
    """Time tabtide on one thread. With no command, run `headline` and `growth`."""
    context.with_resource(limited_threads(1))
    if context.invoked_subcommand is None:
        headline()
        growth()


if __name__ == "__main__":
    app()
