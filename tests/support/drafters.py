"""Tiny random drafters, wired as their papers describe from transformers' own layers.

`propose(tokens, length)` gives the draft that follows `tokens`, and the logits behind it."""

import copy
import json

import gguf
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import tiny
from torch import nn
from transformers.models.qwen3 import modeling_qwen3 as qwen3


class Drafter(nn.Module):
    def __init__(self, target):
        super().__init__()
        self.serves = (target,)  # Not a part of this module.
        self.head_rows = target.config.vocab_size

    def read(self, tokens):
        """The streams that enter each layer and leave the last, and the hidden states after the last norm."""
        inner, streams = self.serves[0].model, []
        count, last = (
            getattr(inner.config, "hc_count", 1),
            getattr(inner, "norm", None) or inner.hyper_connection_mixer,
        )
        note = lambda module, args: streams.append(args[0].unflatten(-1, (count, -1)).mean(-2))  # noqa: E731
        hooks = [part.register_forward_pre_hook(note) for part in (*inner.layers, last)]
        hidden = inner(torch.tensor([tokens])).last_hidden_state
        for hook in hooks:
            hook.remove()
        return streams, hidden

    def embed(self, tokens):
        return self.serves[0].model.embed_tokens(torch.tensor([tokens]))

    def shared_head(self, hidden):
        return self.serves[0].lm_head(hidden)[..., : self.head_rows]


class Mtp(Drafter):
    def __init__(self, target):
        super().__init__(target)
        config, inner = target.config, target.model
        self.fc = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        for name in "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm":
            setattr(self, name, type(inner.norm)(config.hidden_size, config.rms_norm_eps))
        attending = config.layer_types.index("full_attention")
        self.layers = nn.ModuleList([type(inner.layers[0])(config, attending)])
        self.config = config
        tiny.randomise(self, seed=5)

    @torch.no_grad()
    def propose(self, tokens, length):
        hidden, following, rows = self.read(tokens[:-1])[1], tokens[1:], []
        for _ in range(length):
            parts = self.pre_fc_norm_embedding(self.embed(following)), self.pre_fc_norm_hidden(hidden)
            x, count = self.fc(torch.cat(parts, -1)), len(following)
            axes = (1,) if self.config.model_type == "qwen3_next" else (3, 1)
            turns = self.serves[0].model.rotary_emb(x, torch.arange(count).expand(*axes, -1))
            mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
            last = self.norm(self.layers[0](x, position_embeddings=turns, attention_mask=mask))[:, -1:]
            rows.append(self.shared_head(last)[0, 0])
            hidden, following = torch.cat([hidden, last], 1), [*following, int(rows[-1].argmax())]
        return following[-length:], torch.stack(rows).numpy()

    def save(self, folder, with_model):
        """Into the model's own folder, or into an empty one."""
        path = folder / "model.safetensors"
        own = {f"mtp.{name}": tensor.clone() for name, tensor in self.state_dict().items()}
        save_file(own | (load_file(path) if with_model else {}), path)
        self.config.save_pretrained(folder)
        return folder


class StreamsMtp(Mtp):
    """Qwen3.8-Flash-Next's. Each stream takes the embedding beside its own hidden state."""

    def __init__(self, target):
        Drafter.__init__(self, target)
        config, inner = target.config, target.model
        width, norm = config.hidden_size, type(inner.hyper_connection_mixer.hc_norm)
        self.fc_embedding, self.fc_hidden = (nn.Linear(width, width, bias=False) for _ in "eh")
        self.pre_fc_norm_embedding = norm(width, eps=config.rms_norm_eps)
        self.pre_fc_norm_hidden = norm(config.hc_count * width, width, config.rms_norm_eps)
        self.hyper_connection_mixer = type(inner.hyper_connection_mixer)(config, use_combine=False)
        self.layers = nn.ModuleList(
            [type(inner.layers[0])(config, config.layer_types.index("qwen_sparse_attention"))]
        )
        self.config = config
        tiny.randomise(self, seed=5)

    @torch.no_grad()
    def propose(self, tokens, length):
        inner, following, rows, streams = self.serves[0].model, tokens[1:], [], []
        hook = inner.hyper_connection_mixer.register_forward_pre_hook(lambda _, args: streams.append(args[0]))
        inner(torch.tensor([tokens[:-1]]))
        hook.remove()
        for _ in range(length):
            each = self.pre_fc_norm_hidden(torch.cat(streams, 1)).unflatten(-1, (self.config.hc_count, -1))
            word = self.fc_embedding(self.pre_fc_norm_embedding(self.embed(following)))
            x, count = (self.fc_hidden(each) + word[:, :, None]).flatten(-2), len(following)
            turns = inner.rotary_emb(x, torch.arange(count).expand(3, 1, -1))
            mask = torch.full((1, 1, count, count), -torch.inf).triu(1)
            streams.append(self.layers[0](x, position_embeddings=turns, attention_mask=mask)[:, -1:])
            rows.append(self.shared_head(self.hyper_connection_mixer(streams[-1]))[0, 0])
            following = [*following, int(rows[-1].argmax())]
        return following[-length:], torch.stack(rows).numpy()


class LatentMtp(Drafter):
    """GLM-5's, which is numbered as the layer after the last."""

    def __init__(self, target):
        super().__init__(target)
        config, inner = target.config, target.model
        self.eh_proj = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        self.enorm, self.hnorm, self.norm = (
            type(inner.norm)(config.hidden_size, config.rms_norm_eps) for _ in "ehn"
        )
        self.block, self.config = type(inner.layers[0])(config, config.num_hidden_layers - 1), config
        tiny.randomise(self, seed=5)

    @torch.no_grad()
    def propose(self, tokens, length):
        hidden, following, rows = self.read(tokens[:-1])[1], tokens[1:], []
        for _ in range(length):
            x = self.eh_proj(torch.cat([self.enorm(self.embed(following)), self.hnorm(hidden)], -1))
            turns = self.serves[0].model.rotary_emb(x, torch.arange(len(following))[None])
            mask = torch.full((1, 1, len(following), len(following)), -torch.inf).triu(1)
            last = self.norm(self.block(x, position_embeddings=turns, attention_mask=mask)[0])[:, -1:]
            rows.append(self.shared_head(last)[0, 0])
            hidden, following = torch.cat([hidden, last], 1), [*following, int(rows[-1].argmax())]
        return following[-length:], torch.stack(rows).numpy()

    def save(self, folder, with_model):
        path, stem = folder / "model.safetensors", f"model.layers.{len(self.serves[0].model.layers)}."
        own = {
            stem + ("shared_head." * name.startswith("norm") + name).removeprefix("block."): tensor.clone()
            for name, tensor in self.state_dict().items()
        }
        save_file(own | load_file(path), path)
        tiny.edit_config(folder, dict(num_nextn_predict_layers=1))
        return folder


class Assistant(Drafter):
    """Gemma 4's, which transformers has. It is driven as transformers' candidate generator drives it."""

    def __init__(self, target):
        super().__init__(target)
        own = copy.deepcopy(tiny.COMMON | tiny.GEMMA | tiny.kinds("ssf"))
        own |= dict(hidden_size=28, num_attention_heads=4, vocab_size_per_layer_input=0)
        config = transformers.Gemma4AssistantConfig(
            text_config=own, backbone_hidden_size=target.config.hidden_size
        )
        self.model = tiny.randomise(
            transformers.AutoModelForCausalLM.from_config(config, **tiny.PLAIN), seed=5
        )
        head = self.model.lm_head.weight.data
        head[97], head[99] = 9 * head[97], -9 * head[97]

    @torch.no_grad()
    def propose(self, tokens, length):
        target, draft, rows = self.serves[0], tokens[-1:], []
        read = target.model(torch.tensor([tokens[:-1]]), return_shared_kv_states=True, use_cache=False)
        shared, hidden = dict(read.shared_kv_states), read.last_hidden_state[:, -1:]
        shared["sliding_attention"] = [
            x[:, :, -target.config.sliding_window :] for x in shared["sliding_attention"]
        ]
        for _ in range(length):
            out = self.model(
                inputs_embeds=torch.cat([self.embed(draft[-1:]), hidden], -1),
                position_ids=torch.tensor([[len(tokens) - 1]]),
                shared_kv_states=shared,
            )
            rows.append(out.logits[0, 0])
            hidden, draft = out.last_hidden_state, [*draft, int(rows[-1].argmax())]
        return draft[1:], torch.stack(rows).numpy()

    def save(self, folder, with_model):
        self.model.save_pretrained(folder)
        return folder


class Convolution(nn.Module):
    def __init__(self, width, group):
        super().__init__()
        self.base_kernel = nn.Parameter(torch.empty(2, 2, width))
        self.kernel_projection = nn.Linear(width, 4 * width // group, bias=False)
        self.group = group

    def around(self, x, branch):
        changes = self.kernel_projection(x).unflatten(-1, (2, 2, -1)).repeat_interleave(self.group, -1)
        taps = self.base_kernel + changes

        def side(y, which):
            return taps[:, :, which, 0] * y + taps[:, :, which, 1] * nn.functional.pad(y, (0, 0, 1, -1))

        return side(branch(side(x, 0)), 1)


class Dflash(Drafter):
    """With `kind`, DFlash2 or DSpark. A DSpark that has a head of its own is saved as `speculators` does."""

    MASK, WINDOW, READS, RANK, TOP = 300, 20, [0, 1], 8, {"dflash": 1, "dflash2": 5, "dspark": 32}

    def __init__(self, target, kind="dflash", own_head=False):
        super().__init__(target)
        width, vocabulary = target.config.hidden_size, target.config.vocab_size
        self.kind, self.own_head, self.from_anchor = kind, own_head, kind == "dspark" and not own_head
        shape = dict(hidden_size=width, num_attention_heads=4, num_key_value_heads=2, head_dim=16)
        windows = dict(layer_types=["sliding_attention", "full_attention"], sliding_window=self.WINDOW)
        self.config = transformers.Qwen3Config(
            **tiny.COMMON | shape | windows,
            num_hidden_layers=2,
            intermediate_size=50,
            use_sliding_window=True,
        )
        self.layers = nn.ModuleList(qwen3.Qwen3DecoderLayer(self.config, i) for i in range(2))
        self.fc = nn.Linear(len(self.READS) * width, width, bias=False)
        self.hidden_norm, self.norm = (qwen3.Qwen3RMSNorm(width, self.config.rms_norm_eps) for _ in range(2))
        self.tokens = torch.arange(1, vocabulary, 2) if own_head else torch.arange(vocabulary)
        if own_head:
            self.lm_head = nn.Linear(width, len(self.tokens), bias=False)
            self.register_buffer("d2t", self.tokens - torch.arange(len(self.tokens)))
        if kind == "dspark":
            tables = dict(markov_w1=vocabulary, markov_w2=len(self.tokens))
            self.markov_head = nn.ModuleDict({k: nn.Embedding(rows, self.RANK) for k, rows in tables.items()})
        if kind == "dflash2":
            selector = self.candidate_selector = nn.Module()
            selector.hidden_projection = nn.Linear(width, self.RANK, bias=False)
            for name in "predecessor_codebook", "successor_codebook":
                setattr(selector, name, nn.Parameter(torch.empty(vocabulary, self.RANK)))
            for layer in self.layers:
                layer.attention_conv, layer.mlp_conv = Convolution(width, 6), Convolution(width, 6)
        tiny.randomise(self, seed=6)

    def attend(self, attention, x, context):
        both = torch.cat([context, x], 1)
        heads = lambda y: y.unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)  # noqa: E731
        q, k = (
            attention.q_norm(heads(attention.q_proj(both))),
            attention.k_norm(heads(attention.k_proj(both))),
        )
        places = torch.arange(both.shape[1])
        q, k = qwen3.apply_rotary_pos_emb(q, k, *qwen3.Qwen3RotaryEmbedding(self.config)(x, places[None]))
        near = (places[:, None] - places).abs() < (attention.sliding_window or len(places))
        mixed = nn.functional.scaled_dot_product_attention(
            q, k, heads(attention.v_proj(both)), near, enable_gqa=True
        )
        return attention.o_proj(mixed.transpose(1, 2).flatten(2))[:, -x.shape[1] :]

    def pair_scores(self, previous, hidden):
        if self.kind == "dspark":
            return self.markov_head.markov_w2.weight @ self.markov_head.markov_w1.weight[previous]
        if self.kind == "dflash2":
            s = self.candidate_selector
            return s.successor_codebook @ (s.predecessor_codebook[previous] * s.hidden_projection(hidden))
        return torch.zeros(len(self.tokens))

    @torch.no_grad()
    def propose(self, tokens, length):
        streams = self.read(tokens[:-1])[0]
        context = self.hidden_norm(self.fc(torch.cat([streams[i + 1] for i in self.READS], -1)))
        x = self.embed([tokens[-1]] + [self.MASK] * (length - self.from_anchor))
        for layer in self.layers:
            attend = lambda y: self.attend(layer.self_attn, y, context)  # noqa: B023, E731
            for norm, branch, name in (
                (layer.input_layernorm, attend, "attention_conv"),
                (layer.post_attention_layernorm, layer.mlp, "mlp_conv"),
            ):
                x = x + (
                    getattr(layer, name).around(norm(x), branch) if hasattr(layer, name) else branch(norm(x))
                )
        hidden = self.norm(x)[0, -length:]
        logits, draft = (self.lm_head if self.own_head else self.shared_head)(hidden), tokens[-1:]
        for row, state in zip(logits, hidden, strict=True):
            best = row.topk(self.TOP[self.kind])
            scores = best.values + self.pair_scores(draft[-1], state)[best.indices]
            draft.append(int(self.tokens[best.indices[scores.argmax()]]))
        return draft[1:], logits.numpy()

    def save(self, folder, with_model=False):
        config = self.config.to_dict() | dict(block_size=8)
        own = dict(mask_token_id=self.MASK, conv_group_size=6, selector_top_k=self.TOP[self.kind])
        if self.own_head:
            config = own | dict(
                transformer_layer_config=config, aux_hidden_state_layer_ids=[i + 1 for i in self.READS]
            )
        else:
            config["dflash_config"] = own | dict(target_layer_ids=self.READS)
        (folder / "config.json").write_text(json.dumps(config))
        save_file(self.state_dict(), folder / "model.safetensors")
        return folder

    def save_gguf(self, path):
        """The layers take the gguf package's names, and the rest those that llama.cpp reads."""
        c, usual = self.config, gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
        names = {"hidden_norm": "enc.output_norm", "markov_head.": "", "candidate_selector.": "selector_"}
        names |= {"_codebook": ".weight", "hidden_projection": "hidden", "attention_conv.": "attn_conv_"}
        names |= {
            "mlp_conv.": "ffn_conv_",
            "base_kernel": "base",
            "kernel_projection": "proj",
            "layers.": "blk.",
        }
        writer = gguf.GGUFWriter(path, "dflash")
        settings = dict(
            block_count=2, embedding_length=c.hidden_size, feed_forward_length=c.intermediate_size
        )
        settings |= dict(block_size=8, target_layers=[i + 1 for i in self.READS], conv_group_size=6)
        settings |= dict(selector_top_k=self.TOP[self.kind], sample_from_anchor=self.from_anchor)
        attention = dict(head_count=4, head_count_kv=2, key_length=16, layer_norm_rms_epsilon=c.rms_norm_eps)
        attention |= dict(sliding_window=self.WINDOW, sliding_window_pattern=[True, False])
        for key, value in (
            settings | {f"attention.{key}": value for key, value in attention.items()}
        ).items():
            writer.add_key_value(f"dflash.{key}", value, gguf.GGUFValueType.get_type(value))
        writer.add_mask_token_id(self.MASK)
        for name, tensor in self.state_dict().items():
            known = usual.get_name(name if name.startswith("lm_head") else f"model.{name}", (".weight",))
            for old, new in names.items():
                name = name.replace(old, new)
            writer.add_tensor(known or name, (self.tokens if name == "d2t" else tensor).numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
