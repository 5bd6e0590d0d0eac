"""Asking a language model: at an OpenAI-compatible endpoint, or in this process."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from tabtide import storage
from tabtide.errors import TabtideError, require
from tabtide.impute.llm.description import Description
from tabtide.impute.llm.prompt import first_prompt, retry_prompt
from tabtide.impute.llm.reply import ReplyError, parse

KEY_VARIABLE = "OPENAI_API_KEY"

Messages = list[dict[str, str]]
Chat = Callable[[Messages], str]


def consult(chat: Chat, description: Description, attempts: int, record: Path) -> dict[str, Any]:
    """The answers in the recorded reply; with none yet, ask until a reply passes, and record it."""
    record.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(record.with_suffix(".lock")):  # runs that start together share one call
        if not record.exists():
            storage.write_bytes(record, _converse(chat, description, attempts).encode())
    return parse(record.read_text("utf-8"), description)


def _converse(chat: Chat, description: Description, attempts: int) -> str:
    messages = [{"role": "user", "content": first_prompt(description)}]
    while True:
        reply, attempts = chat(messages), attempts - 1
        try:
            parse(reply, description)
        except ReplyError as error:
            if not attempts:
                raise
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": retry_prompt(error.problems)})
        else:
            return reply


def remote(endpoint: str, model: str, timeout: float, retries: int, options: Any) -> Chat:
    """A chat with an endpoint. The client retries time-outs, rate limits and server errors."""

    def chat(messages: Messages) -> str:
        openai = require("openai", "llm")
        key = os.environ.get(KEY_VARIABLE)
        limits = {"timeout": timeout, "max_retries": retries}
        try:
            # Local servers need no key, but the client insists on one.
            with openai.OpenAI(base_url=endpoint, api_key=key or "none", **limits) as client:
                response = client.chat.completions.create(
                    model=model, messages=messages, extra_body=options
                )
        except (openai.OpenAIError, ValueError) as error:
            # Some servers quote the key that they reject.
            cause = str(error).replace(key, "[key]") if key else error
            raise TabtideError(f"The call to {endpoint} failed: {cause}") from None
        if not getattr(response, "choices", None):
            raise TabtideError(f"{endpoint} did not answer with a chat completion.")
        return response.choices[0].message.content or ""

    return chat


def local(model: str, options: dict[str, Any]) -> Chat:
    """A chat with a transformers model, which is loaded when it is first asked."""

    @cache
    def generator() -> Any:
        transformers = require("transformers", "llm")
        try:
            return transformers.pipeline("text-generation", model, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise TabtideError(f"Cannot load the language model {model!r}: {error}") from None

    def chat(messages: Messages) -> str:
        settings = {"max_new_tokens": 4096, "do_sample": False} | options
        return generator()(messages, return_full_text=False, **settings)[0]["generated_text"]

    return chat
