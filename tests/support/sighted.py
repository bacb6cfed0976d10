"""Tiny random vision models with a tokenizer and a template, made and run by transformers."""

import copy
import json
import subprocess
import sys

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
    "OPEN{{ 'VIDEO' if part.type == 'video' else 'AUDIO' if 'audio' in part.type else 'IMAGE' }}CLOSE"
    "{% endif %}{% endfor %}{% endif %}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CHAT = tiny.COMMON | dict(max_position_embeddings=8192, bos_token_id=None, eos_token_id=257)
TEXT = CHAT | tiny.ODD | tiny.HYBRID
COLOURS = dict(image_mean=[0.5, 0.4, 0.6], image_std=[0.5, 0.3, 0.4])


def text_of(name, **changes):
    return copy.deepcopy(CHAT | tiny.MODELS[name][1] | changes)


def tokenizer_with(marks, **names):
    tokenizer = scripted.byte_tokenizer()
    tokenizer.add_special_tokens(marks)
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer, pad_token="<|end|>", extra_special_tokens=names
    )


def template(**marks):
    text = TEMPLATE
    for name, mark in (dict(open="", close="", image="<|image_pad|>", video="<|video_pad|>") | marks).items():
        text = text.replace(name.upper(), mark)
    return text


def qwen(sparse=False, patch=4, deepstack=False, flash=False, **changes):
    tokenizer = tokenizer_with(QWEN_MARKS)
    names = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    tower = dict(depth=2, hidden_size=36, intermediate_size=50, num_heads=3, out_hidden_size=42)
    text = TEXT | (tiny.EXPERTS if sparse else dict(intermediate_size=61))
    if deepstack:
        tower |= dict(depth=3, deepstack_visual_indexes=[0, 2])
        text = text_of("qwen3vlmoe" if sparse else "qwen3vl", num_hidden_layers=3)
    if flash:
        text = text_of("qwen4exp-moe", **changes)
    config = transformers.AutoConfig.for_model(
        ("qwen4_exp" if flash else "qwen3_vl" if deepstack else "qwen3_5") + "_moe" * sparse,
        text_config=text,
        vision_config=tower | dict(patch_size=patch, num_position_embeddings=49),
        **dict(zip(names, tokenizer.convert_tokens_to_ids(QWEN_MARKS), strict=True)),
    )
    settings = COLOURS | dict(patch_size=patch)
    size = lambda least, most: dict(shortest_edge=least * patch**2, longest_edge=most * patch**2)  # noqa: E731
    return config, transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessorPil(size=size(32, 400), **settings),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(size=size(32, 1000), **settings),
        chat_template=template(open=QWEN_MARKS[0], close=QWEN_MARKS[1]),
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
        chat_template=template(),
    )


def gemma_tokenizer():
    names = dict(image_token="<|image|>", boi_token="<|image>", eoi_token="<image|>")
    names |= dict(audio_token="<|audio|>", boa_token="<|audio>", eoa_token="<audio|>")
    tokenizer = tokenizer_with([*names.values(), "<|video|>"], **names)
    ids = {f"{kind}_token_id": tokenizer.vocab[f"<|{kind}|>"] for kind in ("image", "video", "audio")}
    return tokenizer, ids, template(image="<|image|>", video="<|video|>", audio="<|audio|>")


def gemma(small=True, patch=2):
    """The small ones hear, and bound their projections. In the large, an image's tokens see each other."""
    tokenizer, ids, chat = gemma_tokenizer()
    sight = dict(
        num_hidden_layers=2, hidden_size=28, intermediate_size=22, num_attention_heads=3, head_dim=12
    )
    sight |= dict(num_key_value_heads=3, patch_size=patch, position_embedding_size=900)
    hearing = dict(num_hidden_layers=2, hidden_size=36, num_attention_heads=3, output_proj_dims=26)
    hearing |= dict(subsampling_conv_channels=[128, 6], attention_logit_cap=50.0)
    config = transformers.Gemma4Config(
        text_config=text_of("gemma4-small")
        if small
        else text_of("gemma4", use_bidirectional_attention="vision"),
        vision_config=sight | dict(use_clipped_linears=small, standardize=not small),
        audio_config=hearing if small else None,
        **ids,
    )
    return config, transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessorPil(patch_size=patch, max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(patch_size=patch, num_frames=4),
        chat_template=chat,
    )


def diffusion_gemma():
    config, processor = gemma(small=False)
    text = copy.deepcopy(tiny.COMMON | tiny.GEMMA) | dict(
        final_logit_softcapping=30.0, use_bidirectional_attention="vision"
    )
    text |= dict(num_experts=7, top_k_experts=3, moe_intermediate_size=19, num_global_key_value_heads=1)
    text |= dict(sliding_window=70)  # It holds an image, as the real one does: see docs/diffusion.md.
    return transformers.DiffusionGemmaConfig(
        text_config=text,
        vision_config=config.vision_config,
        image_token_id=config.image_token_id,
        canvas_length=20,
    ), processor


def gemma_unified(patch=2):
    tokenizer, ids, chat = gemma_tokenizer()
    config = transformers.Gemma4UnifiedConfig(
        text_config=text_of("gemma4", use_bidirectional_attention="vision"),
        vision_config=dict(patch_size=patch, mm_embed_dim=42, output_proj_dims=42, mm_posemb_size=300),
        audio_config={"audio_embed_dim": 640},
        **ids,
    )
    return config, transformers.Gemma4UnifiedProcessor(
        transformers.Gemma4UnifiedAudioFeatureExtractor(),
        transformers.Gemma4UnifiedImageProcessor(patch_size=patch, max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4UnifiedVideoProcessor(patch_size=patch, num_frames=4),
        chat_template=chat,
    )


def glm(patch=4, **changes):
    tokenizer = tokenizer_with(["<|image|>", "<|video|>", "<|begin_of_image|>", "<|end_of_image|>"])
    tower = dict(
        depth=2, hidden_size=36, intermediate_size=50, num_heads=3, out_hidden_size=42, patch_size=patch
    )
    config = transformers.Glm5NextConfig(
        text_config=text_of("glm5next-moe", **changes),
        vision_config=tower | dict(projection_intermediate_size=29, swiglu_limit=1.5, rms_norm_eps=1e-3),
        image_token_id=tokenizer.vocab["<|image|>"],
    )
    images = transformers.Glm5NextImageProcessorPil(
        patch_size=patch, min_image_tokens=9, max_image_tokens=75, **COLOURS
    )
    chat = template(image="<|image|>", open="<|begin_of_image|>", close="<|end_of_image|>")
    return config, transformers.Glm5NextProcessor(
        images, tokenizer, transformers.Glm5NextVideoProcessor(), chat_template=chat
    )


def mistral(patch=4):
    tokenizer = tokenizer_with(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    tower = dict(num_hidden_layers=3, hidden_size=36, intermediate_size=22, num_attention_heads=3)
    config = transformers.Mistral3Config(
        text_config=text_of("mistral3", model_type="ministral3"),
        vision_config=tower
        | dict(model_type="pixtral", patch_size=patch, image_size=30 * patch, hidden_act="silu"),
        image_token_index=tokenizer.vocab["[IMG]"],
    )
    images = transformers.PixtralImageProcessorPil(
        size=dict(longest_edge=30 * patch), patch_size=patch, **COLOURS
    )
    return config, transformers.PixtralProcessor(images, tokenizer, patch, 2, template(image="[IMG]"))


def muse(patch=4):
    tokenizer = tokenizer_with(["<|patch|>", "<|image_start|>", "<|image_end|>", "<|video|>"])
    tower = dict(num_hidden_layers=5, hidden_size=36, intermediate_size=22, num_attention_heads=3)
    config = transformers.MuseGlimmerConfig(
        text_config=text_of("muse-glimmer"),
        vision_config=tower | dict(patch_size=patch, pos_emb_height=8, pos_emb_width=8),
        image_token_id=tokenizer.vocab["<|patch|>"],
        video_token_id=tokenizer.vocab["<|video|>"],
        out_hidden_size=4 * 36,
        projector_hidden_size=26,
    )
    settings = COLOURS | dict(patch_size=patch)
    return config, transformers.MuseGlimmerProcessor(
        transformers.MuseGlimmerImageProcessor(max_image_tokens=130, **settings),
        transformers.MuseGlimmerVideoProcessor(**settings),
        tokenizer,
        template(image="<|patch|>"),
    )


def randomise_towers(model):
    for parameter in model.parameters():
        if parameter.ndim > 3:  # Keeps the patches' embeddings no larger than their places'.
            parameter.data /= 2 * parameter[0].numel() ** 0.5
    for name, buffer in model.named_buffers():
        if name.endswith(("put_max", "put_min")):  # Near enough to be met.
            buffer.copy_((1 + torch.rand_like(buffer)) * (1 if name.endswith("max") else -1))
        elif name.endswith(("std_scale", "running_var")):
            buffer.copy_(0.5 + torch.rand_like(buffer))
        elif name.endswith(("std_bias", "running_mean")):
            buffer.copy_(0.3 * torch.randn_like(buffer))
    return model


class Sighted:
    """`Sighted(folder).folder` is a Qwen3.5 that Weir can serve. Its replies are noise."""

    def __init__(self, folder, kind=qwen, **settings):
        config, self.processor = kind(**settings)
        self.model = tiny.randomise(
            transformers.AutoModelForImageTextToText.from_config(config, **tiny.PLAIN)
        )
        tiny.save(randomise_towers(self.model), folder)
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
        config = self.model.config
        if config.model_type == "diffusion_gemma":
            # A prompt's logits, from the encoder under the masks that generating gives it.
            encoder = self.model.model.encoder
            rows = encoder.get_input_embeddings()(inputs["input_ids"])
            masks = encoder.create_masks_for_generate(
                config, rows, None, None, None, inputs["mm_token_type_ids"]
            )
            hidden = encoder(**dict(inputs, attention_mask=masks)).last_hidden_state
            return 30 * torch.tanh(self.model.lm_head(hidden)[0] / 30).numpy()
        if config.model_type == "gemma4" and config.audio_config:
            # Its attention takes the mask for booleans, so the eager one, of floats, would be inverted.
            self.model.model.audio_tower.config._attn_implementation = "sdpa"
        if config.model_type == "gemma4_unified":
            # As it generates. Left alone, `forward` lets an image's tokens see each other in every layer.
            rows = self.model.get_input_embeddings()(inputs["input_ids"])
            masks = self.model.create_masks_for_generate(
                config, rows, None, None, None, inputs["mm_token_type_ids"]
            )
            inputs = dict(inputs, attention_mask=masks)
        if not config.model_type.startswith("minicpm"):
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


# It runs apart, since it brings its own gguf package.
CONVERT = """
import json, sys
from pathlib import Path
source, folder, out = map(Path, sys.argv[1:])
sys.path[:0] = [str(source), str(source / "gguf-py")]
import conversion, gguf
config = json.loads((folder / "config.json").read_text())
name = conversion.get_model_architecture(config, conversion.ModelType.MMPROJ)
converter = conversion.get_model_class(name, mmproj=True)
converter._vit_hidden_size, converter._vit_num_layers = 48, 7  # It takes Omni's sizes for granted.
converter(folder, gguf.LlamaFileType.ALL_F32, out).write()
"""


def convert_towers(source, folder, out):
    """Writes an mmproj file with the converter in a checkout of llama.cpp."""
    subprocess.run([sys.executable, "-c", CONVERT, source, folder, out], check=True)
