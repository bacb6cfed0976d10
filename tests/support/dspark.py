"""DeepSeek's own drafters, for V4 and V4.1, as mlx-vlm runs them."""

import json
import types

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from support import deepseek, tiny

MASK, READS, RANK, STAGES = 300, [1, 3], 8, 2


class Dspark:
    """Answers as the drafters of support/drafters.py do."""

    def __init__(self, target):
        self.target, self.later = target, isinstance(target, deepseek.V41)
        self.own = dict(dspark_block_size=5, dspark_noise_token_id=MASK, dspark_target_layer_ids=READS)
        self.own |= dict(dspark_n_routed_experts=5, dspark_num_experts_per_tok=2) if self.later else {}
        self.text = (target.text if self.later else tiny.COMMON | tiny.MODELS["deepseek4-moe"][1]) | self.own
        c = types.SimpleNamespace(**self.text)
        width, last = c.hidden_size, f"mtp.{STAGES - 1}."
        block = deepseek.block_shapes(c, self.own.get("dspark_n_routed_experts", c.n_routed_experts))
        shapes = {f"mtp.{stage}.{name}": shape for stage in range(STAGES) for name, shape in block.items()}
        shapes |= {"mtp.0.main_proj.weight": (width, len(READS) * width), "mtp.0.main_norm.weight": (width,)}
        ends = {"norm.weight": (width,), "confidence_head.proj.weight": (1, width + RANK)}
        self.tables = ("embed", "head") if self.later else ("markov_w1", "markov_w2")
        ends |= {f"markov_head.{name}.weight": (c.vocab_size, RANK) for name in self.tables}
        if not self.later:
            ends |= dict(
                hc_head_fn=(c.hc_mult, c.hc_mult * width), hc_head_base=(c.hc_mult,), hc_head_scale=(1,)
            )
        self.tensors = deepseek.drawn(shapes | {last + name: shape for name, shape in ends.items()}, 6)

    def read(self, tokens):
        """The means of the streams that it is given, and the embedding."""
        if self.later:
            streams = self.target.model(torch.tensor([tokens]), capture_layer_ids=READS).streams
            return streams, self.target.tensors["embed.weight"]
        inner, streams = self.target.model, []
        hooks = [
            inner.layers[i].register_forward_hook(lambda _, args, out: streams.append(out.mean(2)))
            for i in READS
        ]
        inner(torch.tensor([tokens]), use_cache=False)
        for hook in hooks:
            hook.remove()
        return streams, inner.embed_tokens.weight.data

    def reference(self):
        kind = "deepseek_v41_dspark" if self.later else "deepseek_v4_dspark"
        module = deepseek.mlx(f"mlx_vlm.speculative.drafters.{kind}")
        text = self.text | dict(model_type=kind.removesuffix("_dspark"))
        own = dict(n_mtp_layers=STAGES, markov_rank=RANK, target_layer_ids=READS)
        model = module.Model(module.ModelConfig(text_config=text, **own))
        model.load_weights(list(model.sanitize(deepseek.arrays(self.tensors)).items()))
        return model

    @torch.no_grad()
    def propose(self, tokens, length):
        mx, model = deepseek.mlx("mlx.core"), self.reference()
        streams, embedding = self.read(tokens[:-1])
        context = mx.array(torch.cat(streams, -1)[:, -self.text["sliding_window"] :].numpy())
        model._input_embed = mx.array(embedding.numpy()).__getitem__
        hidden = model._hidden(mx.array([[tokens[-1]] + [MASK] * (length - 1)]), context, model.make_cache())
        logits = torch.tensor(np.array(hidden[0])) @ self.target.lm_head.weight.data.T
        before, after = (self.tensors[f"mtp.{STAGES - 1}.markov_head.{name}.weight"] for name in self.tables)
        draft = tokens[-1:]
        for best in (row.topk(32) for row in logits):
            draft.append(int(best.indices[(best.values + after[best.indices] @ before[draft[-1]]).argmax()]))
        return draft[1:], logits.numpy()

    def save(self, folder, with_model=True):
        save_file(load_file(folder / "model.safetensors") | self.tensors, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        config.get("text_config", config).update(self.own)
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def save_gguf(self, path, numbered):
        """In llama.cpp's layout, or in the one that keeps a folder's numbering."""
        names = {f"markov_head.{own}": f"markov_head.markov_w{i}" for i, own in enumerate(self.tables, 1)}
        names |= {name: own for name, own in deepseek.NAMES.items() if name != "norm"}
        tensors = deepseek.gguf_tensors(self.tensors, "mtp", "mtp" if numbered else "blk", names)
        settings = dict(block_size=5, expert_used_count=self.own.get("dspark_num_experts_per_tok", 3))
        if numbered:
            settings = deepseek.prefixed(dspark=settings | dict(noise_token_id=MASK, target_layer_ids=READS))
            return deepseek.write_gguf(path, f"deepseek4{'1' * self.later}-dspark", settings, tensors)
        outside = {"main_proj": "fc", "main_norm": "enc.output_norm", "norm": "output_norm"}
        outside |= {f"markov_head.markov_w{i}": f"markov_w{i}" for i in (1, 2)}
        outside |= {f"hc_head_{part}": f"output_hc_{part}" for part in ("fn", "base", "scale")}
        outside["confidence_head.proj"] = "conf_proj"
        for name in list(tensors):
            if own := outside.get(name.split(".", 2)[2].removesuffix(".weight")):
                tensors[f"{own}.weight"] = tensors.pop(name)
        settings["target_layers"] = [layer + (not self.later) for layer in READS]
        settings = deepseek.prefixed(dflash=settings, tokenizer__ggml=dict(mask_token_id=MASK))
        return deepseek.write_gguf(path, "dflash", settings, tensors)
