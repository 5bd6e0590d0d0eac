"""ATLLM, the augmented-training language model, as a backbone."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch

from tabtide import storage
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.errors import TabtideError
from tabtide.models.atllm.deepspeed_engine import ZeroEngine
from tabtide.models.atllm.engine import Engine
from tabtide.models.atllm.fine_tuning import FineTuner
from tabtide.models.atllm.pretrained import Base
from tabtide.models.atllm.prompts import Prompter
from tabtide.models.atllm.scoring import Scorer
from tabtide.models.atllm.settings import FineTuning, learnt
from tabtide.models.atllm.templates import Template
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.training_loop import seeded


@dataclass(kw_only=True)
class ATLLM(FineTuning, Backbone):
    """A language model fine-tuned on rows as text, and on copies of them with columns removed."""

    distributed: ClassVar[bool] = True
    probe_rows: ClassVar[int] = 256
    extra = "peft", "language"

    def check(self, source: Source) -> None:
        Base(self.base)  # so that a gated or absent model stops a job before any worker starts

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        base = Base(self.base)
        self.template = Template.fit(source, graded=self.numbers == "grades")
        engine_type = ZeroEngine if distributed.size > 1 else Engine
        with seeded(seed), closing(engine_type(base, self, distributed)) as engine:
            prompter = Prompter(self.template, base.tokenizer(), base.max_tokens)
            # A row that is too long is refused now, and not hours into training.
            for part in (source.train, source.validation):
                for rows in part.rows.batches(4096):
                    prompter.prompts(rows)
            tuner = FineTuner(engine, prompter, source, seed)
            tuner.run()
        self.identity, self.weights, self.losses = base.identity, tuner.best, tuner.losses
        self.to(distributed.device)

    def outputs(self, rows: Rows) -> np.ndarray:
        return self.template.outputs(self.scorer.log_likelihoods(rows))

    @cached_property
    def scorer(self) -> Scorer:
        """The base model with what was learnt, loaded when it is first needed."""
        base = Base(self.identity["name"], self.identity.get("revision"))
        dtype = self.dtype(self.device)
        base.check_fits(dtype.itemsize, self.device)
        if base.identity != self.identity:
            raise TabtideError(
                f"The files in {base.name} are not those that this model was trained on. "
                "Put those back, or train again."
            )
        with seeded(0):
            network = self.adapted(base.network(dtype))
        for name, parameter in learnt(network).items():
            parameter.data.copy_(self.weights[name])
        # Merging saves time, but in bf16 it would round much of what was learnt away.
        if self.lora_rank and dtype == torch.float32:
            network = network.merge_and_unload()
        prompter = Prompter(self.template, base.tokenizer(), base.max_tokens)
        return Scorer(network.to(self.device), prompter)

    def to(self, device: str) -> None:
        if vars(self).get("device") != device:
            vars(self).pop("scorer", None)
        self.device = device

    def __getstate__(self) -> dict[str, Any]:
        """Only what was learnt travels between processes."""
        state = {name: value for name, value in vars(self).items() if name != "scorer"}
        return state | {"device": "cpu"}

    def save(self, folder: Path) -> None:
        state = {
            "base": self.identity,
            "wording": self.template.model_dump(),
            "losses": self.losses,
        }
        storage.write_json(folder / "atllm.json", state)
        safetensors.torch.save_file(self.weights, folder / self._weights_file)
        if self.lora_rank:
            lora = self.lora()
            lora.base_model_name_or_path = self.identity["name"]
            lora.revision = self.identity.get("revision")
            lora.save_pretrained(str(folder))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        state = storage.read_json(folder / "atllm.json")
        self.identity, self.losses = state["base"], state["losses"]
        self.template = Template.model_validate(state["wording"])
        self.weights = safetensors.torch.load((folder / self._weights_file).read_bytes())
        self.to("cpu")

    @property
    def _weights_file(self) -> str:
        return "adapter_model.safetensors" if self.lora_rank else "weights.safetensors"
