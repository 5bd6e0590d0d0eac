"""The catalogue: on the real files where they are at hand, and else on made-up ones."""

import json
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from tabtide import TabtideError
from tabtide.data.tasks import SPLITS, TableTask, load_task, surveys, tableshift
from tabtide.data.tasks.downloads import Published


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """An empty cache of downloads."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    return tmp_path / "cache" / "data"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sizes(task):
    return [len(task.splits[split]) for split in SPLITS]


def sides(task):
    """All the source rows, and all the target rows."""
    return [pd.concat(task.splits[split] for split in side) for side in (SPLITS[:3], SPLITS[3:])]


def rates(task, positive=1):
    return [round(100 * (side[task.target] == positive).mean(), 1) for side in sides(task)]


def place(folder, path):
    (folder / path).parent.mkdir(exist_ok=True, parents=True)
    return folder / path


def test_the_embedded_task_needs_no_file(tmp_path):
    task = load_task("randhie", tmp_path)
    assert sizes(task) == [8797, 1100, 1100, 920, 8273]
    assert not {"lncoins", "idp", "lpi", "fmde", "mdvis"} & set(task.splits["train"])
    assert (task.domains["ood_test"] > 0).all()


@pytest.mark.parametrize(
    ("name", "rows", "positive", "shares", "gone"),
    [
        ("readmission", [34288, 4286, 4287, 5664, 50968], 1, [42.3, 49.5], "admission_source_id"),
        ("lead", [11807, 1476, 1476, 1274, 11466], 1, [2.6, 8.0], "INDFMPIR"),
        ("diabetes_2020", [196333, 24528, 24351, 7482, 67101], 1, [12.0, 15.2], "Race"),
        ("bank", [22159, 2778, 2753, 1352, 12146], "yes", [4.8, 24.5], "duration"),
        ("shoppers", [4605, 563, 575, 656, 5931], 1, [10.3, 20.0], "Month"),
        ("hotel", [63940, 7616, 7774, 4155, 35905], 1, [41.7, 27.8], "reservation_status"),
        ("wine", [3903, 496, 499, 163, 1436], "low", [33.5, 46.5], "colour"),
    ],
)
def test_a_shift_task(data, name, rows, positive, shares, gone, caplog):
    task = load_task(name, data)
    assert not caplog.text
    assert (sizes(task), rates(task, positive)) == (rows, shares)
    assert gone not in task.splits["ood_test"]


def test_race_and_sex_are_indicators_as_in_tableshift(data):
    rows = pd.concat(sides(load_task("readmission", data)))
    assert set(rows["race"]) == set(rows["gender"]) == {0, 1}
    assert rows["race"].sum() == 76_099  # The publisher's file has so many Caucasian patients.


def test_copies_of_a_row_stay_in_one_split(data):
    splits = load_task("wine", data).splits
    assert splits["train"].duplicated().any()
    assert splits["train"].merge(splits["id_test"]).empty


def test_heloc_on_a_made_up_file_of_the_real_size(tmp_path, rng):
    frame = pd.DataFrame(
        {
            "RiskPerformance": rng.choice(["Good", "Bad"], 10_459),
            "ExternalRiskEstimate": [63] * 2776 + [64] * 7683,
            "MaxDelq/PublicRecLast12M": rng.choice(9, 10_459),
            "MaxDelqEver": rng.choice(9, 10_459),
        }
    )
    frame.to_csv(place(tmp_path, tableshift.HELOC.path), index=False)
    task = load_task("heloc", tmp_path)
    assert sizes(task) == [2220, 278, 278, 769, 6914]
    assert set(task.splits["train"]) == {"RiskPerformance", *task.options["types"]}
    assert pd.concat(sides(task))[task.target].sum() == (frame[task.target] == "Good").sum()


@pytest.mark.parametrize("release", ["20220916", "20260205"])
def test_voting_on_a_made_up_file(tmp_path, rng, release, caplog):
    names = [*surveys.ANES_NUMBERS, *surveys.ANES_CODES, "Version"]
    frame = pd.DataFrame(rng.choice(5, (240, len(names))), columns=names)
    frame = frame.assign(VCF0112=[1, 3] * 120, VCF0702=["2", "1", " "] * 80, VCF0428=[50, 98] * 120)
    if release == "20260205":
        frame = pd.concat([frame, frame.assign(VCF0004=2024)])
    name = f"anes_timeseries_cdf_csv_{release}"
    with zipfile.ZipFile(place(tmp_path, f"anes/{name}.zip"), "w") as archive:
        archive.writestr(f"{name}.csv", frame.to_csv(index=False))
    task = load_task("voting", tmp_path)
    assert "the OT3A paper has (34796, 4349, 21231)" in caplog.text
    source, south = sides(task)
    assert (len(source), len(south), rates(task)) == (80, 80, [50, 50])
    assert (source["VCF0428"] == 50).all()
    assert south["VCF0428"].isna().all()
    assert len(source.columns) == 54 + 1
    assert set(source["VCF0104"]) == set(source["VCF0105a"]) == {0, 1}


def test_assistments_on_a_made_up_file(tmp_path, rng):
    names = [*tableshift.ASSISTMENTS_NUMBERS, *tableshift.ASSISTMENTS_CODES, "user_id"]
    frame = pd.DataFrame(rng.choice(5, (240, len(names))), columns=names)
    frame = frame.assign(school_id=[1, 5040] * 120, correct=[1, 0, 0.5] * 80)
    frame.to_csv(place(tmp_path, tableshift.ASSISTMENTS.path), index=False)
    task = load_task("assistments", tmp_path)
    assert ([len(side) for side in sides(task)], rates(task)) == ([80, 80], [50, 50])
    assert not {"user_id", "school_id"} & set(task.splits["train"])


def test_diabetes_on_made_up_files(tmp_path):
    features = surveys.BRFSS_NUMBERS | surveys.BRFSS_CODES
    answers = {"PRACE1": [1, 2] * 15, "DIABETES": [1, 3, 9] * 10, "PHYSHLTH": 88, "INCOME": 77}
    for year in surveys.BRFSS_YEARS:
        frame = pd.DataFrame(dict.fromkeys(features, 1) | answers | {"IYEAR": str(year)})
        names = {new: olds.split()[-(year > 2017)] for new, (olds, _) in features.items()}
        path = tmp_path / "year.xpt"
        pyreadstat.write_xport(frame.rename(columns=names), path, file_format_version=5)
        with zipfile.ZipFile(place(tmp_path, f"brfss/LLCP{year}XPT.zip"), "w") as archive:
            archive.write(path, f"LLCP{year}.XPT ")
    task = load_task("diabetes", tmp_path)
    source, others = sides(task)
    assert (len(source), len(others), rates(task)) == (40, 40, [50, 50])
    assert set(source["IYEAR"]) == set(surveys.BRFSS_YEARS)
    assert (source["PHYSHLTH"] == 0).all()
    assert source["INCOME"].isna().all()


@pytest.mark.parametrize("name", ["heloc", "voting", "assistments", "diabetes", "readmission"])
def test_an_absent_file_comes_with_where_to_get_it_and_where_to_put_it(tmp_path, name):
    with pytest.raises(TabtideError, match=r"is missing\. .* https://\S+ and save it as") as error:
        load_task(name, tmp_path)
    assert str(tmp_path) in str(error.value)


def test_another_file_in_its_place_is_refused(tmp_path):
    place(tmp_path, tableshift.HELOC.path).write_text("<html>Sign in</html>")
    with pytest.raises(TabtideError, match="not the publisher's file"):
        load_task("heloc", tmp_path)


def test_a_misspelt_task_is_refused():
    with pytest.raises(TabtideError, match="Did you mean 'readmission'"):
        load_task("readmision")


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A server on loopback that has `table.csv`, and the paths that it was asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    place(tmp_path, "site/table.csv").write_text("a,b\n1,2\n")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *args):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", asked=asked)
        server.shutdown()


def test_an_open_file_is_downloaded_once(publisher, cache):
    file = Published("open/table.csv", f"{publisher.url}/table.csv")
    assert [file.read_csv(None, ["a"])["b"].item() for _ in range(2)] == [2, 2]
    assert publisher.asked == ["/table.csv"]
    assert (cache / "open/table.csv").is_file()


def test_a_failed_download_leaves_nothing(publisher, cache):
    with pytest.raises(TabtideError, match=r"could not be downloaded .*404.* save it as"):
        Published("open/table.csv", f"{publisher.url}/moved.csv").locate(None)
    assert not list((cache / "open").iterdir())


@pytest.mark.parametrize("gated", [True, False])
def test_nothing_is_fetched_if_gated_or_if_a_data_folder_is_given(publisher, tmp_path, gated):
    file = Published("open/table.csv", f"{publisher.url}/table.csv", gated=gated)
    with pytest.raises(TabtideError, match="is missing"):
        file.locate(None if gated else tmp_path)
    assert not publisher.asked


def export(folder):
    """A folder as TableShift's `to_sharded` writes one."""
    shard = pd.DataFrame({"b": [0.5, 1.5], "a": [1, 0], "label": [0, 1], "group": 1})
    for split in SPLITS:
        for domain in (3, 4):
            path = place(folder, f"{split}/{domain}/{split}_00000.csv")
            shard.assign(state=domain).to_csv(path, index=False)
    info = {"target": "label", "domain_label_colname": "state", "feature_names": ["a", "b"]}
    info |= {"splits": SPLITS, **{f"n_{split}": 4 for split in SPLITS}}
    (folder / "info.json").write_text(json.dumps(info))
    return folder


@pytest.mark.parametrize(
    "split", ["domain_split_varname_statedomain_split_ood_value_3", "AGEgt47.0"]
)
def test_a_tableshift_export_is_found_by_name_or_by_folder(tmp_path, split):
    folder = export(tmp_path / "tableshift" / f"income{split}")
    task = load_task("tableshift:income", tmp_path)
    assert task.splits["train"].columns.tolist() == ["b", "a", "label"]
    assert task.domains["ood_test"].tolist() == [3, 3, 4, 4]
    assert load_task(TableTask(table=folder, split="tableshift")).digest == task.digest


def test_an_export_that_lacks_a_shard_is_refused(tmp_path):
    (export(tmp_path / "tableshift/income") / "train/3/train_00000.csv").unlink()
    with pytest.raises(TabtideError, match="train has 2 of its 4 rows"):
        load_task("tableshift:income", tmp_path)


def test_the_tableshift_package_is_used_or_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tableshift", None)
    with pytest.raises(TabtideError, match="or the tableshift package"):
        load_task("tableshift:income", tmp_path)
    rows = pd.DataFrame({"a": [0.5, 1.5], "label": [0, 1], "state": [4, 3]}, index=[9, 2])
    parts = rows[["a"]], rows["label"], None, rows["state"]
    dataset = SimpleNamespace(splits=SPLITS, target="label", get_pandas=lambda split: parts)
    package = SimpleNamespace(get_dataset=lambda name, cache_dir: dataset)
    monkeypatch.setitem(sys.modules, "tableshift", package)
    task = load_task("tableshift:income", tmp_path)
    assert task.splits["ood_test"].to_dict("list") == {"a": [1.5, 0.5], "label": [1, 0]}
    assert task.domains["ood_test"].tolist() == [3, 4]
