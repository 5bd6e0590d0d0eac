"""A control: EM on the class mix (Saerens et al., 2002), calibrated (Alexandari et al., 2020)."""

from dataclasses import dataclass

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.label_shift import MixEstimator, validation_probabilities
from tabtide.methods.method import Context
from tabtide.models.calibration import TINY, Calibration, calibrate, estimate_class_mix
from tabtide.models.model import Model


@dataclass(kw_only=True)
class CalibratedEM(MixEstimator):
    """Find the likeliest class mix by EM, after bias-corrected temperature scaling (BCTS)."""

    calibrated = True

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, np.ndarray]:
        """The class mix that the calibrated probabilities imply on the source."""
        calibrate(model, source)
        _, p = validation_probabilities(model, source)
        calibrated = Calibration.of(model).probabilities(np.log(p + TINY))
        return {"mix": calibrated.mean(axis=0) + TINY}

    def start(self, context: Context) -> None:
        super().start(context)
        own = self.summary.get("calibration")  # in format 1, `em` fitted one for itself
        self.calibration = Calibration(**own) if own else Calibration.of(self.model)
        # EM is consistent only from the mix that the calibrated probabilities assume.
        self.source_mix = self.summary["mix"]

    def _scores(self, rows: Rows) -> np.ndarray:
        return self.calibration.probabilities(self.model.backbone.outputs(rows))

    def _estimate(self, p: np.ndarray) -> np.ndarray:
        return estimate_class_mix(p, self.source_mix)
