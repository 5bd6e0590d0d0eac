"""The first TabPFN (Hollmann et al., 2023), run from its makers' checkpoint.

Their package for it no longer imports under today's torch, and has the same name as that of v2.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.source import Source
from tabtide.errors import UnsupportedError
from tabtide.models.backbones.tabpfn_v2 import InContext, Predictor
from tabtide.models.training_loop import seeded

TEMPERATURE = 0.8
OUTLIER_DEVIATIONS = 4


@dataclass(kw_only=True)
class TabPFN(InContext):
    """A transformer with a token for each row, for classes only. It needs `weights`."""

    max_features: ClassVar[int] = 100

    def check(self, source: Source) -> None:
        if not source.target.classes:
            raise UnsupportedError("TabPFN needs classes, and the task is a regression.")
        super().check(source)

    def predictor(self, used: np.ndarray) -> Predictor:
        network = PriorFitted.read(self.checkpoint(self.target)).to(self.device)
        kept, classes = self.cells[:, used], self.target.outputs
        scalers = [Scaler(kept, power) for power in (False, True)]
        rng = np.random.default_rng(self.seed)
        turns = rng.permutation(list(itertools.product(range(classes), range(kept.shape[1]))))
        members = list(itertools.product(turns.tolist(), scalers))[: self.members]

        @torch.inference_mode()
        def predict(cells: np.ndarray) -> np.ndarray:
            logits = []
            for (class_turn, feature_turn), scaler in members:
                x = np.roll(scaler(np.vstack([kept, cells])), -feature_turn, axis=1)
                x, y = (
                    torch.tensor(each, dtype=torch.float32, device=self.device)
                    for each in (x, (self.labels + class_turn) % classes)
                )
                logits.append(network(x, y)[:, :classes].roll(-class_turn, dims=1))
            return (torch.stack(logits).mean(dim=0) / TEMPERATURE).cpu().numpy()

        return predict


class Scaler:
    """Standardises by the kept rows, perhaps evens out skew, and draws outliers in."""

    def __init__(self, kept: np.ndarray, power: bool) -> None:
        from sklearn.preprocessing import PowerTransformer

        self.varied = np.fmax.reduce(kept) > np.fmin.reduce(kept)
        self.varied[0] |= not self.varied.any()
        self.mean, self.scale = _moments(kept[:, self.varied])
        x = self._standard(kept)
        self.power = PowerTransformer().fit(x) if power else None
        x = self.power.transform(x) if self.power else x
        mean, scale = _moments(x)
        usual = np.abs(x - mean) <= OUTLIER_DEVIATIONS * scale
        mean, scale = _moments(np.where(usual, x, np.nan))
        self.low, self.high = mean - OUTLIER_DEVIATIONS * scale, mean + OUTLIER_DEVIATIONS * scale

    def _standard(self, cells: np.ndarray) -> np.ndarray:
        return ((cells[:, self.varied] - self.mean) / (self.scale + 1e-6)).clip(-100, 100)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        x = self._standard(cells)
        x = self.power.transform(x) if self.power else x
        x = np.maximum(x, self.low - np.log1p(np.abs(x)))
        return np.nan_to_num(np.minimum(x, self.high + np.log1p(np.abs(x))))


class PriorFitted(nn.Module):
    """The network, in which every row attends to the labelled ones. Names follow the checkpoint."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        size, hidden = config["emsize"], config["emsize"] * config["nhid_factor"]
        self.encoder, self.y_encoder = nn.Linear(config["num_features"], size), nn.Linear(1, size)
        layer = nn.TransformerEncoderLayer(size, config["nhead"], hidden)
        self.transformer_encoder = nn.TransformerEncoder(layer, config["nlayers"], None, False)
        self.decoder = nn.Sequential(
            nn.Linear(size, hidden), nn.GELU(), nn.Linear(hidden, config["max_num_classes"])
        )

    @classmethod
    def read(cls, path: Path) -> "PriorFitted":
        """The network of a checkpoint, from which only tensors and plain values are taken."""
        state, _, config = torch.load(path, map_location="cpu", weights_only=True)
        with seeded(0):
            network = cls(config)
        state = {name.removeprefix("module."): weights for name, weights in state.items()}
        network.load_state_dict({name: state[name] for name in network.state_dict()})
        return network.eval()

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """The logits of the rows that follow the labelled ones."""
        known, room = len(labels), self.encoder.in_features
        h = self.encoder(F.pad(x * room / x.shape[1], (0, room - x.shape[1])))
        h[:known] += self.y_encoder(labels[:, None])
        layer: Any
        for layer in self.transformer_encoder.layers:
            h = layer.norm1(h + layer.self_attn(h, h[:known], h[:known], need_weights=False)[0])
            h = layer.norm2(h + layer.linear2(F.gelu(layer.linear1(h))))
        return self.decoder(h[known:])


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.nanmean(x, axis=0), np.nanstd(x, axis=0, ddof=1)
