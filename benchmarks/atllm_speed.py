"""ATLLM's training against a plain padded loop, and its prediction against batched `generate`.

    python benchmarks/atllm_speed.py [TABLE ...] [--only train|predict] [--steps N] [SETTING=VALUE]

Both sides get the same weights, rows, tokens and precision, on one thread. They take turns, and
ratios are of CPU time. The run fails unless losses and scores agree.
"""

import argparse
import copy
import time

import numpy as np
import pandas as pd
import torch

from plain_llm import PlainLoop, generate
from tabtide.data.decrement import Removal
from tabtide.data.rows import Rows
from tabtide.data.tasks import load_task
from tabtide.experiments.plan import task_source
from tabtide.models import BACKBONES
from tabtide.models.atllm.engine import Engine
from tabtide.models.atllm.fine_tuning import FineTuner
from tabtide.models.atllm.pretrained import PretrainedModel
from tabtide.models.atllm.prompts import PromptTokenizer
from tabtide.models.atllm.scoring import AnswerScorer
from tabtide.models.atllm.templates import Template
from tabtide.models.distributed import DistributedContext

SETTINGS = {
    "base": "HuggingFaceTB/SmolLM2-135M",
    "batch_size": 4,
    "precision": "fp32",
    "numbers": "digits",
}
LR = 1e-4
DEGREES = (0, 0.4, 0.8)
ROUNDING = 2e-3


def timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def compared(case, rows, ours_s, plain_s, difference):
    assert difference < ROUNDING, f"{case}: the two sides differ by {difference}"
    rates = {"rows/s": rows / ours_s, "plain rows/s": rows / plain_s, "ratio": plain_s / ours_s}
    return {"case": case, "rows": rows, **rates, "difference": f"{difference:.0e}"}


def training(engine, prompter, source, steps):
    """Both take the same steps from the same start. The first only warms up."""
    tuner, plain = (
        FineTuner(engine, prompter, source, 0),
        PlainLoop(copy.deepcopy(engine.network), LR),
    )
    engine.network.train()
    turns = []
    for batch in map(tuner.batch, range(1 + steps)):
        turns.append(
            timed(tuner.step, batch, LR)
            + timed(plain.step, prompter.labelled_continuations(batch)[0])
        )
    ours_s, ours, plain_s, theirs = np.array(turns).T
    seconds = ours_s[1:].sum(), plain_s[1:].sum()
    yield compared("train", steps * len(batch.rows), *seconds, np.abs(ours - theirs).max())


def prediction(engine, prompter, rows):
    """Both use the merged network, on the test rows with a share of the columns removed."""
    network = engine.network.merge_and_unload()
    scorer = AnswerScorer(network, prompter)
    generate(network, prompter.prompts(rows[:1]), prompter.answers)
    for degree in DEGREES:
        left = rows.without(Removal().choose(rows.schema.names, degree, seed=0))
        ours_s, ours = timed(scorer.log_likelihoods, left)
        plain_s, (said, theirs) = timed(generate, network, prompter.prompts(left), prompter.answers)
        difference = np.abs(ours[np.arange(len(left)), said] - theirs).max()
        yield compared(f"predict, degree {degree}", len(left), ours_s, plain_s, difference)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="tables with classes, and settings of atllm")
    parser.add_argument("--only", choices=["train", "predict"])
    parser.add_argument("--steps", type=int, default=2)
    given = parser.parse_intermixed_args()
    pairs = (word.split("=") for word in given.words if "=" in word)
    settings = BACKBONES.create("atllm", **SETTINGS | dict(pairs))
    torch.set_num_threads(1)
    base, results = PretrainedModel(settings.base), []
    for table in [word for word in given.words if "=" not in word] or ["iris", "heart"]:
        source = task_source(task := load_task(table))
        template = Template.fit(source, graded=settings.numbers == "grades")
        prompter = PromptTokenizer(template, base.tokenizer(), base.max_tokens)
        engine, cases = Engine(base, settings, DistributedContext()), []
        if given.only != "predict":
            cases += training(engine, prompter, source, given.steps)
        if given.only != "train":
            cases += prediction(
                engine, prompter, Rows.encode(source.schema, task.splits["ood_test"])
            )
        results += [{"table": table, **case} for case in cases]
    print(pd.DataFrame(results).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
