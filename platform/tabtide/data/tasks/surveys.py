"""TableShift's tasks on three American surveys: NHANES, BRFSS and ANES."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from tabtide.data.tasks.downloads import Published
from tabtide.data.tasks.tableshift import tableshift_task
from tabtide.data.tasks.task import Task

NHANES = "https://wwwn.cdc.gov/Nchs/Data/Nhanes/Public"
NHANES_FILES = {  # the demographics and the blood lead of each survey
    1999: ("DEMO", "LAB06"),
    2001: ("DEMO_B", "L06_B"),
    2003: ("DEMO_C", "L06BMT_C"),
    **{2005 + 2 * i: (f"DEMO_{x}", f"PBCD_{x}") for i, x in enumerate("DEFGHIJ")},
}
LEAD_CODES = ["DMDBORN4", "DMDEDUC2", "RIAGENDR", "DMDMARTL", "RIDRETH_merged"]
LEAD_INPUTS = {"SEQN", "LBXBPB", "INDFMPIR", "RIDAGEYR", "RIDRETH1", "RIDRETH3", *LEAD_CODES}

BRFSS_YEARS = (2015, 2017, 2019, 2021)
# Each feature: the names that CDC has given it over the years, and its codes for no answer.
BRFSS_NUMBERS = {
    "IYEAR": ("IYEAR", ()),
    "SEX": ("SEX SEXVAR", ()),
    "PHYSHLTH": ("PHYSHLTH", (77, 99)),
    "MENTHLTH": ("MENTHLTH", (77, 99)),
    "BMI5": ("_BMI5", ()),
    "DRNK_PER_WEEK": ("_DRNKWEK _DRNKWK1", (99900,)),
    "PRACE1": ("_PRACE1", (7, 8, 77, 99)),
    "DIABETES": ("DIABETE3 DIABETE4", (7, 9)),
}
BRFSS_CODES = {
    "STATE": ("_STATE", ()),
    "MEDCOST": ("MEDCOST MEDCOST1", (7, 9)),
    "HIGH_BLOOD_PRESS": ("_RFHYPE5 _RFHYPE6", (9,)),
    "CHOL_CHK_PAST_5_YEARS": ("_CHOLCHK _CHOLCH1 _CHOLCH2 _CHOLCH3", (9,)),
    "TOLDHI": ("TOLDHI2 TOLDHI3", (7, 9)),
    "BMI5CAT": ("_BMI5CAT", ()),
    "SMOKE100": ("SMOKE100", (7, 9)),
    "SMOKDAY2": ("SMOKDAY2", (7, 9)),
    "CVDSTRK3": ("CVDSTRK3", (7, 9)),
    "MICHD": ("_MICHD", ()),
    "FRUIT_ONCE_PER_DAY": ("_FRTLT1 _FRTLT1A", (9,)),
    "VEG_ONCE_PER_DAY": ("_VEGLT1 _VEGLT1A", (9,)),
    "RFBING5": ("_RFBING5", (9,)),
    "TOTINDA": ("_TOTINDA", (9,)),
    "INCOME": ("INCOME2 INCOME3", (77, 99)),
    "MARITAL": ("MARITAL", (9,)),
    "CHECKUP1": ("CHECKUP1", (7, 9)),
    "EDUCA": ("EDUCA", (9,)),
    "HEALTH_COV": ("_HCVU651 _HCVU652", ()),
}

ANES = Published(
    "anes/anes_timeseries_cdf_csv_20260205.zip",
    "https://electionstudies.org/data-center/anes-time-series-cumulative-data-file/",
    gated=True,
    member="anes_timeseries_cdf_csv_*.csv",
    copies=("anes_timeseries_cdf_csv_*.zip", "anes_timeseries_cdf_csv_*.csv"),
)
ANES_LAST_YEAR = 2020
"""TableShift used the release of 2022. The elections of later ones would change every split."""
ANES_NUMBERS = ["VCF0004", "VCF0101", "VCF0218", "VCF0224", "VCF0428", "VCF0429"]
ANES_QUESTIONS = """
    0901b 0301 0302 9008 9010 9011 9201 9202 9203 9204 9205 9206 0521 0523 0875 9052 0809 0839
    0822 0870 0843 9045 0838 9239 0803 0846 0601 0606 0612 0615 0616 0617 0310 0743 0717 0718
    0720 0721 0701 0675 0724 0725 0726 0745 0104 0105a 0115 0140a
"""
ANES_CODES = [f"VCF{number}" for number in ANES_QUESTIONS.split()]
ANES_NO_ANSWER = {
    "VCF9201": [-7, -8, -9],
    "VCF9202": [-7, -8, -9],
    "VCF0428": [98, 99],
    "VCF0429": [98, 99],
    "VCF0843": [0],
}


def lead(data: Path | None) -> Task:
    """Raised blood lead in children: better-off families to those near the poverty line."""
    surveys = []
    for year, (people, blood) in NHANES_FILES.items():
        survey = _nhanes(people, year, data).merge(_nhanes(blood, year, data), on="SEQN")
        surveys.append(survey.assign(nhanes_year=year))
    raw = pd.concat(surveys, ignore_index=True)
    raw = raw[raw["RIDAGEYR"] <= 18].dropna(subset=["LBXBPB", "INDFMPIR"])
    raw["RIDRETH_merged"] = raw["RIDRETH3"].fillna(raw["RIDRETH1"])
    raw["LBXBPB"] = (raw["LBXBPB"] >= 3.5).astype(int)
    frame = raw[["nhanes_year", "RIDAGEYR", *LEAD_CODES, "LBXBPB"]]
    frame = frame.replace({"DMDBORN4": [77, 99]}, np.nan)
    return tableshift_task("lead", frame, "LBXBPB", raw["INDFMPIR"] <= 1.3, categories=LEAD_CODES)


def diabetes(data: Path | None) -> Task:
    """Diabetes in BRFSS 2015-2021: white respondents to all others."""
    frame = pd.concat((_brfss(year, data) for year in BRFSS_YEARS), ignore_index=True)
    frame = frame.dropna(subset=list(BRFSS_NUMBERS))
    frame = frame[frame["PRACE1"].between(1, 6)]
    frame = frame.replace({"PHYSHLTH": 88, "MENTHLTH": 88}, 0)  # 88 stands for no days
    frame["SEX"] -= 1
    frame["DIABETES"] = (frame["DIABETES"] == 1).astype(int)
    deployed = frame["PRACE1"] != 1
    return tableshift_task(
        "diabetes", frame, "DIABETES", deployed, domain="PRACE1", categories=list(BRFSS_CODES)
    )


def voting(data: Path | None) -> Task:
    """Turnout in American national elections: other regions to the South."""
    voted, region, year = "VCF0702", "VCF0112", "VCF0004"
    columns = [*ANES_NUMBERS, *ANES_CODES, region, voted]
    frame = ANES.read_csv(data, columns, usecols=columns, na_values=" ").dropna(subset=voted)
    frame = frame[frame[year] <= ANES_LAST_YEAR].replace(ANES_NO_ANSWER, np.nan)
    frame[voted] = (frame[voted] == 2).astype(int)
    return tableshift_task(
        "voting", frame, voted, frame[region] == 3, domain=region, categories=ANES_CODES
    )


def _nhanes(name: str, year: int, data: Path | None) -> pd.DataFrame:
    copies = (f"{name}.XPT", f"{name}.xpt.gz", f"{name}.csv.gz")
    url = f"{NHANES}/{year}/DataFiles/{name}.xpt"
    file = Published(f"nhanes_lead/{name}.xpt", url, copies=copies)
    if ".csv" in file.locate(data).suffixes:
        return file.read_csv(data, ["SEQN"], usecols=LEAD_INPUTS.__contains__)
    return _read_xpt(file, data, LEAD_INPUTS)


def _brfss(year: int, data: Path | None) -> pd.DataFrame:
    """Read one year's answers under the names that all years share."""
    url = f"https://www.cdc.gov/brfss/annual_data/{year}/files/LLCP{year}XPT.zip"
    file = Published(f"brfss/LLCP{year}XPT.zip", url, member=f"LLCP{year}.XPT")
    features = BRFSS_NUMBERS | BRFSS_CODES
    names: dict[str, str] = {}
    for name, (published_names, _) in features.items():
        names |= dict.fromkeys(published_names.split(), name)
    frame = _read_xpt(file, data, names).rename(columns=names)[list(features)]
    frame["IYEAR"] = frame["IYEAR"].astype(int)
    # TableShift moves the codes of interviews held in 2015 up by one.
    checked = frame["CHOL_CHK_PAST_5_YEARS"]
    frame[checked.name] = checked + ((frame["IYEAR"] == 2015) & (checked <= 4))
    no_answer = {name: list(codes) for name, (_, codes) in features.items() if codes}
    return frame.replace(no_answer, np.nan)


def _read_xpt(file: Published, data: Path | None, wanted: Collection[str]) -> pd.DataFrame:
    """Read the wanted columns of a SAS transport file, a part at a time."""
    with (
        file.open(data) as source,
        pd.read_sas(source, format="xport", encoding="latin-1", chunksize=20_000) as parts,
    ):
        frame = pd.concat((part.filter(items=sorted(wanted)) for part in parts), ignore_index=True)
    return frame.round(10)  # pandas reads a zero as 5.4e-79
