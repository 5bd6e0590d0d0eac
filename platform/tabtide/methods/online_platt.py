"""Online Platt scaling (Gupta and Ramdas, 2023), as follow-the-leader on the latest labels."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.labels.feedback import Feedback, LabelWindow
from tabtide.methods.auto.late_labels.linear import Recalibration
from tabtide.methods.auto.late_labels.margins import to_margins, to_scores
from tabtide.methods.method import Context, Method
from tabtide.models.output import Output, widen
from tabtide.registry import Count


@dataclass(kw_only=True)
class OnlinePlatt(Method):
    """Refit a slope and an intercept on the model's logits whenever labels come.

    The paper takes one online Newton step for each label. This fits the window to convergence, so
    that a label can be repeated or corrected. Several classes get an intercept each, and a
    regression gets a line through its predictions.
    """

    window: Count = 2000
    """The latest labelled rows that are fitted."""

    needs = ()
    predicts = "before"

    def start(self, context: Context) -> None:
        super().start(context)
        self.labelled = LabelWindow(self.window)
        self.scaling: Recalibration | None = None

    def step(self, rows: Rows) -> Output:
        return self.infer(rows)

    def infer(self, rows: Rows) -> Output:
        model_scores = self.model.scores(rows)
        scores = model_scores
        if self.scaling:
            margins = to_margins(widen(model_scores, len(self.scaling.offset)))
            scores = to_scores(self.scaling(margins))
        return Output(scores, trace={"model_scores": model_scores})

    def learn(self, feedback: Feedback) -> None:
        self.labelled.add(feedback, {"model_scores": feedback.served["model_scores"]})
        latest = self.labelled.in_order()[-self.window :]
        outputs = feedback.served["scores"].shape[1]
        margins = to_margins(widen(self.labelled["model_scores"][latest], outputs))
        labels = self.labelled["labels"][latest]
        self.scaling = Recalibration.fit(margins, labels, np.ones(len(labels)))

    def state_dict(self) -> dict[str, Any]:
        scaling = asdict(self.scaling) if self.scaling else None
        return {"labelled": self.labelled.to_dict(), "scaling": scaling}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.labelled = LabelWindow(self.window, state["labelled"])
        self.scaling = Recalibration(**state["scaling"]) if state["scaling"] else None
