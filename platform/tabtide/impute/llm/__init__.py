"""LLM-IMPUTE: a language model proposes a value for each column from a description alone."""
