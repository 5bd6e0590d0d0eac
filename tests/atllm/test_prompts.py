"""From rows to text, to tokens, to prefix trees."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tables import make_table
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.errors import TabtideError
from tabtide.models.atllm.augmentation import augmented, for_validation, originals
from tabtide.models.atllm.prefix_tree import Continuation, build_trees
from tabtide.models.atllm.pretrained import PretrainedModel
from tabtide.models.atllm.prompts import PromptTokenizer
from tabtide.models.atllm.templates import GRADES, Template


def source_of(table):
    return Source.fit(table, table, "y")


def texts(table, rows=None, graded=False):
    source = source_of(table)
    rows = Rows.encode(source.schema, table if rows is None else rows)
    return ["".join(pieces) for pieces in Template.fit(source, graded).prompts(rows)]


@pytest.fixture(scope="module")
def base(tiny_llm):
    return PretrainedModel(tiny_llm["base"])


@pytest.fixture(scope="module")
def network(base):
    return base.network(torch.float32)


def prompter_of(source, base):
    return PromptTokenizer(Template.fit(source, graded=False), base.tokenizer(), base.max_tokens)


def test_a_row_is_a_list_that_leaves_absent_columns_out():
    table = pd.DataFrame({"age": [41, 7.5, None], "town": ["Oslo", "Oslo", "Rome"], "y": [*"aba"]})
    table = pd.concat([table] * 5, ignore_index=True)  # a model keeps no rare level
    assert texts(table)[:3] == [
        "Predict y (a or b) from this record: - town: Oslo. - age: 41. Answer:",
        "Predict y (a or b) from this record: - town: Oslo. - age: 7.5. Answer:",
        "Predict y (a or b) from this record: - town: Rome. - age: empty. Answer:",
    ]
    assert texts(table, table[["town"]])[2].endswith("record: - town: Rome. Answer:")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.123456789, 0.9], "0.123"),
        ([1.2e-7, 5e-7], "0.00000012"),
        ([59.91234, 59.91567], "59.9123"),
        ([1234567, 7654321], "1234567"),
        (["2024-05-01", "2023-01-09"], "2024-05-01"),
    ],
)
def test_a_value_keeps_the_digits_that_tell_rows_apart(values, expected):
    assert f" - x: {expected}. " in texts(pd.DataFrame({"x": values, "y": ["a", "b"]}))[0]


def test_grades_are_quintiles_and_leave_few_valued_numbers_alone():
    table = pd.DataFrame({"x": np.arange(50) ** 3, "n": [0, 1] * 25, "y": [*"ab"] * 25})
    prompts = texts(table, graded=True)
    for prompt, grade in zip(prompts[4::10], GRADES, strict=True):
        assert f" - x: {grade}." in prompt
        assert " - n: 0." in prompt


def test_a_quantity_is_the_expectation_of_its_grades():
    source = source_of(make_table(200, prior=None))
    template, labels = Template.fit(source, graded=False), source.train.labels
    likelihoods = np.log(template.soft_labels(labels) + 1e-300)
    expected = labels.clip(template.anchors[0], template.anchors[-1])
    np.testing.assert_allclose(template.outputs(likelihoods)[:, 0], expected, atol=1e-9)


def test_a_template_holds_no_single_rows_value():
    source = source_of(make_table(201, prior=None))
    template = Template.fit(source, graded=True)
    assert len(template.anchors) == len(GRADES) and template.bounds
    assert not np.isin(template.anchors, source.train.labels).any()
    for position, bounds in template.bounds.items():
        values = source.train.rows.cells[:, source.schema.starts[position]]
        assert 1 not in [np.sum(values == bound) for bound in bounds]


def test_cells_and_names_cannot_inject_special_tokens(base):
    table = pd.DataFrame({"<s>": ["</s>", "a\n<s>"] * 5, "y": ["</s>", "<s>"] * 5})
    source = source_of(table)
    prompter = prompter_of(source, base)
    special = set(prompter.tokenizer.all_special_ids)
    assert prompter.tokenizer.eos_token_id in prompter.tokenizer.encode("</s>")
    prompts = prompter.prompts(source.train.rows)
    assert " - <s>: </s>." in prompter.tokenizer.decode(prompts[0])
    for tokens in [*(prompt[1:] for prompt in prompts), *prompter.answers]:
        assert not special & set(tokens)


def test_no_answer_is_the_beginning_of_another(base):
    source = source_of(pd.DataFrame({"x": [1, 2], "y": ["low", "low risk"]}))
    short, long = prompter_of(source, base).answers
    assert long[: len(short)] != short


def test_classes_that_read_alike_are_refused(base):
    template = Template(instruction="", order=[0], cue="", answers=[" x²", " x2"])
    tokenizer = base.tokenizer()
    tokenizer.backend_tokenizer.normalizer = pytest.importorskip("tokenizers").normalizers.NFKC()
    with pytest.raises(TabtideError, match="Two classes both read as"):
        PromptTokenizer(template, tokenizer, base.max_tokens)


def test_a_pass_takes_each_row_once_in_batches_that_span_the_labels():
    train = source_of(make_table(64, (0.5, 0.5))).train
    batches = [originals(train, 8, step, seed=0) for step in range(8)]
    ages = np.concatenate([batch.rows.cells[:, 0] for batch in batches])
    assert sorted(ages) == sorted(train.rows.cells[:, 0])
    assert np.ptp([batch.labels.sum() for batch in batches]) <= 1


def test_copies_lack_random_columns_and_originals_stay_whole(base):
    source = source_of(make_table(400))
    whole = originals(source.train, 400, 0, seed=0)
    batch = augmented(whole, 3, np.random.default_rng(0))
    np.testing.assert_array_equal(batch.rows.cells[:400], whole.rows.cells)
    np.testing.assert_array_equal(batch.labels, np.tile(whole.labels, 4))
    absent = batch.rows.absent[400:]
    assert set(absent.sum(axis=1)) == {1, 2, 3, 4}
    np.testing.assert_allclose(absent.mean(axis=0), 0.5, atol=0.06)

    prompter = prompter_of(source, base)
    prompts, cue = prompter.prompts(batch.rows, batch.order), 2
    for original, copy in zip(prompts[:400] * 3, prompts[400:], strict=True):
        assert original[: len(copy) - cue] == copy[:-cue]


def test_validation_rows_lose_columns_only_with_masking():
    validation = source_of(make_table(20)).validation
    assert for_validation(validation, masking=True).rows.absent.any()
    assert for_validation(validation, masking=False).rows.absent is None


def tokens(most):
    return st.lists(st.integers(2, 4), min_size=1, max_size=most).map(tuple)


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(st.lists(st.builds(Continuation, tokens(120), tokens(3)), min_size=1), st.integers(1, 3))
def test_answers_in_a_tree_are_as_likely_as_in_sequences_of_their_own(
    network, continuations, workers
):
    trees = build_trees(continuations, "cpu", workers)
    in_trees = np.full(len(continuations), np.nan)
    assert len(trees) % workers == 0
    with torch.no_grad():
        for part in trees:
            in_trees[part.indices] = part.log_likelihoods(network, "cpu", torch.float32).numpy()
        for (prompt, answer), found in zip(continuations, in_trees, strict=True):
            logits = network(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
            expected = logits.log_softmax(dim=-1)[range(len(answer)), answer].sum()
            assert found == pytest.approx(expected.item(), abs=1e-3)


def test_what_continuations_share_is_read_once():
    prompts = [(1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 5)]
    [only] = build_trees(
        [Continuation(p, answer) for p in prompts for answer in [(6,), (7, 8)]], "cpu"
    )
    assert [token for token, _ in only.nodes] == [1, 2, 3, 4, 7, 5, 7]


def test_a_long_row_is_not_parted_from_its_copies():
    rows = [(first, *range(600)) for first in range(3)]
    continuations = [
        Continuation((*row[:kept], 999), (1,)) for row in rows for kept in (200, 400, 601)
    ]
    assert sum(len(part.nodes) for part in build_trees(continuations, "cpu")) <= 3 * 604
