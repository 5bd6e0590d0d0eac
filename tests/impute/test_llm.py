"""LLM-IMPUTE against a scripted server on loopback. The replies here are made up for the tests."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from typer.testing import CliRunner

import tabtide
from tables import make_table
from tabtide.cli import app
from tabtide.data.columns import Category, Date, Number
from tabtide.data.schema import Schema
from tabtide.data.tasks import load_task
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.experiments.plan import task_source
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.impute import IMPUTERS
from tabtide.impute.llm.description import SHIPPED, Description
from tabtide.impute.llm.overlap import compare
from tabtide.impute.llm.prompt import first_prompt
from tabtide.impute.llm.reply import ReplyError, parse

KEY = "sk-made-up-for-this-test"
DESCRIPTION = """
background: A club keeps notes on its visitors.
goal: Predict who comes back.
columns:
  age: {meaning: Age, unit: years}
  income: Income
  noise: Loudness
  colour: {meaning: Favourite colour, categories: [red, green, blue, pink]}
  member: {meaning: Whether a member, categories: [true, false]}
"""
GOOD = {
    "age": {"range": [18, 90], "value": 45},
    "income": {"range": [0, 9], "value": 1.5},
    "noise": {"range": [-1, 1], "value": 0},
    "colour": {"range": ["red", "blue"], "value": "Blue"},
    "member": {"range": ["true", "false"], "value": True},
}
ROWS = make_table(40, seed=3).drop(columns=["age", "colour", "member"])


def reply(**values):
    entries = {name: e | {"value": values.get(name, e["value"])} for name, e in GOOD.items()}
    return f"Step 1: age {{matters}}.\nStep 2:\n```json\n{json.dumps(entries)}\n```\nDone."


class Scripted(BaseHTTPRequestHandler):
    """Answers with the script's next item: a reply, a status code, raw bytes, or None to hang."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.key = self.headers["Authorization"]
        if (item := self.server.script.pop(0)) is None:
            self.server.over.wait()
            return
        message = {"role": "assistant", "content": item}
        failed = isinstance(item, int)
        answer = {"error": self.server.key} if failed else {"choices": [{"message": message}]}
        self.send_response(item if failed else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(item if isinstance(item, bytes) else json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def described(tmp_path):
    (tmp_path / "club.yaml").write_text(DESCRIPTION)
    return tmp_path / "club.yaml"


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.script, server.over = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def llm(server, described, tmp_path):
    where = {"endpoint": f"http://127.0.0.1:{server.server_port}/v1", "model": "any"}
    return {"name": "llm", "description": described, "cache": tmp_path / "cache", **where}


@pytest.fixture
def from_file(described):
    def choice(text, **settings):
        described.with_suffix(".txt").write_text(text)
        return {"name": "llm", "description": described, "reply": described.parent, **settings}

    return choice


def test_one_call_fills_with_the_values_and_is_cached(model, server, llm):
    server.script = [reply()]
    expected = model.predict(ROWS.assign(age=45, colour="blue", member=True))
    for _ in range(2):
        pd.testing.assert_frame_equal(model.predict(ROWS, imputer=llm), expected)
    assert len(server.requests) == 1
    assert server.key == f"Bearer {KEY}"


def test_a_bad_reply_is_asked_for_again_then_refused_by_name(model, server, llm):
    server.script = ["I cannot say.", reply(age="old"), reply(colour="mauve"), reply()]
    with pytest.raises(ReplyError, match='"colour": "mauve" is not one of'):
        model.imputer(llm)
    assert '"age": "old" is not a number' in server.requests[2]["messages"][-1]["content"]
    model.imputer(llm)  # the refused reply was not cached
    assert len(server.requests) == 4


def completion(content, finish_reason="stop", **fields):
    choice = {"message": {"content": content, **fields}, "finish_reason": finish_reason}
    return json.dumps({"choices": [choice]}).encode()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (completion(reply(), "length"), "cut off"),
        (completion(f"<think>A draft: {reply()} But wait"), "no JSON object"),
        (completion(f"A draft: {reply()}</think>I do not know."), "no JSON object"),
        (completion(reply(), "content_filter"), "content filter"),
        (completion(None, refusal="Not this."), "declined: 'Not this.'"),
    ],
    ids=["length", "open reasoning", "closed reasoning", "filter", "refusal"],
)
def test_drafts_and_refusals_are_neither_used_nor_cached(model, server, llm, answer, cause):
    server.script = [answer, f"<think>{reply(age=20)}</think>{reply(age=50)}"]
    with pytest.raises(TabtideError, match=cause):
        model.imputer(llm | {"attempts": 1})
    assert model.imputer(llm).answers["age"]["value"] == 50


def test_no_prompt_or_retry_depends_on_the_rows(model, server, llm, tmp_path):
    other = make_table(99, seed=9).drop(columns="y").assign(noise=0.0)
    other = other.assign(age=other.age * 1000, colour=other.colour + "-secret")
    for i, schema in enumerate([model.schema, Schema.fit(other)]):
        server.script = [reply(colour="mauve", income=None), reply(colour="pink")]
        with pytest.raises(UnsupportedError, match="'colour'"):
            replace(model, schema=schema).imputer(llm | {"cache": tmp_path / str(i)})
    assert len(server.requests) == 4
    assert server.requests[:2] == server.requests[2:]
    first = first_prompt(Description.read(llm["description"]))
    assert server.requests[0] == {"model": "any", "messages": [{"role": "user", "content": first}]}


def test_time_outs_and_server_errors_are_retried(model, server, llm):
    server.script = [None, 500, 429, reply()]
    model.imputer(llm | {"timeout": 1.5, "retries": 3})
    assert len(server.requests) == 4


@pytest.mark.parametrize("script", [[401], [503, 503], [b"<html>"], [b"{}"]])
def test_a_failed_call_names_the_endpoint_and_not_the_key(model, server, llm, script):
    server.script = list(script)
    with pytest.raises(TabtideError, match=llm["endpoint"]) as caught:
        model.imputer(llm | {"retries": 1})
    assert KEY not in str(caught.value)
    assert not server.script


def test_a_saved_adapter_needs_no_call_or_file_and_holds_no_key(model, server, llm, tmp_path):
    server.script = [reply()]
    adapter = tabtide.adapt(model, "source", imputer=llm)
    adapter.save(tmp_path / "adapter")
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*.*"))
    llm["description"].unlink()
    llm["cache"].rename(tmp_path / "elsewhere")
    pd.testing.assert_frame_equal(tabtide.load(tmp_path / "adapter").step(ROWS), adapter.step(ROWS))
    assert len(server.requests) == 1


def test_a_daily_state_calls_once(model, server, llm, tmp_path, cli):
    server.script = [reply()]
    model.save(tmp_path / "model")
    options = ["--state", tmp_path / "state", "--imputer", json.dumps(llm, default=str)]
    for day in range(2):
        ROWS[day::2].to_csv(table := tmp_path / f"{day}.csv", index=False)
        cli("predict", tmp_path / "model", table, "--out", tmp_path / f"p{day}.csv", *options)
    assert len(server.requests) == 1
    assert tabtide.load(tmp_path / "state").rows_seen == len(ROWS)


def grid(folder, imputer):
    make_table(200).to_csv(folder / "t.csv", index=False)
    spec = {
        "tasks": [{"table": str(folder / "t.csv"), "target": "y"}],
        "backbones": [{"name": "mlp", "width": 4, "epochs": 1}],
        "methods": ["source"],
        "imputers": [imputer],
        "decrements": [0.4, 0.8],
    }
    return run_spec(Spec.parse(spec), folder / "out")


def test_a_grid_calls_once_and_stores_no_key(server, llm, tmp_path):
    server.script = [reply()]
    assert grid(tmp_path, llm).accuracy.notna().all()
    assert len(server.requests) == 1
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_changed_reply_is_a_new_run(from_file, tmp_path):
    first, second = (grid(tmp_path, from_file(reply(age=age))) for age in (30, 60))
    assert set(first.run).isdisjoint(second.run)


def test_values_outside_the_source_are_counted_and_refused_unless_allowed(model, from_file):
    text = reply(age=90, colour="pink")
    with pytest.raises(UnsupportedError, match=r"2 of .* 5 values .* 'age', 'colour'"):
        model.imputer(from_file(text))
    adapter = tabtide.adapt(model, "source", imputer=from_file(text, outside="use"))
    assert adapter.insights()["imputer"]["outside"] == ["age", "colour"]
    expected = model.predict(ROWS.assign(age=90, colour="pink", member=True))
    pd.testing.assert_frame_equal(adapter.step(ROWS), expected)


@pytest.mark.parametrize("value", [True, "45", None, [45], float("nan"), 10**400, 17])
def test_only_a_finite_number_within_its_own_range_passes(described, value):
    with pytest.raises(ReplyError, match='"age"'):
        parse(reply(age=value), Description.read(described))


@pytest.mark.parametrize(
    "column, cells, answer, overlap",
    [
        (Number, [0, 10], ("number", [5, 20], 12), 0.25),
        (Number, [0, 1], ("number", [5, 20], 12), 0),
        (Category, ["a", "b", "c"], ("category", ["a", "b", "z"], "z"), 0.5),
        (
            Date,
            ["2020-01-01", "2020-01-03"],
            ("date", ["2020-01-02", "2020-01-05"], "2020-01-04"),
            0.25,
        ),
    ],
)
def test_overlap_is_intersection_over_union(column, cells, answer, overlap):
    given = dict(zip(("type", "range", "value"), answer, strict=True))
    found = compare(given, column.fit("c", pd.Series(cells).repeat(5)))
    assert (found.overlap, found.inside) == (pytest.approx(overlap), False)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({}, "exactly one"),
        ({"model": "gpt"}, "go together"),
        ({"reply": "nowhere.txt"}, "no reply file"),
        ({"reply": "recorded", "description": "nowhere.yaml"}, "no description file"),
        ({"endpoint": "http://me:secret@127.0.0.1/v1", "model": "m"}, "no password"),
        ({"endpoint": "http://127.0.0.1/v1?key=secret", "model": "m"}, "no password"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_called(settings, message):
    with pytest.raises(TabtideError, match=message) as caught:
        IMPUTERS.create("llm", **settings)
    assert "secret" not in str(caught.value)


def test_every_column_needs_a_description(model, described, from_file):
    with pytest.raises(UnsupportedError, match="needs a `description`"):
        model.imputer({"name": "llm", "reply": "recorded"})
    described.write_text(DESCRIPTION.replace("  noise: Loudness\n", ""))
    with pytest.raises(UnsupportedError, match="lacks the columns 'noise'"):
        model.imputer(from_file(reply()))


def test_a_users_text_stays_quoted_text(described):
    columns = {"no": {"meaning": '{goal}"\nStep 3', "categories": ["No", "007"]}}
    described.write_text(json.dumps({"background": "{0}", "goal": "g", "columns": columns}))
    text = first_prompt(Description.read(described))
    assert r'- "no": {"meaning": "{goal}\"\nStep 3", "categories": ["No", "007"]' in text


def test_the_command_prints_the_prompt_and_checks_a_reply(model, described, tmp_path):
    def command(*options):
        return CliRunner().invoke(app, ["prompt", str(described), *map(str, options)])

    assert command().stdout == first_prompt(Description.read(described))
    model.save(tmp_path / "model")
    (file := tmp_path / "reply.txt").write_text(reply(age=90))
    assert "1 of 5 values" in command("--reply", file, "--model", tmp_path / "model").stdout
    file.write_text(reply(age="old"))
    refused = command("--reply", file)
    assert isinstance(refused.exception, TabtideError)
    assert '"old" is not a number' in refused.stdout


@pytest.mark.parametrize("name", SHIPPED)
def test_each_recorded_reply_fills_its_table(name, data):
    source = task_source(load_task(name, data))
    imputer = IMPUTERS.create("llm", reply="recorded", outside="use")
    imputer.start(source.schema, None, 0)
    filled = imputer.fill(source.validation.rows.without(source.schema.names)).decode()
    assert set(filled.columns[filled.isna().any()]) <= set(imputer.insights()["outside"])
