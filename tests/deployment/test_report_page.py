"""The report as a real browser draws it, and the page of the manual that leads to it."""

import re
import shlex
from pathlib import Path

import tabtide
from bookings import month
from browser import rendered
from tables import make_table
from tabtide.deployment.history import read_history
from tabtide.deployment.report_text import conclusions
from test_docs import blocks

MARKUP = "</script><img src=x onerror=document.title='ran'>"


def answers(state):
    return [conclusion.answer for conclusion in conclusions(read_history(state))]


def test_a_browser_draws_every_chart_and_keeps_names_as_text(tmp_path):
    def marked(table):
        return table.replace({"y": {"yes": MARKUP}}).rename(columns={"age": MARKUP})

    model = tabtide.train(marked(make_table(600)), "y", "lightgbm")
    live = tabtide.deploy(model, tmp_path / "state", id="id", by="shop")
    for number in (1, 2):
        live.step(marked(month(number, shop=MARKUP, shift=1)))
    live.learn(marked(month(1, shop=MARKUP)))
    page = rendered(live.report(), tmp_path)
    body = re.sub(r"<script>.*?</script>", "", page.partition("<body>")[2], flags=re.S)
    assert body.count('class="chart js-plotly-plot"') == 4
    assert "<title>ran</title>" not in page
    assert "<img" not in re.sub(r'"[^"]*"', "", body)
    assert "<td>&lt;/script&gt;&lt;img" in body


def test_the_answers_follow_the_evidence(deploy):
    live, prior = deploy(id="id", objective="accuracy"), (0.8, 0.2)
    assert "No rows have been served" in live.report().read_text()
    rows = month(1, 1500, prior)
    live.step(rows)
    assert answers(live.path) == ["Not known yet.", "Not known yet.", "None."]
    live.learn(rows)
    assert answers(live.path) == ["No.", "No clear difference.", "None."]
    rows = month(3, 1500, prior)
    live.step(rows)
    live.learn(rows.assign(y=rows["y"].mask(rows["noise"] > 0.5, "yes")))
    worse, _, blamed = answers(live.path)
    assert (worse, blamed) == ("Yes.", "noise.")
    rows = month(2, 1500, (0.5, 0.5))
    live.step(rows.drop(columns="age"))
    live.learn(rows)
    worse, _, blamed = answers(live.path)
    assert (worse, blamed) == ("Yes.", "age.")


def test_the_page_on_production_runs_and_shows_what_it_says(cli):
    names = {}
    for language, code in blocks("docs/production.md"):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                cli(*shlex.split(line)[1:])

    months = names["history"].set_index("period")
    accuracy, unadapted = months["accuracy"], months["unadapted_accuracy"]
    assert len(months) == 12
    assert accuracy["2025-05"] < accuracy["2025-04"] - 0.05
    assert accuracy["2025-10"] > max(accuracy["2025-05"], unadapted["2025-10"]) + 0.05
    assert months["suspect"][:5].tolist() == [""] * 4 + ["channel"]
    assert months["alerts"].tolist() == [""] * 10 + ["price: unit"] * 2
    assert accuracy["2025-11"] > unadapted["2025-11"] + 0.2
    assert "Is tabtide helping?</h2>\n<strong>Yes." in Path("state/report.html").read_text()
