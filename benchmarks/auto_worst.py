"""Where `auto` does worst against the unadapted model, on each objective. See docs/auto.md.

python benchmarks/auto_worst.py DIR [DIR ...]   # output folders of `tabtide run auto-objectives`
"""

from pathlib import Path

import pandas as pd
import typer

from tabtide.cli.console import show


def worst(folders: list[Path]) -> None:
    """Print the task and stream with the lowest mean gain over seeds, in points."""
    for folder in folders:
        results = pd.read_csv(folder / "results.csv").set_index(["task", "stream", "seed"])
        source, rows = results[results["method"] == "source"], []
        for objective, runs in results[results["method"] == "auto"].groupby("objective"):
            gains = (100 * (runs[objective] - source[objective])).groupby(["task", "stream"])
            place = gains.mean().idxmin()
            rows.append(
                (objective, *place, f"{gains.mean()[place]:+.2f} ± {gains.sem()[place]:.2f}")
            )
        show(str(folder), ["objective", "task", "stream", "gain ± standard error"], rows)


if __name__ == "__main__":
    typer.run(worst)
