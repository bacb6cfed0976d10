"""Tiny ONNX exports that torch.onnx traces from transformers' modules, with either of its exporters."""

import contextlib
import io
import re
import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from support import exports
from torch import nn
from transformers.models.glm5_next import modeling_glm5_next
from transformers.models.qwen3_5 import modeling_qwen3_5
from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe
from transformers.models.qwen3_next import modeling_qwen3_next


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.wrapped = model

    def forward(self, ids):
        return self.wrapped(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits


class Features(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.wrapped = model.model

    def forward(self, pixels, layout, *positions):
        seen = self.wrapped.get_image_features(
            pixels, layout, **dict(zip(["position_ids"], positions, strict=False))
        )
        rows = [seen.pooler_output] if torch.is_tensor(seen.pooler_output) else list(seen.pooler_output)
        return torch.cat(rows + list(getattr(seen, "deepstack_features", None) or []))


class Crops(nn.Module):
    """MiniCPM-V's tower as it is published for browsers: crops of one size, [n, 3, height, width], to tokens.
    transformers' own code fixes the sizes in a trace, so this calls the innermost modules itself."""

    def __init__(self, model):
        super().__init__()
        self.tower, self.merger = model.model.vision_tower, model.model.merger
        self.early = model.config.insert_layer_id

    @staticmethod
    def attend(attention, x):
        q, k, v = (
            projection(x).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        mixed = (q @ k.transpose(2, 3) * attention.scaling).softmax(-1) @ v
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    @staticmethod
    def squares(x, height, width):
        x = x.reshape(-1, height // 2, 2, width // 2, 2, x.shape[-1])
        return x.transpose(2, 3).reshape(-1, 4, x.shape[-1])

    def forward(self, pixels):
        embeddings, window = self.tower.embeddings, self.tower.vit_merger
        x = embeddings.patch_embedding(pixels)
        (count, _, height, width), side = x.shape, embeddings.num_patches_per_side
        borders = torch.arange(1, side) / side
        down, across = ((torch.arange(n)[:, None] / n >= borders).sum(1) for n in (height, width))
        x = (x.permute(0, 2, 3, 1) + embeddings.position_embedding(down[:, None] * side + across)).flatten(
            1, 2
        )
        for i, layer in enumerate(self.tower.encoder.layers):
            x = x + self.attend(layer.self_attn, layer.layer_norm1(x))
            x = x + layer.mlp(layer.layer_norm2(x))
            if i == self.early:
                x = self.squares(x, height, width)
                x = x + self.attend(window.self_attn, window.layer_norm1(x))
                x = x.mean(1) + window.linear_2(window.act(window.linear_1(window.pre_norm(x.flatten(1)))))
                x = x.reshape(count, -1, x.shape[-1])
        x = self.squares(self.tower.post_layernorm(x), height // 2, width // 2).flatten(1)
        return self.merger.mlp[0](x).reshape(count, -1, self.merger.mlp[0].linear_2.out_features)


def trace(module, inputs, free=(), newer=False, **options):
    """`free` are the axes of the first input that may have any size. `newer` chooses torch.export."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        for family in (
            modeling_qwen3_5,
            modeling_qwen3_5_moe,
            modeling_qwen3_next,
        ):  # ONNX has no triangular solver.
            recurrent = family.torch_recurrent_gated_delta_rule
            stack.enter_context(mock.patch.object(family, "torch_chunk_gated_delta_rule", recurrent))
        recurrent = modeling_glm5_next.recurrent_kimi_delta_attention  # It makes far fewer nodes.
        stack.enter_context(mock.patch.object(modeling_glm5_next, "chunk_kimi_delta_attention", recurrent))
        if newer:
            sizes = [{axis: torch.export.Dim.AUTO for axis in free}] + [None] * (len(inputs) - 1)
            return torch.onnx.export(module.eval(), inputs, dynamic_shapes=sizes).model_proto
        how = dict(input_names=["in"], dynamic_axes={"in": list(free)}, opset_version=17, dynamo=False)
        torch.onnx.export(module.eval(), inputs, out := io.BytesIO(), **how, **options)
    return onnx.load_from_string(out.getvalue())


def text(model, newer=False, **options):
    if hasattr(model, "set_experts_implementation"):  # The plain one loops over the experts that were picked.
        model.set_experts_implementation("batched_mm")
    return trace(Logits(model), (torch.tensor([[3, 1, 4, 1, 5]]),), [1], newer, **options)


def fuse_qkv(attention):
    parts = [attention._modules.pop(f"{x}_proj") for x in "qkv"]
    sizes, done = [part.out_features for part in parts], []
    attention.query_key_value = fused = nn.Linear(parts[0].in_features, sum(sizes), bias=False)
    fused.weight.data = torch.cat([part.weight for part in parts])

    def queries(x):
        done[:] = fused(x).split(sizes, -1)
        return done[0]

    attention.q_proj, attention.k_proj, attention.v_proj = queries, lambda _: done[1], lambda _: done[2]


def ling(model):
    """The trace of a stand-in for Ling 2.0 or 3.0, with the modules that their folders have."""
    changes = dict(
        self_attn="attention", embed_tokens="word_embeddings", e_score_correction_bias="expert_bias"
    )
    changes |= {"forget_gate[./]": "", "([fg])_a_proj": r"\1_proj"}
    for i, attention in enumerate(layer.self_attn for layer in model.model.layers):
        if not hasattr(attention, "conv1d"):
            changes[rf"(layers.{i}.attention.)o_proj"] = r"\1dense"
        if hasattr(attention, "q_norm"):
            fuse_qkv(attention)
            changes |= dict(q_norm="query_layernorm", k_norm="key_layernorm")
    export = exports.renamed(exports.Export(text(model), None), *changes.items())

    def change(node):
        for pattern in changes.items():
            node.name = re.sub(*pattern, node.name)
        if node.op_type != "Conv":
            return [node]
        layer, thirds = node.name.split("/")[-3], np.split(export.take(node.input[1]), 3)
        taps = [
            export.constant(f"model.{layer}.attention.{x}_conv1d.weight", third)
            for x, third in zip("qkv", thirds, strict=True)
        ]
        return [onnx.helper.make_node("Concat", taps, node.input[1:2], axis=0), node]

    return export.rewrite(change).model


def in_four_bits(graph, folder):
    quantiser = MatMulNBitsQuantizer(graph, block_size=32, is_symmetric=False, accuracy_level=1)
    quantiser.process()
    return exports.with_short_scales(exports.Export(quantiser.model.model, folder)).model


def run(graph, *inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return session.run(None, {one.name: x for one, x in zip(session.get_inputs(), inputs, strict=True)})[0]


def put(graph, folder, name="model"):
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    exports.save(onnx.load_from_string(graph.SerializeToString()), folder / f"onnx/{name}.onnx")
    return folder
