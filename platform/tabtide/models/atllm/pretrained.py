"""The pretrained model: found, checked and loaded, with remote code off and no unpickling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch

from tabtide import storage
from tabtide.errors import TabtideError, require

_FILES = ["config.json", "model*.safetensors*", "*token*", "vocab.*", "merges.txt"]
_ATTENTION = {"full_attention", "sliding_attention"}


class PretrainedModel:
    """A causal language model on the Hugging Face hub or in a folder."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.transformers = require("transformers", "language")
        self.local = Path(name).expanduser().is_dir()
        self.name = str(Path(name).expanduser().resolve()) if self.local else name
        with self._load_errors_explained():
            self.config = self.transformers.AutoConfig.from_pretrained(
                self.name, revision=revision, trust_remote_code=False
            )
            # On this device weights take no memory, so a model can be refused before its download.
            with torch.device("meta"):
                self.empty_network = self.transformers.AutoModelForCausalLM.from_config(
                    self.config, trust_remote_code=False
                )
        self._revision = revision
        self._check_architecture()

    @cached_property
    def folder(self) -> Path:
        """Where the model's files are, once they are downloaded."""
        if self.local:
            return Path(self.name)
        hub = require("huggingface_hub", "language")
        with self._load_errors_explained():
            return Path(
                hub.snapshot_download(
                    self.name, revision=self._revision, allow_patterns=_FILES, ignore_patterns="*/*"
                )
            )

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What finds this very model again: its commit on the hub, or the hash of its files."""
        if not self.local:
            return {"name": self.name, "revision": self.folder.name}
        files: set[Path] = set()
        for pattern in _FILES:
            files.update(self.folder.glob(pattern))
        hashes = [storage.file_digest(file) for file in sorted(files) if file.is_file()]
        return {"name": self.name, "files": storage.digest(*hashes)}

    @property
    def max_tokens(self) -> int:
        """The longest sequence in which every token can see all those before it."""
        positions = getattr(self.config, "max_position_embeddings", None) or 2**31
        window = getattr(self.config, "sliding_window", None) or positions
        return min(positions, window)

    def tokenizer(self) -> Any:
        """Load the tokenizer."""
        with self._load_errors_explained():
            return self.transformers.AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=False
            )

    def network(self, dtype: torch.dtype) -> Any:
        """Load the weights."""
        with self._load_errors_explained():
            return self.transformers.AutoModelForCausalLM.from_pretrained(
                self.folder,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # on CUDA, it would download kernels from the hub and run them
            )

    def check_fits(self, bytes_per_weight: float, device: str) -> None:
        """Refuse a model whose weights, with what training keeps for each, exceed the memory."""
        needed = self.empty_network.num_parameters() * bytes_per_weight
        memory = _memory_bytes(device)
        if needed > memory:
            raise TabtideError(
                f"{self.name} needs at least {math.ceil(needed / 2**30)} GiB on {device}, which "
                f"has {memory / 2**30:.0f}. Choose a smaller base, or use LoRA and "
                "precision=bf16. To train every weight, add workers and offload=true."
            )

    def _check_architecture(self) -> None:
        # Recurrent layers and fixed position biases would let the rows of a prefix tree interact.
        layers = set(getattr(self.config, "layer_types", None) or ())
        if layers - _ATTENTION or not self.empty_network.is_backend_compatible():
            raise TabtideError(
                f"{self.name} is a {self.config.model_type} model, which cannot read rows as a "
                "prefix tree. Choose a plain transformer, such as Llama, Qwen3 or SmolLM2."
            )

    @contextmanager
    def _load_errors_explained(self) -> Iterator[None]:
        try:
            yield
        except TabtideError:
            raise
        except (OSError, ValueError) as error:
            raise TabtideError(
                f"Cannot load the language model {self.name!r}. Give `base` as a hub name or a "
                "folder, with safetensors weights and no code of its own. For a gated model, "
                "accept its licence on the hub and set HF_TOKEN on every worker. "
                f"The cause: {error}"
            ) from error


def _memory_bytes(device: str) -> int:
    if torch.device(device).type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total
