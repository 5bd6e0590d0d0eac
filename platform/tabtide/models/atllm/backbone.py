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
from tabtide.models.atllm.deepspeed_engine import DeepSpeedEngine
from tabtide.models.atllm.engine import Engine
from tabtide.models.atllm.fine_tuning import FineTuner
from tabtide.models.atllm.pretrained import PretrainedModel
from tabtide.models.atllm.prompts import PromptTokenizer
from tabtide.models.atllm.scoring import AnswerScorer
from tabtide.models.atllm.settings import FineTuningSettings, trainable_parameters
from tabtide.models.atllm.templates import Template
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.training_loop import seeded


@dataclass(kw_only=True)
class ATLLM(FineTuningSettings, Backbone):
    """A language model fine-tuned on rows as text, and on copies of them with columns removed."""

    distributed: ClassVar[bool] = True
    probe_rows: ClassVar[int] = 256
    extra = "peft", "language"

    def check(self, source: Source) -> None:
        PretrainedModel(
            self.base
        )  # so that a gated or absent model stops a job before any worker starts

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        base = PretrainedModel(self.base)
        self.template = Template.fit(source, graded=self.numbers == "grades")
        engine_type = DeepSpeedEngine if distributed.size > 1 else Engine
        with seeded(seed), closing(engine_type(base, self, distributed)) as engine:
            tokenizer = PromptTokenizer(self.template, base.tokenizer(), base.max_tokens)
            # A row that is too long is refused now, and not hours into training.
            for part in (source.train, source.validation):
                for rows in part.rows.batches(4096):
                    tokenizer.prompts(rows)
            fine_tuner = FineTuner(engine, tokenizer, source, seed)
            fine_tuner.run()
        self.identity = base.identity
        self.weights = fine_tuner.best_weights
        self.losses = fine_tuner.losses
        self.to(distributed.device)

    def outputs(self, rows: Rows) -> np.ndarray:
        return self.template.outputs(self.scorer.log_likelihoods(rows))

    @cached_property
    def scorer(self) -> AnswerScorer:
        """The base model with the fine-tuned weights, loaded when it is first needed."""
        base = PretrainedModel(self.identity["name"], self.identity.get("revision"))
        dtype = self.dtype(self.device)
        base.check_fits(dtype.itemsize, self.device)
        if base.identity != self.identity:
            raise TabtideError(
                f"The files in {base.name} are not those that this model was trained on. "
                "Put those back, or train again."
            )
        with seeded(0):
            network = self.with_lora(base.network(dtype))
        for name, parameter in trainable_parameters(network).items():
            parameter.data.copy_(self.weights[name])
        # Merging saves time, but in bf16 it would round much of what was learnt away.
        if self.lora_rank and dtype == torch.float32:
            network = network.merge_and_unload()
        tokenizer = PromptTokenizer(self.template, base.tokenizer(), base.max_tokens)
        return AnswerScorer(network.to(self.device), tokenizer)

    def to(self, device: str) -> None:
        if vars(self).get("device") != device:
            vars(self).pop("scorer", None)
        self.device = device

    def __getstate__(self) -> dict[str, Any]:
        """The base model is not copied or pickled, but loaded again."""
        state = {name: value for name, value in vars(self).items() if name != "scorer"}
        return state | {"device": "cpu"}

    def save(self, folder: Path) -> None:
        state = {
            "base": self.identity,
            "wording": self.template.model_dump(),  # the key that stored models have for it
            "losses": self.losses,
        }
        storage.write_json(folder / "atllm.json", state)
        safetensors.torch.save_file(self.weights, folder / self._weights_file)
        if self.lora_rank:
            lora = self.lora_config()
            lora.base_model_name_or_path = self.identity["name"]
            lora.revision = self.identity.get("revision")
            lora.save_pretrained(str(folder))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        state = storage.read_json(folder / "atllm.json")
        self.identity = state["base"]
        self.losses = state["losses"]
        self.template = Template.model_validate(state["wording"])
        self.weights = safetensors.torch.load((folder / self._weights_file).read_bytes())
        self.to("cpu")

    @property
    def _weights_file(self) -> str:
        return "adapter_model.safetensors" if self.lora_rank else "weights.safetensors"
