"""Tables of means and standard errors, and their export as Markdown and LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from tabtide.evaluation.metrics import LOWER_IS_BETTER

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
    "auroc": "AUROC",
    "log_loss": "log loss",
    "nrmse": "nRMSE",
    "mae": "MAE",
    "cost": "cost",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "flagged": "flagged",
    "covered": "covered",
    "interval_width": "interval width",
    "interval_score": "interval score",
    "set_size": "set size",
}
_UNRANKED = ("flagged", "covered", "interval_width", "set_size")
"""Metrics with no best value of their own, since each is traded against another."""
IN_TARGET_UNITS = ("mae", "interval_width", "interval_score")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "σ": r"$\sigma$",
    "τ": r"$\tau$",
}


class Best(str):
    """The best cell of its column, set in bold."""

    best = True


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of plain text under a header."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def slug(self) -> str:
        """The title as the name of a file."""
        words = re.sub(r"[\W_]+", "-", self.title.lower()).strip("-")
        return words.encode()[:200].decode(errors="ignore")

    def markdown(self) -> str:
        """The table in Markdown."""

        def cell(text: str) -> str:
            escaped = re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", _one_line(text))
            return f"**{escaped}**" if isinstance(text, Best) else escaped

        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)

    def latex(self) -> str:
        """The table as a `tabular` with the rules of the booktabs package."""

        def cell(text: str) -> str:
            escaped = _one_line(text).translate(str.maketrans(_LATEX))
            return f"\\textbf{{{escaped}}}" if isinstance(text, Best) else escaped

        def row(cells: Sequence[str]) -> str:
            return " & ".join(map(cell, cells)) + r" \\"

        header, rows = row(self.header), map(row, self.rows)
        start = f"\\begin{{tabular}}{{{'l' * len(self.header)}}}"
        lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"


def in_units(values: pd.Series, metric: str) -> pd.Series:
    """Shares in percent, and errors as they are."""
    return values if metric in LOWER_IS_BETTER else 100 * values


def decimals(values: pd.Series, metric: str) -> int:
    """The decimals to print. A metric in the target's units keeps three digits however small."""
    size = values.abs().median()
    if metric in IN_TARGET_UNITS and size > 0:
        return max(3, 2 - math.floor(math.log10(size)))
    return 3 if metric in LOWER_IS_BETTER else 1


def mean_cells(results: pd.DataFrame, by: str, metric: str, signed: bool = False) -> pd.Series:
    """For each value of `by`, the mean and its standard error over seeds, with the best marked."""
    per_seed = in_units(results.groupby([by, "seed"], sort=False)[metric].mean(), metric)
    stats = per_seed.groupby(level=by, sort=False).agg(["mean", "sem"]).dropna(subset="mean")
    digits = decimals(stats["mean"], metric)
    best = stats["mean"].min() if metric in LOWER_IS_BETTER else stats["mean"].max()

    def cell(mean: float, error: float) -> str:
        text = f"{mean:{'+' if signed else ''}.{digits}f}"
        text += "" if pd.isna(error) else f" ± {error:.{digits}f}"
        leads = f"{mean:.{digits}f}" == f"{best:.{digits}f}"
        return Best(text) if leads and len(stats) > 1 and metric not in _UNRANKED else text

    return pd.Series(map(cell, stats["mean"], stats["sem"]), stats.index, dtype=object)


def describe_scores(scores: Mapping[str, float]) -> str:
    """Scores on one line, as in "accuracy 91.2, log loss 0.224"."""
    parts = []
    for metric, name in METRIC_NAMES.items():
        value = in_units(pd.Series([scores.get(metric)], dtype=float), metric).dropna()
        if len(value):
            parts.append(f"{name} {value.iloc[0]:.{decimals(value, metric)}f}")
    return ", ".join(parts)


def cell_table(title: str, corner: str, columns: dict[str, pd.Series]) -> Table:
    """A table from columns of cells that are indexed by their rows' names."""
    names: dict[object, None] = {}
    for cells in columns.values():
        names |= dict.fromkeys(cells.index)
    rows = []
    for name in names:
        rows.append([str(name), *(cells.get(name, "") for cells in columns.values())])
    return Table(title, [corner, *columns], rows)


def skipped_table(title: str, skipped: pd.DataFrame) -> Table:
    """The distinct reasons why runs were skipped."""
    reasons = skipped[["task", "backbone_label", "label", "skipped"]].drop_duplicates()
    return Table(title, ["task", "backbone", "method", "reason"], reasons.to_numpy().tolist())


def _one_line(text: str) -> str:
    return " ".join(str(text).split())
