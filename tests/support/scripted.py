"""A model that says what it is told to: each token is followed by the next one of a script."""

import json

import tokenizers
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is defined %}<think>{% if not enable_thinking %}</think>{{ '\\r' }}{% endif %}"
    "{% endif %}{% endif %}"
)
BYTES = bytes_to_unicode()


def save(folder, script, template=TEMPLATE, **generation):
    """`script` holds bytes and added tokens' texts, each once. Tokens outside it lead to its first."""
    vocabulary = {BYTES[byte]: byte for byte in range(256)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    ids = [i for part in script for i in (part if isinstance(part, bytes) else [tokenizer.token_to_id(part)])]
    assert len(set(ids)) == len(ids)

    size = 272  # The rows past the tokenizer's are padding, and score highest of all.
    config = transformers.LlamaConfig(
        vocab_size=size, hidden_size=size, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2,
        max_position_embeddings=256, bos_token_id=None, eos_token_id=tokenizer.token_to_id("<|end|>"),
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config)
    following = dict(zip(ids, ids[1:], strict=False))
    with torch.no_grad():
        for parameter in model.model.layers.parameters():
            parameter.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(size))
        model.lm_head.weight.zero_()
        for token in range(size):
            model.lm_head.weight[following.get(token, ids[0]), token] = 2
        model.lm_head.weight[tokenizer.get_vocab_size() :] = 3
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "generation_config.json").write_text(json.dumps(generation))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder
