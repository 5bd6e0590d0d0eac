"""What every test-time method offers."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.labels.feedback import Feedback
from tabtide.models.model import Model
from tabtide.models.output import Output

Timing = Literal["before", "after"]
Optimiser = Literal["adam", "adamw", "sgd"]
Need = Literal["classes", "network", "training", "summary"]


@dataclass(frozen=True)
class Context:
    """What a method starts from. It must leave the model and the summary unchanged."""

    model: Model
    seed: int
    summary: Any
    """What the method's `prepare` returned at training time, or None."""


@dataclass(kw_only=True)
class Method(ABC):
    """A rule from batches of unlabelled rows to predictions. Its fields are its settings."""

    needs: ClassVar[tuple[Need, ...]] = ("classes",)
    state: ClassVar[tuple[str, ...]] = ()
    """The attributes that `step` changes: trees of arrays, NumPy generators, and anything with
    a `state_dict`. They are saved and restored."""
    default_objective: ClassVar[str | None] = None
    """What the adapter decides for unless the user says. None keeps the method's predictions."""
    repairs: ClassVar[bool] = False
    """Whether its adapter repairs broken columns unless the user says. Otherwise it reports."""
    calibrated: ClassVar[bool] = False
    """Whether its probabilities have been through the model's calibration."""
    takes_any_size: ClassVar[bool] = False
    """Whether its cost grows only linearly with the batch, so that no batch need be split."""
    costly: ClassVar[bool] = False
    """Whether `prepare` takes so long that `train` runs it only on request."""

    @property
    def predicts(self) -> Timing:
        """Whether `step` predicts a batch before or after its update on that batch.

        "before" promises that `step` and `infer` give the same output from the same state, which
        the conformance suite checks. A subclass can set it as a class attribute.
        """
        return "after" if self.state else "before"

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> Any:
        """Summarise the source at training time, as a tree of arrays; None if there is no need."""
        return None

    @classmethod
    def obstacle(cls, model: Model) -> str | None:
        """Why the method cannot adapt this kind of model, if it cannot."""
        if "classes" in cls.needs and not model.classes:
            return "it needs classes, and the task is a regression"
        if "network" in cls.needs and not model.backbone.is_network:
            return "it takes gradient steps, and the backbone is not a torch network"
        if "training" in cls.needs and not model.backbone.trainable:
            return "it trains a source model of its own, and this one was trained elsewhere"
        return None

    def start(self, context: Context) -> None:
        """Set up the state from which the first batch is met."""
        self.model = context.model

    @abstractmethod
    def step(self, rows: Rows) -> Output:
        """Predict a batch of at least one row, and learn from it."""

    def infer(self, rows: Rows) -> Output:
        """Predict a batch of at least one row from the present state, and learn nothing.

        By default, a copy of the method takes the step and is discarded. Override this where
        there is a cheaper way.
        """
        shared: dict[int, Any] = {}
        for value in vars(self).values():
            if isinstance(value, Model):
                shared |= {id(value): value, id(value.backbone): value.backbone}
        return copy.deepcopy(self, shared).step(rows)

    def learn(self, feedback: Feedback) -> None:  # noqa: B027  (most methods use no labels)
        """Learn from the labels of rows that were predicted earlier."""

    @property
    def uses_labels(self) -> bool:
        """Whether the method has a `learn` of its own."""
        return type(self).learn is not Method.learn

    def insights(self) -> dict[str, Any]:
        """What the method has seen of the target so far, as plain values."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """All that changed since `start`."""
        return {name: _capture(getattr(self, name)) for name in self.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue, after `start`, from where `state_dict` was taken."""
        for name, saved in state.items():
            current = getattr(self, name)
            if hasattr(current, "load_state_dict"):
                current.load_state_dict(saved)
            elif isinstance(current, np.random.Generator):
                current.bit_generator.state = saved
            else:
                setattr(self, name, saved)


def _capture(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    return value.bit_generator.state if isinstance(value, np.random.Generator) else value
