"""LLM-IMPUTE with real software: `transformers serve` on loopback, and a model in this process."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tabtide.impute import IMPUTERS
from tabtide.impute.llm import chat
from tabtide.impute.llm.description import Description, locate
from tabtide.impute.llm.reply import ReplyError

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# The console script would also ask a registry for a newer version.
TRANSFORMERS = [sys.executable, "-c", "from transformers.cli.transformers import app; app()"]


@pytest.fixture(scope="module")
def weights():
    hub = pytest.importorskip("huggingface_hub")
    try:
        files = ["*.json", "*.safetensors"]
        return hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files, ignore_patterns="*/*"
        )
    except OSError as error:
        pytest.skip(f"SmolLM2 cannot be fetched: {error}")


@pytest.fixture
def endpoint(weights):
    for package in "openai", "fastapi", "uvicorn", "transformers":
        pytest.importorskip(package)
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    options = f"--host {host} --port {port} --device cpu --dtype float32".split()
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen([*TRANSFORMERS, "serve", weights, *options], env=environment) as server:
        try:
            while not listens(host, port):
                assert server.poll() is None, "The server did not start."
                time.sleep(0.2)
            yield f"http://{host}:{port}/v1"
        finally:
            server.kill()


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def test_a_real_server_answers_and_a_reply_cut_short_is_refused(endpoint, weights, tmp_path):
    ask = chat.remote(endpoint, weights, 300, 0, {"max_tokens": 12, "temperature": 0})
    assert "Paris" in ask(QUESTION).text
    with pytest.raises(ReplyError, match="cut off"):
        chat.consult(ask, Description.read(locate("iris")), 2, tmp_path / "reply.txt")
    assert not (tmp_path / "reply.txt").exists()


def test_a_local_model_gives_only_its_own_words(weights):
    reply = chat.local(weights, {"max_new_tokens": 8})(QUESTION)
    assert "Paris" in reply.text
    assert "What is" not in reply.text
    assert chat.local(weights, {"max_new_tokens": 2})(QUESTION).is_cut_off


def test_a_model_with_no_chat_template_is_refused(weights, tmp_path):
    for file in Path(weights).iterdir():
        if file.name != "tokenizer_config.json":
            (tmp_path / file.name).symlink_to(file)
    with pytest.raises(ValueError, match="no chat template"):
        chat.local(str(tmp_path), {})(QUESTION)


def test_a_folder_without_a_model_is_named(model, tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "d.yaml").write_text(
        f"{{background: b, goal: g, columns: {dict.fromkeys(model.schema.names, 'm')}}}"
    )
    settings = {"local_model": tmp_path, "description": tmp_path / "d.yaml", "cache": tmp_path}
    with pytest.raises(ValueError, match="Cannot load the language model"):
        IMPUTERS.create("llm", **settings).start(model.schema, None, 0)
