"""Times tabtide on one thread. See docs/speed.md.

python benchmarks/speed.py              # all three parts
python benchmarks/speed.py headline
python benchmarks/speed.py grid --table digits --interface python --batch 512 --only auto
"""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator

import pandas as pd
import torch
import typer

import speed_grid
import tabtide
from plain_ot3a import PlainOT3A
from speed_grid import forward, made_up, resampled, tables
from tabtide.cli.console import show
from tabtide.data.rows import Rows
from tabtide.experiments.executor import limited_threads
from timing import race

app = typer.Typer(add_completion=False)
app.command()(speed_grid.grid)


@app.command()
def headline(rounds: int = 9) -> None:
    """`ot3a` and `auto` against the bare forward pass, and the start of the command line."""
    for name in ("readmission", "lead", "digits"):
        source, target, label = tables(name)
        model = tabtide.train(source, label, "mlp")
        _streams(name, model, resampled(target.drop(columns=label), 16 * 512), rounds)
    commands = {
        "import typer, rich": ["-c", "import typer, typer.rich_utils, rich"],
        "tabtide --help": ["-m", "tabtide", "--help"],
    }
    contenders = {name: (_python, lambda c=command: [c]) for name, command in commands.items()}
    _times("Start-up", race(contenders, rounds, time.perf_counter))


def _streams(name: str, model: tabtide.Model, frame: pd.DataFrame, rounds: int) -> None:
    def frames(size: int = 512) -> list[pd.DataFrame]:
        return [frame[start : start + size] for start in range(0, 16 * 512, 512)]

    def encoded() -> Iterator[Rows]:
        for rows in map(model.encode, frames()):
            _ = rows.dense
            yield rows

    def tensors() -> Iterator[torch.Tensor]:
        return (torch.from_numpy(rows.dense) for rows in encoded())

    plain = PlainOT3A(
        model.backbone.network, model.target.prior, tabtide.adapt(model, "ot3a").method
    )
    contenders = {"forward pass": (forward(model), tensors), "plain ot3a": (plain.step, tensors)}
    for method in ("ot3a", "auto"):
        contenders[f"{method}, encoded rows"] = (tabtide.adapt(model, method).advance, encoded)
        contenders[f"{method}, DataFrame"] = (tabtide.adapt(model, method).step, frames)
    seconds = race(contenders, rounds)
    show(
        f"{name}, {model.schema.layout.width} wide, 512 rows a batch",
        ["", "rows a second", "of the forward pass"],
        [
            (who, f"{len(frame) / spent:,.0f}", f"{seconds['forward pass'] / spent:.2f}x")
            for who, spent in seconds.items()
        ],
    )
    bare = forward(model)
    single = {
        "encoding and forward pass": lambda row: bare(torch.from_numpy(model.encode(row).dense)),
        "auto": tabtide.adapt(model).step,
    }
    seconds = race({who: (work, lambda: frames(1)) for who, work in single.items()}, 3 * rounds)
    _times(f"{name}, one row", {who: spent / 16 for who, spent in seconds.items()})


@app.command()
def growth() -> None:
    """Time and peak memory of `step` at ten times the rows, the columns and the classes."""
    base = {"rows": 8192, "columns": 30, "classes": 3}
    costs = {"base": _costs(**base)} | {key: _costs(**base | {key: 10 * base[key]}) for key in base}
    rows = [
        (key, method, *(f"{a / b:.1f}x" for a, b in zip(cost, costs["base"][method], strict=True)))
        for key in base
        for method, cost in costs[key].items()
    ]
    show(f"Ten times {base}", ["ten times the", "method", "time", "NumPy's peak memory"], rows)


def _costs(rows: int, columns: int, classes: int) -> dict[str, tuple[float, float]]:
    table = made_up(4000, columns, classes)
    model = tabtide.train(table, "y", "mlp", task="classification", epochs=3)
    frame = resampled(table.drop(columns="y"), rows)
    costs = {}
    for method in ("source", "ot3a", "auto"):
        step = tabtide.adapt(model, method).step
        seconds = race({method: (lambda batch, step=step: step(batch, 512), lambda: [frame])}, 2)
        tracemalloc.start()
        step(frame, 512)
        costs[method] = seconds[method], tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return costs


def _python(arguments: list[str]) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def _times(title: str, seconds: dict[str, float]) -> None:
    first = next(iter(seconds.values()))
    rows = [(who, f"{1000 * spent:.2f}", f"{spent / first:.1f}x") for who, spent in seconds.items()]
    show(title, ["", "ms", "of the first"], rows)


@app.callback(invoke_without_command=True)
def everything(context: typer.Context) -> None:
    """Time tabtide on one thread. With no command, run all three."""
    context.with_resource(limited_threads(1))
    if context.invoked_subcommand is None:
        headline()
        growth()
        speed_grid.grid()


if __name__ == "__main__":
    app()
