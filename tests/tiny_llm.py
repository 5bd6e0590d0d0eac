"""A tiny Llama with random weights and a tokenizer of its own, so that no test downloads one."""

import pytest

WORDS = """Predict y from this record Answer or empty age income noise colour member red green blue
True False no yes maybe never always lowest low medium high highest"""


def make_base(folder, seed=0, **config):
    """Save the model into a folder, and return the folder's name."""
    transformers = pytest.importorskip("transformers")
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" - ".join(WORDS.split())], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)

    shape = {
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 256,
        "initializer_range": 0.15,
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape | config))
    network.save_pretrained(folder)
    return str(folder)


def quick_settings(folder):
    """The settings of an ATLLM that learns the made-up table in a second or two."""
    steps = {"epochs": 2, "epoch_steps": 20, "batch_size": 8, "lr": 1e-2}
    return {"base": make_base(folder), "numbers": "grades", "lora_rank": 4, **steps}
