"""Tiny random vision models with a tokenizer and a template, made and run by transformers."""

import json

import numpy as np
import torch
import transformers
from support import scripted, tiny

QWEN_MARKS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
MINICPM_MARKS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "image_start_token": "<image>",
    "image_end_token": "</image>",
    "slice_start_token": "<slice>",
    "slice_end_token": "</slice>",
    "image_id_start_token": "<image_id>",
    "image_id_end_token": "</image_id>",
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}"
    "OPEN<|{{ 'video' if part.type == 'video' else 'image' }}_pad|>CLOSE"
    "{% endif %}{% endfor %}{% endif %}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
TEXT = (
    tiny.COMMON
    | tiny.ODD
    | tiny.HYBRID
    | dict(max_position_embeddings=8192, bos_token_id=None, eos_token_id=257)
)
COLOURS = dict(image_mean=[0.5, 0.4, 0.6], image_std=[0.5, 0.3, 0.4])


def tokenizer_with(marks, **names):
    tokenizer = scripted.byte_tokenizer()
    tokenizer.add_special_tokens(marks)
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer, pad_token="<|end|>", extra_special_tokens=names
    )


def qwen(sparse=False, patch=4):
    tokenizer = tokenizer_with(QWEN_MARKS)
    names = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    tower = dict(depth=2, hidden_size=36, intermediate_size=50, num_heads=3, out_hidden_size=42)
    config = transformers.AutoConfig.for_model(
        "qwen3_5_moe" if sparse else "qwen3_5",
        text_config=TEXT | (tiny.EXPERTS if sparse else dict(intermediate_size=61)),
        vision_config=tower | dict(patch_size=patch, num_position_embeddings=49),
        **dict(zip(names, tokenizer.convert_tokens_to_ids(QWEN_MARKS), strict=True)),
    )
    settings = COLOURS | dict(patch_size=patch)
    size = lambda least, most: dict(shortest_edge=least * patch**2, longest_edge=most * patch**2)  # noqa: E731
    return config, transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(size=size(32, 400), **settings),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(size=size(32, 1000), **settings),
        chat_template=TEMPLATE.replace("OPEN", QWEN_MARKS[0]).replace("CLOSE", QWEN_MARKS[1]),
    )


def minicpm(mode="16x", patch=2, side=32):
    tokenizer = tokenizer_with(list(MINICPM_MARKS.values()), **MINICPM_MARKS)
    tower = dict(num_hidden_layers=3, hidden_size=30, intermediate_size=22, num_attention_heads=3)
    config = transformers.MiniCPMV4_6Config(
        text_config=TEXT | dict(model_type="qwen3_5_text", intermediate_size=61),
        vision_config=tower | dict(patch_size=patch, image_size=16 * patch, layer_norm_eps=1e-3),
        insert_layer_id=1,
        downsample_mode=mode,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
    )
    settings = COLOURS | dict(patch_size=patch, scale_resolution=side, downsample_mode=mode)
    return config, transformers.MiniCPMV4_6Processor(
        transformers.MiniCPMV4_6ImageProcessorPil(**settings),
        transformers.MiniCPMV4_6VideoProcessor(max_slice_nums=2, max_num_frames=4, **settings),
        tokenizer,
        chat_template=TEMPLATE.replace("OPEN", "").replace("CLOSE", ""),
    )


class Sighted:
    """`Sighted(folder).folder` is a Qwen3.5 that Weir can serve. Its replies are noise."""

    def __init__(self, folder, kind=qwen, **settings):
        config, self.processor = kind(**settings)
        self.model = tiny.randomise(
            transformers.AutoModelForImageTextToText.from_config(config, **tiny.PLAIN)
        )
        for parameter in self.model.parameters():
            if parameter.ndim > 3:  # Keeps the patches' embeddings no larger than their places'.
                parameter.data /= 2 * parameter[0].numel() ** 0.5
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)
        self.folder = folder

    def call_it(self, model_type):
        path = self.folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | dict(model_type=model_type)))
        return self

    def inputs(self, messages, **media):
        text = self.processor.tokenizer.apply_chat_template(
            messages, chat_template=self.processor.chat_template, add_generation_prompt=True, tokenize=False
        )
        return self.processor(text=[text], return_tensors="pt", **media)

    @torch.no_grad()
    def logits(self, inputs, positions=None):
        if "image_grid_thw" in inputs or "video_grid_thw" in inputs:
            return self.model(**inputs).logits[0].numpy()
        # MiniCPM's tower takes all the crops of a batch to be of one size, so they go one at a time.
        inner, tokens = self.model.model, inputs["input_ids"]
        rows = inner.get_input_embeddings()(tokens)
        for suffix, token in (("", inner.config.image_token_id), ("_videos", inner.config.video_token_id)):
            if (sizes := inputs.get("target_sizes" + suffix)) is not None:
                pixels = inputs["pixel_values" + suffix]
                crops = pixels.split((sizes.prod(-1) * pixels.shape[2]).tolist(), -1)
                seen = [
                    inner.get_image_features(c, s[None]).pooler_output[0]
                    for c, s in zip(crops, sizes, strict=True)
                ]
                rows[tokens == token] = torch.cat(seen)
        axes = None if positions is None else torch.tensor(np.array(positions).T[:, None])
        return self.model(inputs_embeds=rows, position_ids=axes).logits[0].numpy()
