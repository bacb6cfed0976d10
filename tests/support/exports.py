"""Tiny ONNX exports. onnxruntime-genai's builder makes the graphs, and onnxruntime runs them."""

import json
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


def build(name, folder, precision="fp32", tied=False):
    """The builder's own file is `folder`/built/model.onnx."""
    heads = dict(hidden_size=96, num_attention_heads=6) if name in ("lfm2", "qwen2") else {}  # Of whole 16s.
    model = tiny.make(name, tie_word_embeddings=tied, **heads)
    if model.config.model_type == "qwen3_5_text":
        tower = dict(depth=1, hidden_size=32, intermediate_size=32, num_heads=2, out_hidden_size=256)
        config = transformers.Qwen3_5Config(text_config=model.config.to_dict(), vision_config=tower)
        model = tiny.randomise(transformers.Qwen3_5ForConditionalGeneration(config))
    source, out, cache = (str(folder / part) for part in ("source", "built", "cache"))
    model.save_pretrained(source)
    tokenizer = mock.patch.object(transformers.AutoTokenizer, "from_pretrained")
    with (
        tokenizer,
        mock.patch.object(builder.Model, "save_processing"),
        mock.patch.object(builder.Model, "make_genai_config"),
    ):
        options = builder.parse_extra_options(
            "m", source, out, precision, "cpu", cache, ["hf_token=false", "accuracy_level=1"]
        )
        builder.create_model(None, source, out, precision, "cpu", cache, **options)
    return Export(onnx.load(f"{out}/model.onnx"), Path(shutil.copy(f"{source}/config.json", out)))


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


def pack(codes, bits):
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))]).reshape(len(codes), -1, 8 // bits)
    return (codes << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def quantise(export, bits, group, zeros):
    """`zeros` is the range of the zero points, or None; (1, 1) is ternary. The embedding takes four bits."""
    rng = np.random.default_rng(4)

    def change(node):
        gathers = node.name.endswith("embed_tokens/Gather")
        if not gathers and (node.op_type != "MatMul" or not node.input[1].endswith(".weight")):
            return [node]
        name, width = node.input[not gathers], 4 if gathers else bits
        weights = export.take(name) if gathers else export.take(name).T
        rows, inputs = weights.shape
        groups = weights.reshape(rows, -1, group)
        zero = (
            rng.integers(*zeros, groups.shape[:2], endpoint=True)
            if zeros
            else np.full(groups.shape[:2], 2 ** (width - 1))
        )
        scales = (np.abs(groups).max(-1) / 2 ** (width - 1)).astype(np.float16).astype(np.float32)
        codes = np.clip(
            np.rint(groups / scales[..., None]) + zero[..., None], 0, 2 if zeros == (1, 1) else 2**width - 1
        ).astype(int)
        packed, name = pack(codes.reshape(rows, -1), width), name.replace(".", "_")
        parts = [
            export.constant(
                f"{name}_quant", packed if gathers else packed.reshape(rows, inputs // group, -1)
            ),
            export.constant(f"{name}_scales", scales),
        ]
        parts += [export.constant(f"{name}_zp", pack(zero, width))] if zeros else []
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
    session = onnxruntime.InferenceSession(path, disabled_optimizers=["MatMulNBitsFusion"])
    config = json.loads(next(Path(path).parent.rglob("config.json")).read_text())
    text = config.get("text_config", config)
    sizes = dict(
        batch_size=1, kv_cache_dim=text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
    )
    count = len(tokens)
    given = dict(input_ids=[tokens], attention_mask=[[1] * count], position_ids=[[range(count)]] * 3)
    feeds = {
        one.name: np.array(given[one.name])
        if one.name in given
        else np.zeros(
            [sizes.get(size, 0) if isinstance(size, str) else size for size in one.shape], np.float32
        )
        for one in session.get_inputs()
    }
    return session.run(["logits"], feeds)[0][0]
