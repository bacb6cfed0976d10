"""Tiny random sentence encoders, saved as sentence-transformers saves them, and their expected vectors."""

import json

import torch
import transformers
from support import tiny

from text.tokenizer import samples

CONTEXT = 70
SHAPE = dict(
    hidden_size=42, num_attention_heads=3, num_hidden_layers=2, intermediate_size=53, layer_norm_eps=1e-3
)
KINDS = {
    "bert": (transformers.BertModel, samples.wordpiece, dict(max_position_embeddings=CONTEXT)),
    "bert-with-head": (
        transformers.BertForMaskedLM,
        samples.wordpiece,
        dict(max_position_embeddings=CONTEXT),
    ),
    "xlm-roberta": (
        transformers.XLMRobertaModel,
        samples.unigram,
        dict(max_position_embeddings=CONTEXT + 2, pad_token_id=1, type_vocab_size=1),
    ),
}
TEXTS = ["", *(" ".join(text.split())[:40] for text in samples.make_texts(9, 150))]


class Encoder:
    def __init__(self, folder, kind="bert", pooling="mean", normalised=True):
        model_class, make_tokenizer, settings = KINDS[kind]
        self.folder, self.pooling, self.normalised, self.tokenizer = (
            folder,
            pooling,
            normalised,
            make_tokenizer(),
        )
        config = model_class.config_class(vocab_size=self.tokenizer.get_vocab_size(), **SHAPE, **settings)
        model = model_class(config).eval()
        tiny.randomise(model)
        model.save_pretrained(folder)
        self.model = model.base_model
        self.tokenizer.save(str(folder / "tokenizer.json"))
        self.write_modules("Transformer", "Pooling", *["Normalize"] * normalised)
        self.write("1_Pooling/config.json", {"pooling_mode": pooling})

    def write(self, name, value):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(value))

    def write_modules(self, *names):
        modules = [
            {"type": f"sentence_transformers.models.{name}", "path": f"{i}_{name}" if i else ""}
            for i, name in enumerate(names)
        ]
        self.write("modules.json", modules)

    @torch.no_grad()
    def vectors(self, texts, dimensions=None, length=CONTEXT):
        self.tokenizer.enable_truncation(length)
        found = []
        for encoding in self.tokenizer.encode_batch(texts):
            rows = self.model(torch.tensor([encoding.ids])).last_hidden_state[0]
            found.append(
                {"mean": rows.mean(0), "cls": rows[0], "lasttoken": rows[-1]}[self.pooling][:dimensions]
            )
        vectors = torch.stack(found)
        return (torch.nn.functional.normalize(vectors) if self.normalised else vectors).numpy()
