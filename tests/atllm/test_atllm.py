"""ATLLM as a user meets it, on a tiny base."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tabtide
from keeper import Keeper
from tables import make_table
from tabtide.data.source import Source
from tabtide.errors import TabtideError
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask
from tiny_llm import make_base

TEST = make_table(300, (0.5, 0.5), seed=1)
BRIEF = {"epochs": 1, "epoch_steps": 2}


def train(table, tiny_llm, **settings):
    return tabtide.train(table, "y", "atllm", **tiny_llm | settings)


def fit(tiny_llm, distributed=None, **settings):
    source = Source.fit(make_table(100), make_table(20, seed=1), "y")
    return TrainingTask(source, {"name": "atllm", **tiny_llm, **settings}, 0, []).run(
        distributed or DistributedContext()
    )


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_it_learns_and_survives_saving(tiny_llm, lora_rank, tmp_path):
    table, test = (make_table(rows, seed=rows) for rows in (400, 100))
    for frame in (table, test):
        frame["y"] = np.where(frame["colour"] == "red", "yes", "no")
    lr = 1e-2 if lora_rank else 3e-3
    model = train(table[["colour", "member", "y"]], tiny_llm, lora_rank=lora_rank, lr=lr, epochs=4)
    rows = test.drop(columns="member")
    assert (model.predict(rows)["prediction"] == test["y"]).mean() > 0.95
    model.save(tmp_path)
    pd.testing.assert_frame_equal(tabtide.load(tmp_path).predict(rows), model.predict(rows))


def test_regression_on_anonymous_columns_is_finite_and_beats_the_mean(tiny_llm):
    x = np.random.default_rng(0).normal(size=(400, 2))
    table = pd.DataFrame(x).assign(y=1e6 + 1e3 * x[:, 0])
    model = train(table, tiny_llm, lora_rank=0, lr=3e-3, epochs=6)
    assert (model.predict(table)["prediction"] - table["y"]).std() < 0.9 * table["y"].std()
    extreme = pd.DataFrame({0: [np.inf, 1e300, np.nan]})
    assert model.predict(extreme)["prediction"].between(*table["y"].agg(["min", "max"])).all()


def test_plain_peft_gives_the_same_probabilities_from_the_saved_adapter(tiny_llm, tmp_path):
    import peft
    import transformers

    names = np.array(["low", "low risk", "low income", "quite another thing"])
    table = make_table(100).assign(y=np.resize(names, 100))
    model = train(table, tiny_llm, numbers="digits", epochs=1)
    model.save(tmp_path)
    [adapter] = tmp_path.glob("*/backbone")
    network = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llm["base"])

    @torch.no_grad()
    def likelihood(prompt, name):
        ids = torch.tensor([tokenizer.encode(f"{prompt} {name}\n")])
        each = network(ids).logits[0, :-1].log_softmax(dim=-1).gather(1, ids[0, 1:, None])
        return each[len(tokenizer.encode(prompt)) - 1 :].sum()

    prompts = map("".join, model.backbone.template.prompts(model.encode(table[:5])))
    expected = torch.tensor([[likelihood(p, name) for name in model.classes] for p in prompts])
    found = model.predict(table[:5]).drop(columns="prediction")
    np.testing.assert_allclose(np.log(found), expected.log_softmax(dim=1), atol=1e-3)


def test_a_row_gets_the_same_answer_whatever_rows_are_around_it(tiny_llm):
    atllm = fit(tiny_llm, **BRIEF)
    together = atllm.predict(pd.concat([TEST, TEST], ignore_index=True))
    assert together["p_yes"][:300].tolist() == together["p_yes"][300:].tolist()
    alone = pd.concat(atllm.predict(TEST[i : i + 1]) for i in range(5))
    np.testing.assert_allclose(alone["p_yes"], together["p_yes"][:5], atol=1e-5)


def test_bf16_and_recomputation_give_nearly_the_same_model(tiny_llm):
    exact = fit(tiny_llm, epochs=1, epoch_steps=5)
    rough = fit(tiny_llm, epochs=1, epoch_steps=5, precision="bf16", recompute=True)
    assert rough.backbone.scorer.dtype == torch.bfloat16
    np.testing.assert_allclose(rough.predict(TEST).p_yes, exact.predict(TEST).p_yes, atol=0.05)


def test_training_stops_early_and_keeps_its_best_epoch(tiny_llm):
    source = Source.fit(make_table(60, (0.9, 0.1)), make_table(20).assign(y="yes"), "y")
    settings = tiny_llm | {"epochs": 30, "epoch_steps": 5, "patience": 2, "masking": False}
    model = TrainingTask(source, {"name": "atllm", **settings}, 0, []).run(DistributedContext())
    losses = model.backbone.losses["validation"]
    assert len(losses) == np.argmin(losses) + 3 < 30
    kept = -model.backbone.outputs(source.validation.rows)[:, 1].mean()
    assert kept == pytest.approx(min(losses), abs=1e-4)


def test_one_worker_resumes_exactly(tiny_llm):
    unbroken = fit(tiny_llm, first := Keeper(), epochs=3, epoch_steps=3)
    resumed = fit(tiny_llm, second := Keeper(kept=first.kept[:1]), epochs=3, epoch_steps=3)
    assert second.kept == first.kept
    pd.testing.assert_frame_equal(resumed.predict(TEST), unbroken.predict(TEST), check_exact=True)


def test_divergence_is_reported(tiny_llm):
    with pytest.raises(TabtideError, match="diverged"):
        fit(tiny_llm, lora_rank=0, lr=1e30, **BRIEF)


def test_a_row_that_is_too_long_is_refused(tiny_llm, tmp_path):
    table = pd.DataFrame({"note": ["word " * 200, "short"] * 20, "x": 1.5, "y": [*"ab"] * 20})
    with pytest.raises(TabtideError, match=r"takes [\d,]+ tokens.*at most 256"):
        train(table, tiny_llm)

    narrow = make_base(tmp_path, max_position_embeddings=48)
    table = pd.DataFrame({"x": np.linspace(0, 1, 40), "y": [*"ab"] * 20})
    model = train(table, tiny_llm, base=narrow, numbers="digits", **BRIEF)
    with pytest.raises(TabtideError, match="at most 48"):
        model.predict(pd.DataFrame({"x": [1e29]}))


def altered(tiny_llm, folder, **config):
    """A copy of the tiny base whose configuration says something else."""
    path = shutil.copytree(tiny_llm["base"], folder / "base") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return path.parent


def test_a_model_that_is_too_large_is_refused_before_it_is_loaded(tiny_llm, tmp_path):
    base = altered(tiny_llm, tmp_path, vocab_size=10**11)
    with pytest.raises(TabtideError, match=r"needs at least [\d,]+ GiB.*smaller base"):
        fit(tiny_llm, base=str(base))


def test_a_model_with_code_of_its_own_is_refused(tiny_llm, tmp_path):
    base = altered(tiny_llm, tmp_path, model_type="novel", auto_map={"AutoConfig": "own.Config"})
    (base / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(TabtideError, match="no code of its own"):
        fit(tiny_llm, base=str(base))
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_refused(tiny_llm, tmp_path):
    base = altered(tiny_llm, tmp_path)
    (base / "model.safetensors").rename(base / "pytorch_model.bin")
    with pytest.raises(TabtideError, match="safetensors"):
        fit(tiny_llm, base=str(base))


def test_a_recurrent_model_is_refused(tiny_llm, tmp_path):
    import transformers

    transformers.MambaConfig(hidden_size=8, num_hidden_layers=1).save_pretrained(tmp_path)
    with pytest.raises(TabtideError, match="cannot read rows as a prefix tree"):
        fit(tiny_llm, base=str(tmp_path))


def test_a_gated_or_absent_model_says_what_to_do(tiny_llm, tmp_path, monkeypatch):
    with pytest.raises(TabtideError, match="a hub name or a folder"):
        fit(tiny_llm, base=str(tmp_path / "nowhere"))

    def gated(*args, **kwargs):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", gated)
    with pytest.raises(TabtideError, match=r"accept its licence.*HF_TOKEN.*gated repo"):
        fit(tiny_llm, base="someone/gated")


def test_a_base_that_changed_since_training_is_refused(tiny_llm, tmp_path):
    base = make_base(tmp_path / "base")
    fit(tiny_llm, base=base, **BRIEF).save(tmp_path / "model")
    make_base(Path(base), seed=1)
    with pytest.raises(TabtideError, match="not those that this model was trained on"):
        tabtide.load(tmp_path / "model").predict(TEST)
