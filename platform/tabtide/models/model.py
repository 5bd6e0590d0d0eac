"""A trained model, with all that adaptation needs and no source row."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tabtide import storage
from tabtide.checks.absent_columns import AbsenceCheck
from tabtide.checks.fault_check import FaultCheck
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.impute import IMPUTERS
from tabtide.impute.imputer import Imputer
from tabtide.models import BACKBONES
from tabtide.models.backbone import Backbone
from tabtide.models.output import Output, softmax
from tabtide.registry import Choice
from tabtide.storage import migrations, serialisation

VALIDATION_SCORES = "validation/scores"
"""The key of a model's validation metrics among its summaries."""


@dataclass(eq=False, repr=False)
class Model:
    """A backbone with its schema, its target, and the summaries that were prepared for it."""

    schema: Schema
    target: Target
    backbone: Backbone
    summaries: dict[str, Any] = field(default_factory=dict)
    """What `prepare` steps kept of the source, under `method/<name>` or `imputer/<name>`."""

    def __repr__(self) -> str:
        name, columns = BACKBONES.name(self.backbone), len(self.schema.columns)
        task = f"{len(self.classes)} classes" if self.classes else "regression"
        return f"Model({name}, {columns} columns -> {self.target.name!r}, {task})"

    @property
    def classes(self) -> list[Any]:
        """The class names, in the order of the probabilities. Empty for regression."""
        return self.target.classes

    @property
    def prior(self) -> np.ndarray:
        """The share of each class in the source."""
        return np.array(self.target.prior)

    @property
    def validation_scores(self) -> dict[str, float]:
        """The metrics on the validation rows. Empty for a model that was saved without them."""
        return dict(self.summaries.get(VALIDATION_SCORES, {}))

    def predict(
        self,
        frame: Any,
        *,
        imputer: Choice = "native",
        rename: Mapping[str, str] | None = None,
        absent: Collection[str] = (),
    ) -> pd.DataFrame:
        """Predict without adapting: `prediction` and `p_<class>`, on the input's index.

        `rename` maps headers to the model's columns, and `absent` names columns that are gone.
        The result's `attrs` say which columns were absent, what that is expected to cost, and
        which columns look broken. Nothing is repaired.
        """
        absence_check = self.absence_check(rename, absent)
        frame = absence_check.table(self.schema.table(frame))
        rows = Rows.encode(self.schema, frame)
        attrs = absence_check.review(frame, rows)
        faults = FaultCheck(self.schema, self.target, self.summaries, repair=False)
        attrs["alerts"] = faults.scan(rows)
        rows = rows if self.backbone.reads_frame else rows.bare()
        output = self.output(self.imputer(imputer).fill(rows))
        output.check_finite("the model")
        result = output.frame(self.target, frame.index)
        result.attrs = attrs
        return result

    def absence_check(
        self, rename: Mapping[str, str] | None, absent: Collection[str]
    ) -> AbsenceCheck:
        """The check that users' tables pass through, given what they say of the columns."""
        return AbsenceCheck(self.schema, self.target, self.summaries, rename, absent)

    def encode(self, frame: pd.DataFrame) -> Rows:
        """Parse a table into the rows that the backbone reads."""
        rows = Rows.encode(self.schema, frame)
        return rows if self.backbone.reads_frame else rows.bare()

    def scores(self, rows: Rows) -> np.ndarray:
        """Class probabilities, or the standardised target in a single column."""
        if not len(rows):
            return np.empty((0, self.target.outputs))
        outputs = self.backbone.outputs(rows)
        return softmax(outputs) if self.classes else outputs

    def output(self, rows: Rows) -> Output:
        """The scores, with the decisions of a classifier that has a threshold of its own."""
        scores = self.scores(rows)
        threshold = self.backbone.threshold
        if threshold is None:
            return Output(scores)
        return Output(scores, (scores[:, 1] >= threshold).astype(np.intp))

    def imputer(self, choice: Choice, seed: int = 0) -> Imputer:
        """An imputer that is ready to fill this model's absent columns."""
        imputer = IMPUTERS.create(choice)
        imputer.start(self.schema, self.summaries.get(f"imputer/{IMPUTERS.name(imputer)}"), seed)
        return imputer

    def save(self, path: str | PathLike[str]) -> None:
        """Save into a folder, for `tabtide.load`."""
        storage.save(Path(path), "model", self.write)

    def write(self, folder: Path) -> None:
        """Write the model's files."""
        description = {
            "format": storage.FORMAT,
            "schema": self.schema.model_dump(),
            "target": self.target.model_dump(),
            "backbone": BACKBONES.describe(self.backbone),
        }
        storage.write_json(folder / "model.json", description)
        (folder / "summaries.safetensors").write_bytes(serialisation.pack(self.summaries))
        (folder / "backbone").mkdir()
        self.backbone.save(folder / "backbone")

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read what `write` wrote."""
        description, summaries = migrations.model(
            storage.read_json(folder / "model.json"),
            serialisation.unpack((folder / "summaries.safetensors").read_bytes()),
        )
        schema = Schema.model_validate(description["schema"])
        target = Target.model_validate(description["target"])
        backbone = BACKBONES.create(description["backbone"])
        backbone.load(folder / "backbone", schema, target)
        return cls(schema, target, backbone, summaries)
