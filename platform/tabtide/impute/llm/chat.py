"""Asking a language model: at an OpenAI-compatible endpoint, or in this process."""

import contextlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tabtide import storage
from tabtide.errors import TabtideError, require
from tabtide.impute.llm.description import Description
from tabtide.impute.llm.prompt import first_prompt, retry_prompt
from tabtide.impute.llm.reply import ReplyError, parse

KEY_VARIABLE = "OPENAI_API_KEY"
MAX_NEW_TOKENS = 4096


class Completion(NamedTuple):
    """A language model's reply."""

    text: str
    is_cut_off: bool
    """Whether it ended at the limit on its length. Any answer in it may then be a draft."""


Messages = list[dict[str, str]]
Chat = Callable[[Messages], Completion]


def consult(chat: Chat, description: Description, attempts: int, cached: Path) -> dict[str, Any]:
    """Return the answers of the cached reply, or ask until a reply is valid, and cache that."""
    with storage.lock(cached.with_suffix(".lock")):  # Runs that start together share one call.
        with contextlib.suppress(FileNotFoundError, ReplyError):
            return parse(cached.read_text("utf-8"), description)
        reply = _valid_reply(chat, description, attempts)
        storage.write_bytes(cached, reply.encode())
    return parse(reply, description)


def _valid_reply(chat: Chat, description: Description, attempts: int) -> str:
    messages = [{"role": "user", "content": first_prompt(description)}]
    while True:
        completion = chat(messages)
        attempts -= 1
        try:
            if completion.is_cut_off:
                raise ReplyError(["It was cut off at the limit on its number of tokens."])
            parse(completion.text, description)
        except ReplyError as error:
            if not attempts:
                raise
            messages.append({"role": "assistant", "content": completion.text})
            messages.append({"role": "user", "content": retry_prompt(error.problems)})
        else:
            return completion.text


def remote(endpoint: str, model: str, timeout: float, retries: int, options: Any) -> Chat:
    """A chat with an endpoint. The client retries time-outs, rate limits and server errors."""

    def chat(messages: Messages) -> Completion:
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
        choice = response.choices[0] if getattr(response, "choices", None) else None
        if choice is None or choice.message is None:
            raise TabtideError(f"{endpoint} did not answer with a chat completion.")
        if choice.message.refusal:
            raise TabtideError(f"The language model declined: {choice.message.refusal[:300]!r}")
        if choice.finish_reason == "content_filter":
            raise TabtideError(f"The content filter of {endpoint} stopped the reply.")
        return Completion(choice.message.content or "", choice.finish_reason == "length")

    return chat


def local(model: str, options: dict[str, Any]) -> Chat:
    """A chat with a transformers model, which is loaded when it is first asked."""

    @cache
    def pipeline() -> Any:
        transformers = require("transformers", "llm")
        try:
            # On CUDA, transformers would otherwise download kernels and run them.
            loaded = transformers.pipeline(
                "text-generation",
                model,
                trust_remote_code=False,
                model_kwargs={"use_kernels": False},
            )
        except (OSError, ValueError) as error:
            raise TabtideError(f"Cannot load the language model {model!r}: {error}") from None
        if not getattr(loaded.tokenizer, "chat_template", None):
            raise TabtideError(
                f"The language model {model!r} has no chat template. Name an instruction-tuned one."
            )
        return loaded

    def chat(messages: Messages) -> Completion:
        tokenizer, network = pipeline().tokenizer, pipeline().model
        settings = {"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False} | options
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = network.generate(**prompt.to(network.device), **settings)[0]
        reply = tokens[prompt["input_ids"].shape[1] :]
        text = tokenizer.decode(reply, skip_special_tokens=True)
        return Completion(text, len(reply) >= settings["max_new_tokens"])

    return chat
