"""Fine-tuning and prediction as they are usually written with transformers and peft.

Prompts are tokenised beforehand, and each batch is padded only to its own longest row.
"""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from tabtide.models.atllm.engine import BETAS, MAX_GRADIENT_NORM


def padded(sequences, value, side="right"):
    return pad_sequence([torch.tensor(s) for s in sequences], True, value, side)


class PlainLoop:
    """One padded batch a step, with the model's own loss on the answers."""

    def __init__(self, network, lr):
        self.network = network.train()
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, lr, BETAS, fused=True)

    def step(self, continuations):
        loss = self.network(
            input_ids=padded([prompt + answer for prompt, answer in continuations], 0),
            attention_mask=padded([(1,) * len(p + a) for p, a in continuations], 0),
            labels=padded(
                [(-100,) * len(prompt) + answer for prompt, answer in continuations], -100
            ),
            num_items_in_batch=len(continuations),
            use_cache=False,
        ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def generate(network, prompts, answers, batch_size=32):
    """Generate a class name for each prompt, and return its class and its log-probability.

    Decoding is held to the names and ends with the longest, so no token is wasted.
    """
    longest, classes, scores = max(map(len, answers)), [], []
    for start in range(0, len(prompts), batch_size):
        batch = prompts[start : start + batch_size]
        ids = padded(batch, 0, "left")

        def allowed(_, tokens, width=ids.shape[1]):
            said = tuple(tokens[width:].tolist())
            ahead = [a[len(said) :] for a in answers if a[: len(said)] == said]
            return [rest[0] for rest in ahead if rest] or [0]

        out = network.generate(
            input_ids=ids,
            attention_mask=padded([(1,) * len(prompt) for prompt in batch], 0, "left"),
            max_new_tokens=longest,
            do_sample=False,
            prefix_allowed_tokens_fn=allowed,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        steps = network.compute_transition_scores(out.sequences, out.logits, normalize_logits=True)
        for said, each in zip(out.sequences[:, ids.shape[1] :].tolist(), steps, strict=True):
            [chosen] = [k for k, a in enumerate(answers) if tuple(said[: len(a)]) == a]
            classes.append(chosen)
            scores.append(each[: len(answers[chosen])].sum().item())
    return np.array(classes), np.array(scores)
