"""Each backbone's score and cost, with its default settings.

Scores are accuracy in percent on heart, and RMSE in percent of the target's range on concrete, for
one seed: on complete rows, and as the mean over five subsets that lack 40% of the columns. Heart
has 184 test rows, so a point there is within chance. Concrete has no categories, so
TabTransformer's attention is idle there. Times are CPU time on one thread, on concrete's 659
training rows, and prediction starts from 512 encoded rows.
"""

import time

import numpy as np
import pandas as pd
import typer

import streams
from absent_columns import Table
from tabtide.data.decrement import Removal
from tabtide.experiments.executor import limited_threads
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from timing import race

SELF_CONTAINED = [name for name in BACKBONES if name not in ("tabpfn", "tabpfn_v2", "atllm")]


def scores(name: str, table: Table, model: Model) -> dict[str, float]:
    """The score on complete rows, and with 40% of the columns absent."""
    subsets = [Removal(draw=draw).choose(model.schema.names, 0.4, 0) for draw in range(5)]
    absent = np.mean([table.score(model, gone) for gone in subsets])
    return {name: table.score(model, []), f"{name}, 40% absent": absent}


def measure(backbone: str, heart: Table, concrete: Table) -> dict[str, float]:
    """One row of the table."""
    result = scores("heart", heart, heart.fit(backbone, 0, []))
    start = time.process_time()
    model = concrete.fit(backbone, 0, [])
    training = time.process_time() - start
    rows = model.encode(concrete.test.sample(512, replace=True, random_state=0))
    seconds = race({"batch": (model.scores, lambda: [rows[:]])}, rounds=3)["batch"]
    costs = {"training, s": training, "rows a second": round(512 / seconds, -3)}
    return result | scores("concrete", concrete, model) | costs


def main(backbone: list[str] = SELF_CONTAINED) -> None:
    """Measure every backbone that needs no pretrained weights."""
    heart, concrete = Table("heart"), Table("concrete")
    with limited_threads(1):
        Table("iris").fit("ensemble", 0, [])  # so that no backbone pays for the imports
        results = {name: measure(name, heart, concrete) for name in backbone}
    streams.record("backbones", pd.DataFrame(results).T.rename_axis("backbone"))


if __name__ == "__main__":
    typer.run(main)
