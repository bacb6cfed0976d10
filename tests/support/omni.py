"""A tiny Nemotron Omni. transformers has its three models but not the whole, so the joins are made here."""

import json

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support import sighted, sounds, tiny

MARKS = ["<image>", "<img>", "</img>", "<so_embedding>", "<so_start>", "<so_end>"]
PATCH, WIDTH = 4, 42
SIGHT = dict(hidden_size=48, num_hidden_layers=7, patch_size=PATCH, max_img_size=9 * PATCH)
HEARING = dict(
    hidden_size=36, num_hidden_layers=2, num_attention_heads=3, intermediate_size=22, num_mel_bins=128
)
HEARING |= dict(subsampling_conv_channels=10, scale_input=False, attention_bias=False, convolution_bias=False)
COLOURS = dict(norm_mean=sighted.COLOURS["image_mean"], norm_std=sighted.COLOURS["image_std"])


class SquaredReLU(torch.nn.Module):
    def forward(self, x):
        return x.relu() ** 2


def projector(inputs, epsilon):
    up, down = torch.nn.Linear(inputs, 30, bias=False), torch.nn.Linear(30, WIDTH, bias=False)
    module = tiny.randomise(
        torch.nn.Sequential(torch.nn.RMSNorm(inputs, epsilon), up, SquaredReLU(), down), inputs
    )
    module[0].weight.data += 1
    return module


def stored(model, folder, prefix):
    """Its tensors under the names that it is published with."""
    model.save_pretrained(folder)
    return {prefix + name: tensor for name, tensor in load_file(folder / "model.safetensors").items()}


class Omni:
    def __init__(self, folder):
        self.folder, self.tokenizer = folder, sighted.tokenizer_with(MARKS)
        self.tokenizer.chat_template = sighted.template(image="<image>", audio="<so_embedding>")
        self.text = tiny.make("nemotron-h", **sighted.CHAT)
        self.eyes = tiny.randomise(transformers.RadioModel(transformers.RadioConfig(**SIGHT, **COLOURS)))
        for name, parameter in self.eyes.named_parameters():
            if "layer_scale" in name:
                parameter.data.fill_(1)
        ears = transformers.ParakeetEncoder(transformers.ParakeetEncoderConfig(**HEARING))
        self.ears = sighted.randomise_towers(tiny.randomise(ears))
        for parameter in self.ears.subsampling.parameters():
            if parameter.ndim > 3:
                parameter.data *= 2 * parameter.shape[-1] ** 0.5
        self.seen, self.heard = projector(4 * 48, 1e-5), projector(36, 1e-5)
        self.save()

    def save(self):
        tensors = stored(self.eyes, self.folder, "vision_model.")
        tensors = {name: tensor for name, tensor in tensors.items() if "layer_scale" not in name}
        tensors |= stored(self.ears, self.folder, "sound_encoder.encoder.")
        tensors |= stored(self.text, self.folder, "language_model.")
        tensors |= self.seen.state_dict(prefix="mlp1.")
        for name, index in dict(norm=0, linear1=1, linear2=3).items():
            tensors[f"sound_projection.{name}.weight"] = self.heard[index].weight.data
        save_file(tensors, self.folder / "model.safetensors")
        config = dict(
            model_type="NemotronH_Nano_Omni_Reasoning_V3", downsample_ratio=0.5, force_image_size=9 * PATCH
        )
        config |= dict(
            architectures=[config["model_type"]],
            vision_config=dict(patch_size=PATCH, architectures=["RADIOModel"]),
        )
        config |= dict(llm_config=json.loads((self.folder / "config.json").read_text()))
        config |= dict(sound_config=self.ears.config.to_dict())
        (self.folder / "config.json").write_text(json.dumps(config))
        sizes = dict(min_num_patches=4, max_num_patches=4096)
        (self.folder / "preprocessor_config.json").write_text(json.dumps(COLOURS | sighted.COLOURS | sizes))
        self.tokenizer.save_pretrained(self.folder)

    def see(self, image):
        """For sides of an even number of patches, which are not resized."""
        pixels = torch.tensor(np.array(image.convert("RGB")) / 255, dtype=torch.float32).permute(2, 0, 1)
        grid = self.eyes(pixels[None]).features.reshape(1, image.height // PATCH, image.width // PATCH, -1)
        return self.seen(transformers.InternVLModel.pixel_shuffle(None, grid).flatten(0, 2))

    def hear(self, samples):
        features = transformers.ParakeetFeatureExtractor(feature_size=128)(
            samples, sampling_rate=sounds.RATE, return_tensors="pt"
        )
        out = self.ears(**features, output_attention_mask=True)
        return self.heard(out.last_hidden_state[out.attention_mask.bool()])

    @torch.no_grad()
    def read(self, messages, media):
        """The tokens and the logits. `media` has the images and the sounds in their order."""
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        ids, media, tokens, rows = self.tokenizer.convert_tokens_to_ids(MARKS), iter(media), [], []
        embed = lambda *row: self.text.get_input_embeddings()(torch.tensor(row))  # noqa: E731
        for token in self.tokenizer.encode(text):
            if token not in ids:
                tokens.append(token)
                rows.append(embed(token))
                continue
            item = next(media)
            own = self.see(item) if isinstance(item, Image.Image) else self.hear(item)
            tokens += [token + 1, *[token] * len(own), token + 2]
            rows += [embed(token + 1), own, embed(token + 2)]
        return tokens, self.text(inputs_embeds=torch.cat(rows)[None]).logits[0].numpy()
