"""An adapter: a model, a method, and the state that they have reached on a stream of tables."""

import threading
from collections.abc import Callable, Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from tabtide import storage
from tabtide.arguments import checked
from tabtide.checks.alerts import merge_alerts
from tabtide.checks.fault_check import FaultCheck
from tabtide.data.headers import find_header
from tabtide.data.rows import Rows
from tabtide.data.target import Target
from tabtide.decisions.conformal import conformal_stage
from tabtide.decisions.decision import Decision, default_objective
from tabtide.decisions.objectives import Objective
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.impute import IMPUTERS
from tabtide.methods import DEFAULT_METHOD, METHODS
from tabtide.methods.method import Context, Method
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.pipeline import Pipeline
from tabtide.registry import Choice, Count, Seed
from tabtide.storage import migrations, serialisation

Coverage = Annotated[float, Field(gt=0, lt=1)]


class Adapter:
    """Predicts batch after batch and learns from each. The model itself never changes.

    `tabtide.adapt` describes the arguments. Threads may share an adapter: their calls take turns.
    """

    def __init__(
        self,
        model: Model,
        method: Choice = DEFAULT_METHOD,
        objective: Objective | None = None,
        imputer: Choice = "native",
        seed: int = 0,
        rename: Mapping[str, str] | None = None,
        absent: Collection[str] = (),
        *,
        coverage: float | None = None,
        check: bool = True,
        repair: bool | None = None,
        confirm: Collection[str] = (),
        forbid: Collection[str] = (),
        fail_on_alert: bool = False,
    ) -> None:
        if not isinstance(model, Model):
            raise TabtideError(
                f"Expected a model, and got a {type(model).__name__}. `tabtide.wrap` makes one of "
                "an estimator, `tabtide.load` opens a saved one, and an adapter has its `model`."
            )
        self.model = model
        self.seed = checked("seed", seed, Seed)
        self.method = METHODS.create(method)
        self.name = METHODS.name(self.method)
        self.absence_check = model.absence_check(rename, absent)
        self.imputer = model.imputer(imputer, self.seed)
        if objective is None:
            objective = default_objective(model, self.method.default_objective)
        decision = Decision(model, objective, self.method.calibrated)
        self.objective = decision.objective
        _start(self.method, self.name, model, self.seed)
        self.checks = None
        if check:
            self.checks = FaultCheck(model.schema, model.target, model.summaries, repair=False)
        self.coverage, conformal = None, None
        if coverage is not None:
            self.coverage = checked("coverage", coverage, Coverage)
            conformal = conformal_stage(model, self.coverage, self.method.calibrated)
        self.pipeline = Pipeline(model, self.checks, self.imputer, self.method, decision, conformal)
        self.attachments: dict[str, bytes] = {}
        """Files of a format-1 `--state` folder, which are saved again with the adapter."""
        self._lock = threading.RLock()
        if repair is None:
            repair = check and self.method.repairs and model.backbone.can_rescore
        self.declare(repair=repair, confirm=confirm, forbid=forbid, fail_on_alert=fail_on_alert)

    def __repr__(self) -> str:
        return f"Adapter({self.name} on {self.model!r}, {self.rows_seen:,} rows seen)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def rows_seen(self) -> int:
        """How many rows `step` has taken."""
        return self.pipeline.rows_seen

    @property
    def target(self) -> Target:
        """The model's target, with any classes that late labels have added."""
        return self.pipeline.target

    # Tables, as users give them.

    def step(self, batch: Any, batch_size: int | None = None) -> pd.DataFrame:
        """Predict a batch and learn from it: `prediction` and `p_<class>`, on its index.

        With `batch_size`, the table is taken as a stream of batches of that many rows.
        """
        return self._answer(self.advance, batch, batch_size)

    def predict(self, batch: Any, batch_size: int | None = None) -> pd.DataFrame:
        """Predict a batch as the adapter stands, and learn nothing. The result is like `step`'s."""
        return self._answer(self.infer, batch, batch_size)

    def learn(self, labelled: Any) -> None:
        """Learn from earlier rows that now have their target column. Empty labels are skipped."""
        frame = self.model.schema.table(labelled)
        if not len(frame):
            return
        header = self.label_header(frame)
        with self._lock:
            rows, _ = self.encode(frame.drop(columns=header))
            self.learn_rows(rows, frame[header])

    def declare(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        absent: Collection[str] | None = None,
        repair: bool | None = None,
        confirm: Collection[str] | None = None,
        forbid: Collection[str] | None = None,
        fail_on_alert: bool | None = None,
    ) -> None:
        """Replace these arguments of `tabtide.adapt` in mid-stream, keeping what was learnt."""
        if (repair or confirm) and not self.model.backbone.can_rescore:
            raise UnsupportedError("A repair cannot change a model that is a column of scores.")
        if (repair or confirm or fail_on_alert) and not self.checks:
            raise TabtideError("Repairs and alerts need the checks. Leave out check=False.")
        with self._lock:
            if rename is not None or absent is not None:
                self.absence_check = self.model.absence_check(
                    self.absence_check.rename if rename is None else rename,
                    self.absence_check.absent if absent is None else absent,
                )
            if self.checks:
                self.checks.configure(
                    repair=repair, confirm=confirm, forbid=forbid, fail_on_alert=fail_on_alert
                )

    def insights(self) -> dict[str, Any]:
        """What the adapter has seen of the target: its class mix, and the columns that moved."""
        with self._lock:
            insights = dict(self.method.insights())
            if self.checks:
                insights["moved"] = self.checks.moved_columns()
            if imputed := self.imputer.insights():
                insights["imputer"] = imputed
        return insights

    def _answer(
        self, respond: Callable[[Rows], Output], batch: Any, batch_size: int | None
    ) -> pd.DataFrame:
        if batch_size is not None:
            batch_size = checked("batch_size", batch_size, Count)
        frame = self.model.schema.table(batch)
        with self._lock:
            rows, attrs = self.encode(frame)
            outputs = [respond(part) for part in rows.batches(batch_size or len(rows))]
            return self.table(Output.join(outputs), frame.index, attrs)

    def label_header(self, frame: pd.DataFrame) -> Any:
        """The target's header. A model that was wrapped with unnamed labels has no name for it."""
        if not self.model.backbone.trainable and self.target.name == "target":
            features = {*self.model.schema.names, *self.model.schema.left_out}
            others = [header for header in frame.columns if str(header) not in features]
            if len(others) == 1:
                return others[0]
        return find_header(frame, self.target.name, "target column")

    # Encoded rows, as the evaluator and a deployment give them.

    def encode(self, frame: pd.DataFrame) -> tuple[Rows, dict[str, Any]]:
        """A table's encoded rows, and the `attrs` that say which columns it lacks."""
        with self._lock:
            frame = self.absence_check.table(frame)
            rows = Rows.encode(self.model.schema, frame)
            return rows, self.absence_check.review(frame, rows)

    def advance(self, rows: Rows, ids: np.ndarray | None = None) -> Output:
        """`step`, for encoded rows. `ids` are whole numbers by which labels will name the rows."""
        with self._lock:
            return self.pipeline.step(rows, ids)

    def infer(self, rows: Rows) -> Output:
        """`predict`, for encoded rows."""
        with self._lock:
            return self.pipeline.infer(rows)

    def learn_rows(self, rows: Rows, labels: pd.Series, ids: np.ndarray | None = None) -> None:
        """`learn`, for encoded rows and for labels as the user spells them."""
        with self._lock:
            self.pipeline.learn(rows, labels, ids)

    def table(self, output: Output, index: pd.Index, attrs: dict[str, Any]) -> pd.DataFrame:
        """An output as the table that users get."""
        result = output.frame(self.target, index)
        result.attrs = {**attrs, "alerts": merge_alerts(output.alerts)}
        return result

    # Saving and loading.

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments, after the model, that start this adapter anew."""
        return {
            "method": METHODS.describe(self.method),
            "objective": self.objective,
            "imputer": IMPUTERS.describe(self.imputer),
            "seed": self.seed,
            "rename": self.absence_check.rename,
            "absent": self.absence_check.absent,
            "coverage": self.coverage,
            **(self.checks.settings if self.checks else {"check": False}),
        }

    def snapshot(self) -> bytes:
        """All that the adapter has learnt, with the version of the format."""
        with self._lock:
            return serialisation.pack({"format": storage.FORMAT, **self.pipeline.state_dict()})

    def restore(self, snapshot: bytes) -> None:
        """Continue from a snapshot of an adapter with the same model and settings."""
        state = migrations.adapter_state(serialisation.unpack(snapshot), self.name)
        with self._lock:
            self.pipeline.load_state_dict(state)

    def save(self, path: str | PathLike[str]) -> None:
        """Save into a folder, with the model, for `tabtide.load`."""
        storage.save(Path(path), "adapter", self.write)

    def write(self, folder: Path) -> None:
        """Write the files of the adapter and its model."""
        with self._lock:
            settings, snapshot = self.settings, self.snapshot()
        self.model.write(folder)
        storage.write_json(folder / "adapter.json", {"format": storage.FORMAT, **settings})
        (folder / "state.safetensors").write_bytes(snapshot)
        for name, content in self.attachments.items():
            (folder / name).write_bytes(content)

    @classmethod
    def read(cls, folder: Path, model: Model) -> Self:
        """Read what `write` wrote, around the model that was read from the same folder."""
        settings = migrations.adapter_settings(storage.read_json(folder / "adapter.json"))
        adapter = cls(model, **settings)
        adapter.restore((folder / "state.safetensors").read_bytes())
        adapter.attachments = migrations.state_folder_files(folder)
        return adapter


def _start(method: Method, name: str, model: Model, seed: int) -> None:
    """Start a method on a model, or say why it cannot adapt that model."""
    if obstacle := method.obstacle(model):
        raise UnsupportedError(f"{name} cannot adapt this model: {obstacle}.")
    summary = model.summaries.get(f"method/{name}")
    if "summary" in method.needs and summary is None:
        raise UnsupportedError(
            f"{name} needs a summary of labelled source rows that this model lacks. "
            f"Train it with prepare=[{name!r}], or wrap it with that and validation rows."
        )
    method.start(Context(model, seed, summary))
