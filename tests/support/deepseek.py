"""DeepSeek V4.1, which transformers lacks. Its reference is mlx-vlm, on the CPU."""

import importlib
import json
import re
import types

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import scripted

IMAGE = "<｜deepseek_image｜>"  # noqa: RUF001
TOWER = dict(hidden_size=36, num_attention_heads=3, num_hidden_layers=2, intermediate_size=50, patch_size=4)
TOWER |= dict(downsample_ratio=3, min_pixels=900, max_image_tokens=50)


def mlx(name):
    """One of mlx-vlm's modules. It is told not to round activations as the model's training did."""
    pytest.importorskip("mlx_vlm")
    importlib.import_module("mlx_vlm.models.deepseek_v41.fakequant").DISABLE = True
    importlib.import_module("mlx.core").disable_compile()  # Its generated C++ does not suit every compiler.
    return importlib.import_module(name)


def arrays(tensors):
    return {name: mlx("mlx.core").array(tensor.numpy()) for name, tensor in tensors.items()}


def drawn(shapes, seed):
    torch.manual_seed(seed)
    noise = {name: torch.randn(shape) for name, shape in shapes.items()}
    return {
        name: 1 + 0.3 * x
        if re.search(r"norm|_weight", name)
        else x * (0.3 if x.ndim == 1 else x.shape[-1] ** -0.5)
        for name, x in noise.items()
    }


def block_shapes(c, experts):
    """What a model's layers and a drafter's have in common."""
    width, inner, mixes = c.hidden_size, c.moe_intermediate_size, c.hc_mult * (2 + c.hc_mult)
    heads, ranks = c.num_attention_heads * c.head_dim, c.o_groups * c.o_lora_rank
    weights = {"attn_norm": (width,), "ffn_norm": (width,), "ffn.gate": (experts, width)}
    attention = dict(wq_a=(c.q_lora_rank, width), q_norm=(c.q_lora_rank,), wq_b=(heads, c.q_lora_rank))
    attention |= dict(wkv=(c.head_dim, width), kv_norm=(c.head_dim,))
    attention |= dict(wo_a=(ranks, heads // c.o_groups), wo_b=(width, ranks))
    weights |= {f"attn.{name}": shape for name, shape in attention.items()}
    for owner in ["shared_experts", *(f"experts.{i}" for i in range(experts))]:
        weights |= {f"ffn.{owner}.w{i}": (width, inner) if i == 2 else (inner, width) for i in (1, 2, 3)}
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    shapes |= {
        "attn.attn_sink": (c.num_attention_heads,),
        "ffn.gate.bias": (experts,),
        "ffn.gate.bias_vl": (experts,),
    }
    for half in "attn", "ffn":
        shapes |= {
            f"hc_{half}_fn": (mixes, c.hc_mult * width),
            f"hc_{half}_base": (mixes,),
            f"hc_{half}_scale": (3,),
        }
    return shapes


def layer_shapes(c, layer):
    width, own = c.hidden_size, {}
    if layer in c.kv_source_layer_ids:
        own |= {"compressor.wkv": (c.head_dim, width), "compressor.norm": (c.head_dim,)}
        own |= {"compressor.wgate": (c.head_dim, width)} if c.compress_ratios[layer] > 1 else {}
        own |= {"indexer.wk": (c.index_head_dim, c.head_dim), "indexer.k_norm": (c.index_head_dim,)}
    if layer in c.index_source_layer_ids:
        own["indexer.wq_b"] = c.index_n_heads * c.index_head_dim, c.q_lora_rank
        own["indexer.weights_proj"] = c.index_n_heads, width
    shapes = block_shapes(c, c.n_routed_experts) | {
        f"attn.{name}.weight": shape for name, shape in own.items()
    }
    if layer in c.engram_layer_ids:
        rows = (c.engram_max_ngram_size - 1) * c.engram_n_heads
        shapes["engram.embed.weight"] = (
            c.engram_num_embeddings[c.engram_layer_ids.index(layer)],
            c.engram_head_dim,
        )
        shapes["engram.wkv.weight"] = (c.hc_mult + 1) * width, rows * c.engram_head_dim
        shapes["engram.q_weight"] = shapes["engram.k_weight"] = c.hc_mult, width
    return shapes


def tower_shapes(width):
    own, inner = TOWER["hidden_size"], TOWER["intermediate_size"]
    biased = {"vision.patch_embed.proj": (own, 3 * TOWER["patch_size"] ** 2)}
    biased |= {"aligner.w1": (width, 9 * own), "aligner.w2": (width, width)}
    plain = {"vision.norm": (own,)}
    for stem in (f"vision.blocks.{i}." for i in range(TOWER["num_hidden_layers"])):
        biased |= {stem + "attn.wqkv": (3 * own, own), stem + "attn.wo": (own, own)}
        plain |= {stem + "norm1": (own,), stem + "norm2": (own,)}
        plain |= {stem + "mlp.w1": (2 * inner, own), stem + "mlp.w2": (own, inner)}
    shapes = {f"{name}.weight": shape for name, shape in (biased | plain).items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in biased.items()}
    return shapes | {f"image_{name}": (width,) for name in ("start", "end", "newline")}


class V41:
    """Answers what the tests ask of transformers' models. Its tensors have DeepSeek's own names."""

    def __init__(self, settings, tokenizer=None):
        self.tokenizer = tokenizer or scripted.byte_tokenizer()
        self.tokenizer.add_special_tokens([IMAGE])
        classes = mlx("mlx_vlm.models.deepseek_v41.engram").build_compressed_token_map(self.tokenizer)
        self.text = settings | dict(model_type="deepseek_v41_text", engram_compressed_vocab_size=classes[1])
        self.classes = classes[0] + [0] * (settings["vocab_size"] - len(classes[0]))
        self.tower = dict(TOWER)
        c = self.config = types.SimpleNamespace(**self.text)
        shapes = {f"{name}.weight": (c.vocab_size, c.hidden_size) for name in ("embed", "head")}
        shapes |= {"norm.weight": (c.hidden_size,)} | tower_shapes(c.hidden_size)
        for layer in range(c.num_hidden_layers):
            shapes |= {f"layers.{layer}.{name}": shape for name, shape in layer_shapes(c, layer).items()}
        self.tensors = drawn(shapes, 0)
        self.lm_head = types.SimpleNamespace(weight=self.tensors["head.weight"])

    @property
    def settings(self):
        image = self.tokenizer.token_to_id(IMAGE)
        return dict(
            model_type="deepseek_v41", text_config=self.text, vision_config=self.tower, image_token_id=image
        )

    def save_pretrained(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.settings))
        self.tokenizer.save(str(folder / "tokenizer.json"))
        save_file(self.tensors, folder / "model.safetensors")

    def reference(self):
        family, engram = (mlx(f"mlx_vlm.models.deepseek_v41{part}") for part in ("", ".engram"))
        model = family.Model(family.ModelConfig.from_dict(self.settings))
        model.load_weights(list(model.sanitize(arrays(self.tensors)).items()))
        model.aligner.act = mlx("mlx.nn").GELU()  # The exact one, as DeepSeek has it.
        text = model.language_model
        text.engram_hash = engram.NgramHashState(model.config, text.layout, token_map=self.classes)
        return model

    def read(self, tokens, images=()):
        """The tokens once each image has its rows, and their logits."""
        mx, model = mlx("mlx.core"), self.reference()
        spans = None
        if images:
            processing = mlx("mlx_vlm.models.deepseek_v41.processing_deepseek_v41")
            tokens, _, spans = processing.prepare_vl_inputs(tokens, images, model.config)
        ids = mx.array([tokens])
        of_images = ids == (model.config.image_token_id if images else -1)
        return tokens, np.array(model(ids, spans and [spans], image_mask=of_images).logits[0])

    def model(self, tokens, **settings):
        """All but the head."""
        text = self.reference().language_model
        text.head = lambda hidden: hidden
        out = text(mlx("mlx.core").array(tokens.numpy()), **settings)
        last, *streams = (torch.tensor(np.array(x)) for x in (out.logits, *(out.hidden_states or [])))
        return types.SimpleNamespace(last_hidden_state=last, streams=streams)

    def __call__(self, tokens, **_):
        return types.SimpleNamespace(logits=torch.tensor(self.read(tokens[0].tolist())[1])[None])


# GGUF's names, within a layer or outside any.
NAMES = {"embed": "token_embd", "head": "output", "norm": "output_norm", "ffn.gate": "ffn_gate_inp"}
NAMES |= {"ffn.gate.bias": "exp_probs_b.bias", "ffn.gate.bias_vl": "exp_probs_b_vl.bias"}
NAMES |= {f"ffn.shared_experts.w{i}": f"ffn_{x}_shexp" for i, x in enumerate(("gate", "down", "up"), 1)}
NAMES |= {f"ffn.experts.w{i}": f"ffn_{x}_exps" for i, x in enumerate(("gate", "down", "up"), 1)}
NAMES |= {f"attn.w{x}": f"attn_{x}" for x in ("q_a", "q_b", "kv")} | {
    f"attn.wo_{x}": f"attn_output_{x}" for x in "ab"
}
NAMES |= {"attn.q_norm": "attn_q_a_norm", "attn.kv_norm": "attn_kv_a_norm", "attn.attn_sink": "attn_sinks"}
NAMES |= {f"attn.compressor.{x}": f"attn_compressor_{x.removeprefix('w')}" for x in ("wkv", "wgate", "norm")}
NAMES |= {"attn.indexer.wk": "indexer.attn_k", "attn.indexer.wq_b": "indexer.attn_q_b"}
NAMES |= {"attn.indexer.k_norm": "indexer.k_norm", "attn.indexer.weights_proj": "indexer.proj"}
NAMES |= {"engram.embed": "engram_embd", "engram.wkv": "engram_wkv"}
NAMES |= {"engram.q_weight": "engram_q", "engram.k_weight": "engram_k"}


def gguf_tensors(tensors, prefix, own_prefix, names):
    """Those of the layers after `prefix`, with their experts stacked."""
    found = {}
    for name, tensor in tensors.items():
        if match := re.fullmatch(rf"{prefix}\.(\d+)\.(.*?)(?:\.weight)?", name):
            stem = re.sub(r"experts\.\d+", "experts", match[2])
            stem = names.get(stem, stem)
            own = f"{own_prefix}.{match[1]}.{stem}" + ".weight" * (not stem.endswith(".bias"))
            found.setdefault(own, []).append(tensor)
    return {name: torch.stack(parts) if "_exps" in name else parts[0] for name, parts in found.items()}


def write_gguf(path, architecture, settings, tensors):
    kinds, writer = gguf.GGUFValueType, gguf.GGUFWriter(path, architecture)
    for key, value in settings.items():
        wide = isinstance(value, list) and isinstance(value[0], int) and max(value) >= 2**31
        writer.add_key_value(key, value, kinds.get_type(value), kinds.UINT64 if wide else None)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def prefixed(**groups):
    """Two underscores stand for a dot."""
    return {
        f"{group.replace('__', '.')}.{key}": value for group in groups for key, value in groups[group].items()
    }


def text_settings(c):
    own = dict(block_count=c.num_hidden_layers, context_length=c.max_position_embeddings)
    own |= dict(embedding_length=c.hidden_size, expert_count=c.n_routed_experts, expert_gating_func=4)
    own |= dict(expert_used_count=c.num_experts_per_tok, expert_feed_forward_length=c.moe_intermediate_size)
    own |= dict(expert_weights_scale=c.routed_scaling_factor, expert_shared_count=1, hash_layer_count=0)
    own["swiglu_clamp_exp"] = [c.swiglu_limit] * c.num_hidden_layers
    attention = dict(head_count=c.num_attention_heads, key_length=c.head_dim, q_lora_rank=c.q_lora_rank)
    attention |= dict(layer_norm_rms_epsilon=c.rms_norm_eps, sliding_window=c.sliding_window)
    attention |= dict(output_group_count=c.o_groups, output_lora_rank=c.o_lora_rank)
    attention |= dict(compress_ratios=c.compress_ratios, compress_rope_freq_base=c.compress_rope_theta)
    yarn = c.rope_scaling
    return own | prefixed(
        attention=attention,
        attention__indexer=dict(head_count=c.index_n_heads, key_length=c.index_head_dim, top_k=c.index_topk),
        hyper_connection=dict(count=c.hc_mult, sinkhorn_iterations=c.hc_sinkhorn_iters, epsilon=c.hc_eps),
        rope=dict(dimension_count=c.qk_rope_head_dim, freq_base=c.rope_theta),
        rope__scaling=dict(
            type="yarn",
            factor=yarn["factor"],
            original_context_length=yarn["original_max_position_embeddings"],
        ),
    )


def write_text(model, path, earlier):
    """As llama.cpp's converter lays it out, or else as the files published before it, which cannot see."""
    c, hashing = model.config, model.reference().language_model.engram_hash
    multipliers, sizes, offsets = (
        x.flatten().tolist() for x in (hashing._multipliers, hashing._primes, hashing._offsets)
    )
    tensors = gguf_tensors(model.tensors, "layers", "blk", NAMES)
    tensors |= {
        f"{NAMES[name]}.weight": model.tensors[f"{name}.weight"] for name in ("embed", "head", "norm")
    }
    candidates = dict(
        candidate_block_size=c.candidate_block_size, candidate_top_k_blocks=c.candidate_topk_blocks
    )
    settings = text_settings(c) | {"engram.token_map": model.classes}
    if earlier:
        tensors = {name: tensor for name, tensor in tensors.items() if "_vl" not in name}
        engram = dict(
            layer_ids=c.engram_layer_ids, max_ngram_size=c.engram_max_ngram_size, pad_id=hashing.pad_id
        )
        engram |= dict(head_count=c.engram_n_heads, key_length=c.engram_head_dim)
        settings |= prefixed(
            engram=engram | dict(multipliers=multipliers, primes=sizes, offsets=offsets),
            attention=candidates | dict(candidate_source_layer_id=c.candidate_source_layer_id),
        )
    else:
        stems = [f"blk.{layer}.engram_" for layer in c.engram_layer_ids]
        tensors["per_layer_token_embd.weight"] = torch.cat(
            [tensors.pop(stem + "embd.weight") for stem in stems]
        )
        for stem in stems:
            tensors[stem + "kv.weight"] = tensors.pop(stem + "wkv.weight")
            tensors[stem + "gate.weight"] = tensors.pop(stem + "q.weight") * tensors.pop(stem + "k.weight")
        ple = dict(
            layers=c.engram_layer_ids, ngram_size=c.engram_max_ngram_size, heads_per_ngram=c.engram_n_heads
        )
        ple |= dict(layer_multipliers=multipliers, head_vocab_sizes=sizes)
        settings |= dict(embedding_length_per_layer_input=c.engram_head_dim) | prefixed(
            ple=ple | dict(head_offsets=np.cumsum([0, *sizes[:-1]]).tolist()),
            engram=dict(pad_token_id=c.engram_pad_token_id),
            attention__indexer=candidates | dict(candidate_source_layer=c.candidate_source_layer_id),
        )
    words = [model.tokenizer.id_to_token(i) or f"[PAD{i}]" for i in range(c.vocab_size - 1)]
    words.append("~~")  # GGUF has no empty list, so there must be a merge.
    kinds = [1] * 256 + [3] * (c.vocab_size - 257) + [1]
    vocabulary = dict(model="gpt2", pre="gpt-2", tokens=words, merges=["~ ~"], token_type=kinds)
    return write_gguf(path, "deepseek41", prefixed(deepseek41=settings, tokenizer__ggml=vocabulary), tensors)


def write_mmproj(model, path):
    """With llama.cpp's names."""
    names = {"vision.patch_embed.proj": "v.patch_embd", "vision.norm": "v.post_ln", "vision.blocks": "v.blk"}
    names |= {
        "norm1": "ln1",
        "norm2": "ln2",
        "attn.wqkv": "attn_qkv",
        "attn.wo": "attn_out",
        "mlp.w2": "ffn_down",
    }
    names |= {"aligner.w": "mm.", "image_newline": "v.image_newline"}
    names |= {f"image_{end}": f"v.token_embd.img_{end}" for end in ("start", "end")}
    tensors, side = {}, TOWER["patch_size"]
    for name in tower_shapes(1):
        own = re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], name)
        tensors[own] = model.tensors[name]
        if "mlp.w1" in own:
            halves = (own.replace("mlp.w1", half) for half in ("ffn_gate", "ffn_up"))
            tensors |= zip(halves, tensors.pop(own).chunk(2), strict=True)
    tensors["v.patch_embd.weight"] = tensors["v.patch_embd.weight"].unflatten(1, (3, side, side))
    vision = dict(embedding_length=TOWER["hidden_size"], feed_forward_length=TOWER["intermediate_size"])
    vision |= dict(
        block_count=TOWER["num_hidden_layers"], patch_size=side, image_min_pixels=TOWER["min_pixels"]
    )
    settings = prefixed(
        clip=dict(projector_type="deepseek41v"),
        clip__vision=vision | dict(projection_dim=model.config.hidden_size),
        clip__vision__attention=dict(head_count=TOWER["num_attention_heads"]),
    )
    return write_gguf(path, "clip", settings, tensors)


def write_companion(model, path):
    """As TensorSharp prepares it for the earlier files."""
    names = [*tower_shapes(1), *(name for name in model.tensors if name.endswith("bias_vl"))]
    settings = prefixed(deepseek41__vision=TOWER | dict(max_wh_ratio=0))
    return write_gguf(path, "deepseek41_vision", settings, {name: model.tensors[name] for name in names})
