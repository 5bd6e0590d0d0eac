"""The embedded task, and five open tables with a shift of their own."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd

from tabtide.data.tasks.downloads import UCI, Published
from tabtide.data.tasks.task import Task, shift_task

HEART_2020 = Published(
    "brfss_2020_heart/heart_2020_cleaned.csv.zip",
    "https://www.kaggle.com/datasets/kamilpytlak/personal-key-indicators-of-heart-disease",
    gated=True,
    member="heart_2020_cleaned.csv",
    copies=("heart_2020_cleaned.csv",),
)
BANK = Published(
    "bank_marketing/bank-additional.zip",
    f"{UCI}/00222/bank-additional.zip",
    member="bank-additional-full.csv",
)
SHOPPERS = Published(
    "online_shoppers/online_shoppers_intention.csv", f"{UCI}/00468/online_shoppers_intention.csv"
)
HOTEL = Published(
    "hotel_bookings/hotel_bookings.csv",
    "https://raw.githubusercontent.com/rfordatascience/tidytuesday/main/data/2020/2020-02-11/hotels.csv",
    copies=("hotel_bookings.csv.zip",),
)
WINES = {
    colour: Published(
        f"wine_quality/winequality-{colour}.csv", f"{UCI}/wine-quality/winequality-{colour}.csv"
    )
    for colour in ("white", "red")
}
BANK_ROWS_OF_2008 = 27_690


def randhie(data: Path | None) -> Task:
    """Any doctor's visit in the RAND Health Insurance Experiment: free care to cost sharing."""
    # Reading the file spares the seconds that importing statsmodels takes.
    file = distribution("statsmodels").locate_file("statsmodels/datasets/randhie/randhie.csv")
    raw = pd.read_csv(str(file))
    frame = raw.drop(columns=["mdvis", "idp", "lpi", "fmde"])
    frame["visited"] = (raw["mdvis"] > 0).astype(int)
    # With five coarse columns, equal rows are different people.
    deployed = raw["lncoins"] != 0
    return shift_task("randhie", frame, "visited", deployed, domain="lncoins", twins_together=False)


def diabetes_2020(data: Path | None) -> Task:
    """Diabetes in an extract of BRFSS 2020: white respondents to all others."""
    frame = HEART_2020.read_csv(data, ["Diabetic", "Race"])
    frame["Diabetic"] = (frame["Diabetic"] == "Yes").astype(int)
    return shift_task("diabetes_2020", frame, "Diabetic", frame["Race"] != "White", domain="Race")


def bank(data: Path | None) -> Task:
    """Term deposits sold by telephone: the calls of 2008 to those of later years."""
    frame = BANK.read_csv(data, ["y", "duration"], sep=";")
    frame = frame.drop(columns="duration")  # known only once the call has ended
    return shift_task("bank", frame, "y", frame.index >= BANK_ROWS_OF_2008)


def shoppers(data: Path | None) -> Task:
    """Visits to a web shop that end in a purchase: February-June to July-December."""
    codes = ["OperatingSystems", "Browser", "Region", "TrafficType"]
    frame = SHOPPERS.read_csv(data, ["Revenue", "Month", *codes])
    frame["Revenue"] = frame["Revenue"].astype(int)
    deployed = ~frame["Month"].isin(["Feb", "Mar", "Apr", "May", "June"])
    return shift_task("shoppers", frame, "Revenue", deployed, domain="Month", categories=codes)


def hotel(data: Path | None) -> Task:
    """Cancelled bookings: a city hotel to a resort."""
    leaks = ["reservation_status", "reservation_status_date"]
    arrival = ["arrival_date_year", "arrival_date_month", "arrival_date_day_of_month"]
    year, month, day = arrival
    frame = HOTEL.read_csv(data, ["is_canceled", "hotel", *leaks, *arrival]).drop(columns=leaks)
    months = pd.to_datetime(frame[month], format="%B").dt.month
    # The file is nearly sorted by label, so ties within a day are broken at random.
    ties = np.random.RandomState(0).permutation(len(frame))
    frame = frame.iloc[np.lexsort((ties, frame[day], months, frame[year]))]
    deployed = frame["hotel"] != "City Hotel"
    codes = ["agent", "company"]
    return shift_task("hotel", frame, "is_canceled", deployed, domain="hotel", categories=codes)


def wine(data: Path | None) -> Task:
    """Wine quality in three classes: white to red."""
    frame = pd.concat(
        file.read_csv(data, ["quality"], sep=";").assign(colour=colour)
        for colour, file in WINES.items()
    )
    grades = np.array(["low", "medium", "high"])
    frame["quality"] = grades[frame["quality"].clip(5, 7) - 5]
    return shift_task("wine", frame, "quality", frame["colour"] == "red", domain="colour")
