"""Tiny ONNX exports. onnxruntime-genai's builder makes the graphs, and onnxruntime runs them."""

import copy
import functools
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import transformers
from onnx import helper, numpy_helper
from onnxruntime_genai.models import builder
from support import tiny

BLOCK = 64  # Of a rotation.


@dataclass
class Export:
    model: onnx.ModelProto
    config: Path

    def constant(self, name, array):
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def take(self, name):
        (found,) = (one for one in self.model.graph.initializer if one.name == name)
        self.model.graph.initializer.remove(found)
        return numpy_helper.to_array(found)

    def rewrite(self, change):
        """`change` gives the nodes that replace one."""
        nodes = [new for node in self.model.graph.node for new in change(node)]
        self.model.graph.CopyFrom(
            helper.make_graph(
                nodes, "g", *(getattr(self.model.graph, part) for part in ("input", "output", "initializer"))
            )
        )
        return self


SMALL = dict(hidden_size=64, head_dim=32, num_attention_heads=4, intermediate_size=64)  # Of whole blocks.
GEMMA = SMALL | dict(global_head_dim=64, attention_k_eq_v=True, num_global_key_value_heads=1)
SIXTEENS = dict(hidden_size=96, num_attention_heads=6)
YARN = dict(rope_type="yarn", rope_theta=1.5e5, factor=2.0, original_max_position_embeddings=4096)
YARN |= dict(truncate=False, beta_fast=32.0, beta_slow=1.0)
CHANGES = {
    "lfm2": SIXTEENS,
    "lfm2moe": SIXTEENS | dict(moe_intermediate_size=32, intermediate_size=64),
    "qwen2": SIXTEENS,
    "granite": SMALL,
    "ernie": SMALL,
    "hunyuan-dense": SMALL,
    # The builder's YaRN for this family is not quite transformers'.
    "mistral3": SMALL
    | dict(
        model_type="ministral3",
        rope_parameters=dict(
            rope_type="default",
            rope_theta=2000.0,
            original_max_position_embeddings=4096,
            llama_4_scaling_beta=0.1,
        ),
    ),
    "qwen3vl": SMALL | dict(rope_parameters=dict(rope_theta=2000.0, mrope_section=[6, 5, 5])),
    "granite-h": SMALL | dict(layer_types=["attention"] * 3, position_embedding_type="rope", mamba_n_heads=8),
    "gemma4": GEMMA,
    "gemma4-moe": GEMMA | dict(moe_intermediate_size=32),
    "gpt-oss-moe": SMALL | dict(max_position_embeddings=8192, rope_parameters=YARN),
}
QWEN = dict(
    vision_config=dict(depth=1, hidden_size=32, intermediate_size=32, num_heads=2, out_hidden_size=256)
)
# The builder takes these only as part of a whole.
WHOLES = {
    "qwen35-blocked": ("qwen3_5", QWEN),
    "qwen35moe-blocked": ("qwen3_5_moe", QWEN),
    "mistral3": (
        "mistral3",
        dict(vision_config=dict(model_type="pixtral", num_hidden_layers=1, hidden_size=64)),
    ),
    "gemma4": ("gemma4_unified", {}),
    "gemma4-moe": ("gemma4", {}),
}


def make(name, tied):
    changes = CHANGES.get(name, {}) | dict(tie_word_embeddings=tied)
    if name not in WHOLES:
        return tiny.make(name, **changes)
    kind, more = WHOLES[name]
    text = copy.deepcopy(tiny.COMMON | tiny.MODELS[name][1] | changes)
    config = transformers.AutoConfig.for_model(kind, text_config=text, tie_word_embeddings=tied, **more)
    return tiny.randomise(transformers.AutoModelForImageTextToText.from_config(config))


def older_config(*args, **options):
    """The builder expects Gemma's two shapes of head where earlier versions of transformers kept them."""
    config = transformers.AutoConfig.from_pretrained(*args, **options)
    if config.model_type.startswith("gemma4"):
        text = config.text_config
        full = text.per_layer_config[text.layer_types.index("full_attention")]
        config.allow_global_per_layer_attribute_access = text.allow_global_per_layer_attribute_access = True
        text.global_head_dim, text.num_global_key_value_heads = full.head_dim, full.num_key_value_heads
    return config


def build(model, folder, precision="fp32", tied=False):
    """`model` may be a tiny one's name. The builder's own file is `folder`/built/model.onnx."""
    model = make(model, tied) if isinstance(model, str) else model
    source, out, cache = (str(folder / part) for part in ("source", "built", "cache"))
    model.save_pretrained(source)
    tokenizer = mock.patch.object(transformers.AutoTokenizer, "from_pretrained")
    with (
        tokenizer,
        mock.patch.object(builder, "AutoConfig", mock.Mock(from_pretrained=older_config)),
        mock.patch.object(builder.Model, "save_processing"),
        mock.patch.object(builder.Model, "make_genai_config"),
    ):
        options = builder.parse_extra_options(
            "m", source, out, precision, "cpu", cache, ["hf_token=false", "accuracy_level=1"]
        )
        builder.create_model(None, source, out, precision, "cpu", cache, **options)
    return Export(onnx.load(f"{out}/model.onnx"), Path(shutil.copy(f"{source}/config.json", out)))


def with_experts(folder):
    """The builder has no Qwen3 with experts, so this puts its nodes for a mixture in its dense graph."""
    export = build(make("qwen3-blocked", False), folder)
    model = tiny.make(
        "qwen3moe", **tiny.MODELS["qwen3-blocked"][1], moe_intermediate_size=32, mlp_only_layers=[]
    )
    model.config.save_pretrained(export.config.parent)
    export.constant("by_expert", np.array([-1, model.config.num_experts]))

    def change(node):
        if not (found := re.fullmatch(r"/model/layers.(\d+)/mlp/down_proj/MatMul", node.name)):
            return [] if "/mlp/" in node.name else [node]
        mlp, own = model.model.layers[int(found[1])].mlp, f"model.layers.{found[1]}.moe"
        source = f"/model/layers.{found[1]}/post_attention_layernorm/output_0"
        paired = mlp.experts.gate_up_proj.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        parts = {
            "router.MatMul": mlp.gate.weight.T,
            "experts.gate_up_proj": paired,
            "experts.down_proj": mlp.experts.down_proj,
        }
        router, first, second = (export.constant(f"{own}.{k}.weight", v.detach()) for k, v in parts.items())
        how = dict(k=mlp.gate.top_k, normalize_routing_weights=int(mlp.gate.norm_topk_prob), swiglu_fusion=1)
        how |= dict(
            activation_type="swiglu", activation_alpha=1.0, activation_beta=0.0, domain="com.microsoft"
        )
        return [
            helper.make_node("MatMul", [source, router], [f"{own}/scores"]),
            helper.make_node("Reshape", [f"{own}/scores", "by_expert"], [f"{own}/rows"]),
            helper.make_node("MoE", [source, f"{own}/rows", first, "", second, ""], node.output, **how),
        ]

    for name in [one.name for one in export.model.graph.initializer if ".mlp." in one.name]:
        export.take(name)
    return export.rewrite(change)


def hadamard(size):
    return np.array([[(-1) ** (i & j).bit_count() for j in range(size)] for i in range(size)], np.float32)


def rotated(export, matrix=None):
    """Signs and a Hadamard matrix before each wide projection, and their inverse after the embedding."""
    rng = np.random.default_rng(3)
    shapes = {one.name: one.dims for one in export.model.graph.initializer}
    export.constant("H", hadamard(BLOCK) / BLOCK**0.5 if matrix is None else matrix)
    export.constant("blocks", np.array([0, 0, -1, BLOCK]))
    export.constant("rows", np.array([0, 0, -1]))

    def steps(name, source, width, inverse):
        signs = export.constant(f"{name}/signs", rng.choice(np.float32([-1, 1]), width))
        turn = [("Reshape", "blocks"), ("MatMul", "H"), ("Reshape", "rows")]
        for i, (op, constant) in enumerate([*turn, ("Mul", signs)] if inverse else [("Mul", signs), *turn]):
            yield helper.make_node(op, [source, constant], [source := f"{name}/{i}"], f"{name}/{op}{i}")

    def change(node):
        if node.name.endswith("embed_tokens/Gather"):
            after = list(steps(node.name, f"{node.name}/stored", shapes[node.input[0]][1], True))
            after[-1].output[0], node.output[0] = node.output[0], f"{node.name}/stored"
            return [node, *after]
        if node.op_type != "MatMul" or shapes[node.input[1]][1] < BLOCK:
            return [node]
        before = list(steps(node.name, node.input[0], shapes[node.input[1]][0], False))
        node.input[0] = before[-1].output[0]
        return [*before, node]

    return export.rewrite(change)


def factored(export, sides=(8, 16), between=None):
    """As Ternary Bonsai 2 is published: a rotation by two factors, shared by the projections of one input,
    and weights named after their nodes. `between` is a shape to take between the two products."""
    rng, size = np.random.default_rng(3), sides[0] * sides[1]
    weights = {one.name: one.dims for one in export.model.graph.initializer}
    left, right = (export.constant(f"hadamard.H{n}", hadamard(n) / n**0.5) for n in sides)
    folded = export.constant("hadamard.shape", np.array([-1, *sides]))
    detour = [export.constant("hadamard.between", np.array(between))] if between else []
    done = set()

    @functools.cache
    def signs(width):
        return export.constant(f"hadamard.signs.{width}", rng.choice(np.float32([-1, 1]), width))

    def steps(source, result, width, inverse):
        yield helper.make_node("Shape", [source], [shape := f"{result}/shape"])
        turn = [("Reshape", None, folded), ("MatMul", None, right)]
        turn += [
            *(("Reshape", None, one) for one in detour),
            ("MatMul", left, None),
            ("Reshape", None, shape),
        ]
        flip = [("Mul", None, signs(width))]
        for i, (op, *inputs) in enumerate(turn + flip if inverse else flip + turn):
            inputs = [one or source for one in inputs]
            yield helper.make_node(op, inputs, [source := f"{result}/{i}"])
        yield helper.make_node("Cast", [source], [result], to=onnx.TensorProto.FLOAT)

    def change(node):
        if node.name.endswith("embed_tokens/Gather"):
            result, node.output[0] = node.output[0], "stored"
            return [node, *steps("stored", result, weights[node.input[0]][1], True)]
        if node.op_type != "MatMul" or weights[node.input[1]][1] < size:
            return [node]
        source, width = node.input[0], weights[node.input[1]][0]
        node.input[0] = f"{source}/rotated"
        node.input[1] = export.constant(f"{node.name}_Q4.weight", export.take(node.input[1]))
        before = [] if source in done else list(steps(source, node.input[0], width, False))
        done.add(source)
        return [*before, node]

    export.rewrite(change)
    return renamed(
        export,
        (r"linear_attn.(qkv|z|a|b)_proj", r"gdn/in_proj_\1"),
        ("linear_attn", "gdn"),
        ("neg_exp_A", "A_neg_exp"),
    )


def renamed(export, *patterns):
    graph, names = export.model.graph, {}
    for one in graph.initializer:
        name = functools.reduce(lambda name, pattern: re.sub(*pattern, name), patterns, one.name)
        names[one.name], one.name = name, name
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return export


def skeleton(tensors, path):
    """A graph of weights by their names in an export, with only the nodes that take them. It cannot be run.
    A table comes with its factor."""
    nodes, constants = [helper.make_node("SimplifiedLayerNormalization", ["in"], ["x"])], []
    for name, tensor in tensors.items():
        tensor, factor = tensor if isinstance(tensor, tuple) else (tensor, None)
        array = tensor.detach().numpy()
        if factor:
            constants.append(numpy_helper.from_array(np.float32(factor), f"/{factor}"))
            nodes.append(helper.make_node("Gather", [name, "ids"], [f"{name}/row"]))
            nodes.append(helper.make_node("Mul", [f"{name}/row", f"/{factor}"], [f"{name}/out"]))
        else:
            nodes.append(
                helper.make_node("MatMul" if array.ndim == 2 else "Add", ["x", name], [f"{name}/out"])
            )
            array = array.T
        constants.append(numpy_helper.from_array(array, name))
    path.parent.mkdir(parents=True, exist_ok=True)
    save(helper.make_model(helper.make_graph(nodes, "g", [], [], constants)), path)


def pack(codes, bits):
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))]).reshape(len(codes), -1, 8 // bits)
    return (codes << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def quantise(export, bits, group, zeros):
    """`zeros` is the range of the zero points, or None; (1, 1) is ternary. The embedding takes four bits."""
    rng = np.random.default_rng(4)

    def packed(name, weights, width, stacked):
        """The names of the codes, the scales and any zero points."""
        groups = weights.reshape(-1, weights.shape[-1] // group, group)
        zero = np.full(groups.shape[:2], 2 ** (width - 1))
        if zeros:
            zero = rng.integers(*zeros, zero.shape, endpoint=True)
        scales = (np.abs(groups).max(-1) / 2 ** (width - 1)).astype(np.float16).astype(np.float32)
        most = 2 if zeros == (1, 1) else 2**width - 1
        codes = np.clip(np.rint(groups / scales[..., None]) + zero[..., None], 0, most).astype(int)
        parts = dict(quant=pack(codes.reshape(len(codes), -1), width), scales=scales)
        parts |= dict(zp=pack(zero, width)) if zeros else {}
        parts = {end: part.reshape(*weights.shape[:-1], -1) for end, part in parts.items()}
        if stacked:
            parts["quant"] = parts["quant"].reshape(*groups.shape[:2], -1)
        return [export.constant(f"{name.replace('.', '_')}_{end}", part) for end, part in parts.items()]

    def experts(node):
        first, second = (packed(name, export.take(name), bits, False) for name in node.input[2:5:2])
        inputs = [*node.input[:2], *first[:2], node.input[3], *second[:2], node.input[5], "", "", ""]
        new = helper.make_node(
            "QMoE",
            inputs + first[2:] + second[2:],
            node.output,
            node.name,
            domain=node.domain,
            expert_weight_bits=bits,
            block_size=group,
        )
        new.attribute.extend(node.attribute)
        return new

    def change(node):
        gathers = node.name.endswith("embed_tokens/Gather")
        if node.op_type == "MoE":
            return [experts(node)]
        if not gathers and (node.op_type != "MatMul" or not node.input[1].endswith(".weight")):
            return [node]
        name, width = node.input[not gathers], 4 if gathers else bits
        weights = export.take(name) if gathers else export.take(name).T
        (rows, inputs), parts = weights.shape, packed(name, weights, width, not gathers)
        parts.insert(int(gathers), node.input[gathers])
        how = dict(domain="com.microsoft", bits=width, block_size=group) | (
            {} if gathers else dict(K=inputs, N=rows)
        )
        return [
            helper.make_node(
                "GatherBlockQuantized" if gathers else "MatMulNBits", parts, node.output, node.name, **how
            )
        ]

    export.rewrite(change)


def with_short_scales(export):
    """Weir keeps 16 bits of a scale."""
    for name in [one.name for one in export.model.graph.initializer if one.name.endswith("scales")]:
        export.constant(name, export.take(name).astype(np.float16).astype(np.float32))
    return export


def save(model, path):
    path.with_suffix(".onnx_data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}_data")
    return path


def publish(export, folder, split=False, **quantisation):
    """As Transformers.js wants it. Returns a whole graph for onnxruntime, outside the folder."""
    if quantisation:
        quantise(export, **quantisation)
    (folder / "onnx").mkdir(parents=True)
    shutil.copy(export.config, folder)
    onnx.save(export.model, whole := folder.with_suffix(".whole"))
    if not split:
        save(export.model, folder / "onnx/model_q4.onnx")
        return whole
    graph = export.model.graph
    for name, embeds in ("embed_tokens", True), ("decoder_model_merged", False):
        nodes = [node for node in graph.node if ("embed_tokens" in node.name) == embeds]
        constants = [one for one in graph.initializer if any(one.name in node.input for node in nodes)]
        save(
            helper.make_model(helper.make_graph(nodes, name, [], [], constants)),
            folder / f"onnx/{name}_q2f16.onnx",
        )
    return whole


def logits(path, tokens):
    model = onnx.load(path)
    for attribute in (one for node in model.graph.node for one in node.attribute):
        if attribute.name == "sliding_window_cache":  # A ring needs buffers that are bound.
            attribute.i = 0
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), disabled_optimizers=["MatMulNBitsFusion"]
    )
    config = json.loads(next(Path(path).parent.rglob("config.json")).read_text())
    text = config.get("text_config", config)
    sizes = dict(
        batch_size=1, kv_cache_dim=text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
    )
    count = len(tokens)
    given = dict(input_ids=[tokens], attention_mask=[[1] * count], position_ids=[[range(count)]] * 3)
    if "position_ids" in [one.name for one in session.get_inputs() if len(one.shape) == 2]:
        given["position_ids"] = [range(count)]
    feeds = {
        one.name: np.array(given[one.name])
        if one.name in given
        else np.zeros(
            [sizes.get(size, 0) if isinstance(size, str) else size for size in one.shape], np.float32
        )
        for one in session.get_inputs()
    }
    return session.run(["logits"], feeds)[0][0]
