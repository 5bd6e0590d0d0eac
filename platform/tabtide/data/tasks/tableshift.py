"""TableShift's tasks on records of patients, borrowers and pupils, from the publishers' files."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from tabtide.data.tasks.downloads import UCI, Published
from tabtide.data.tasks.task import Task, shift_task

log = logging.getLogger(__name__)

PUBLISHED_SIZES = {
    "heloc": (2_220, 278, 6_914),
    "voting": (34_796, 4_349, 21_231),
    "readmission": (34_288, 4_286, 50_968),
    "assistments": (2_132_526, 266_566, 1_906),
    "lead": (11_807, 1_476, 11_466),
    "diabetes": (969_229, 121_154, 209_375),
}
"""The training, validation and test rows of each task in Table 4 of the OT3A paper."""
INDICATORS: dict[str, dict[str, Any]] = {
    "readmission": {"race": "Caucasian", "gender": "Male"},
    "lead": {"RIDRETH_merged": 3, "RIAGENDR": 1},
    "voting": {"VCF0104": 1, "VCF0105a": 1},
}
"""TableShift reduces these features, its sensitive attributes, to 1 for this value and else 0."""

READMISSION = Published(
    "readmission/dataset_diabetes.zip",
    f"{UCI}/00296/dataset_diabetes.zip",
    member="diabetic_data.csv",
    copies=("diabetic_data.csv",),
)
HELOC = Published(
    "heloc/heloc_dataset_v1.csv",
    "https://community.fico.com/s/explainable-machine-learning-challenge",
    gated=True,
)
ASSISTMENTS = Published(
    "assistments/2012-2013-data-with-predictions-4-final.csv",
    "https://www.kaggle.com/datasets/nicolaswattiez/skillbuilder-data-2009-2010",
    gated=True,
)
ASSISTMENTS_CODES = ["skill_id", "problem_type", "tutor_mode", "type", "first_action"]
ASSISTMENTS_NUMBERS = [
    *(f"Average_confidence({x})" for x in ("BORED", "CONCENTRATING", "CONFUSED", "FRUSTRATED")),
    *("attempt_count", "hint_count", "bottom_hint", "ms_first_response", "position"),
    "overlap_time",
]
TARGET_SCHOOLS = [5040, 7594, 8359, 11318, 11502, 11791, 11976, 12379, 12406, 12421]


def tableshift_task(
    name: str, frame: pd.DataFrame, target: str, deployed: pd.Series, **options: Any
) -> Task:
    """Split a table as TableShift does, and warn if the sizes are not the published ones."""
    for column, value in INDICATORS.get(name, {}).items():
        frame = frame.assign(**{column: (frame[column] == value).astype(int)})
    # TableShift splits rows one by one, so duplicates may fall on both sides.
    task = shift_task(name, frame, target, deployed, twins_together=False, **options)
    sizes = tuple(len(task.splits[split]) for split in ("train", "validation", "ood_test"))
    if sizes != PUBLISHED_SIZES[name]:
        log.warning(
            "Task %r has %s training, validation and test rows, and the OT3A paper has %s. The "
            "file differs from the paper's, so the scores are not comparable.",
            name,
            sizes,
            PUBLISHED_SIZES[name],
        )
    return task


def readmission(data: Path | None) -> Task:
    """Readmission of diabetic patients: other admissions to those from the emergency room."""
    ids = ["encounter_id", "patient_nbr"]
    domain = "admission_source_id"
    codes = ["admission_type_id", "discharge_disposition_id", "diag_1", "diag_2", "diag_3"]
    needs = ["readmitted", "race", domain, *ids, *codes]
    frame = READMISSION.read_csv(data, needs, keep_default_na=False, na_values="?")
    frame = frame.drop(columns=ids).dropna(subset="race")
    frame["readmitted"] = (frame["readmitted"] != "NO").astype(int)
    return tableshift_task(
        "readmission", frame, "readmitted", frame[domain] == 7, domain=domain, categories=codes
    )


def heloc(data: Path | None) -> Task:
    """Repayment of a home equity credit line: risk estimates up to 63 to those above."""
    frame = HELOC.read_csv(data, ["RiskPerformance", "ExternalRiskEstimate", "MaxDelqEver"])
    frame.columns = frame.columns.str.replace("/", "2")  # Copies differ in four headers.
    frame["RiskPerformance"] = (frame["RiskPerformance"] == "Good").astype(int)
    deployed = frame.pop("ExternalRiskEstimate") > 63
    codes = ["MaxDelq2PublicRecLast12M", "MaxDelqEver"]
    return tableshift_task("heloc", frame, "RiskPerformance", deployed, categories=codes)


def assistments(data: Path | None) -> Task:
    """A pupil's next answer on an online tutor: most schools to ten others."""
    columns = [*ASSISTMENTS_NUMBERS, *ASSISTMENTS_CODES, "school_id", "correct"]
    frame = ASSISTMENTS.read_csv(data, columns, usecols=columns)
    # Partial credit is left out, and so is any row that lacks a number.
    frame = frame[frame["correct"].isin([0, 1])].astype({"correct": int})
    frame = frame.dropna(subset=[*ASSISTMENTS_NUMBERS, "skill_id", "first_action", "school_id"])
    deployed = frame["school_id"].isin(TARGET_SCHOOLS)
    return tableshift_task(
        "assistments", frame, "correct", deployed, domain="school_id", categories=ASSISTMENTS_CODES
    )
