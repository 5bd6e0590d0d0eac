"""ATLLM: a causal language model, fine-tuned on rows and on copies of them that lack columns."""
