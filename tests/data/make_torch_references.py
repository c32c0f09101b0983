#!/usr/bin/env python3
"""Write reference results for the maths that transformers lacks, stated here in plain PyTorch.

That is the custom Qwen3 MoE, and DeepSeek-V3's training objective. The cases are in torch_cases.json, and the files
have the layout of make_models.py. Only what those cases use is stated: no biases, no rotary scaling, no tied head.
"""

from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import make_models as harness
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

Config = SimpleNamespace

PREDICTION_WEIGHT, BALANCE_WEIGHT = 0.3, 0.05
LATENT_NORM_EPSILON = 1e-6  # of DeepSeek's two norms inside attention, whatever the config says


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def norm(config: Config, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, config.rms_norm_eps)


def rotate(x: Tensor, base: float, interleaved: bool) -> Tensor:
    """Rotary positions for [batch, position, head, width]. The result has all first members of pairs first."""
    _, length, _, width = x.shape
    angle = torch.arange(length)[:, None, None] * base ** (-torch.arange(0, width, 2) / width)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention over [batch, position, head, width], with the heads joined in the result."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bthd,bshd->bhts", q, k) / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.einsum("bhts,bshd->bthd", scores.masked_fill(future, -torch.inf).softmax(-1), v).flatten(2)


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = linear(width, inner), linear(width, inner), linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Experts(nn.ModuleList):
    """Every expert sees every token, with a weight of 0 where it was not chosen."""

    def __init__(self, count: int, width: int, inner: int) -> None:
        super().__init__(FeedForward(width, inner) for _ in range(count))

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        return sum(weights[..., index, None] * expert(x) for index, expert in enumerate(self))


def best_mask(scores: Tensor, count: int) -> Tensor:
    return torch.zeros_like(scores).scatter(-1, torch.topk(scores, count).indices, 1.0)


class QwenAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
        self.q_proj = linear(config.hidden_size, queries)
        self.k_proj, self.v_proj = linear(config.hidden_size, keys), linear(config.hidden_size, keys)
        self.q_norm, self.k_norm = norm(config, config.head_dim), norm(config, config.head_dim)
        self.o_proj = linear(queries, config.attention_output_dim)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            proj(x).unflatten(-1, (-1, self.config.head_dim)) for proj in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = (rotate(y, self.config.rope_theta, interleaved=False) for y in (self.q_norm(q), self.k_norm(k)))
        return self.o_proj(attend(q, k, v))


class QwenMoe(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.gate = linear(config.moe_expert_input_dim, config.num_experts)
        self.experts = Experts(config.num_experts, config.moe_expert_input_dim, config.moe_intermediate_size)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.gate(x).softmax(-1)
        weights = scores * best_mask(scores, self.config.num_experts_per_tok)
        return self.experts(x, weights / weights.sum(-1, keepdim=True) if self.config.norm_topk_prob else weights)


class CustomLayer(nn.Module):
    """One residual: attention reaches the stream only through the experts."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = norm(config, config.hidden_size)
        self.self_attn = QwenAttention(config)
        self.latent_norm = norm(config, config.attention_output_dim)
        self.mlp = QwenMoe(config)
        self.layer_up_projection = linear(config.moe_expert_input_dim, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer_up_projection(self.mlp(self.latent_norm(self.self_attn(self.input_layernorm(x)))))


class LatentAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        heads, plain, rotary = config.num_attention_heads, config.qk_nope_head_dim, config.qk_rope_head_dim
        self.q_a_proj = linear(config.hidden_size, config.q_lora_rank)
        self.q_a_layernorm = nn.RMSNorm(config.q_lora_rank, LATENT_NORM_EPSILON)
        self.q_b_proj = linear(config.q_lora_rank, heads * (plain + rotary))
        self.kv_a_proj_with_mqa = linear(config.hidden_size, config.kv_lora_rank + rotary)
        self.kv_a_layernorm = nn.RMSNorm(config.kv_lora_rank, LATENT_NORM_EPSILON)
        self.kv_b_proj = linear(config.kv_lora_rank, heads * (plain + config.v_head_dim))
        self.o_proj = linear(heads * config.v_head_dim, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        config = self.config
        heads, plain, rotary = config.num_attention_heads, config.qk_nope_head_dim, config.qk_rope_head_dim
        q = self.q_b_proj(self.q_a_layernorm(self.q_a_proj(x))).unflatten(-1, (heads, -1))
        q_plain, q_rotary = q.split([plain, rotary], -1)
        latent, k_rotary = self.kv_a_proj_with_mqa(x).split([config.kv_lora_rank, rotary], -1)
        kv = self.kv_b_proj(self.kv_a_layernorm(latent)).unflatten(-1, (heads, -1))
        k_plain, v = kv.split([plain, config.v_head_dim], -1)
        k_rotary = k_rotary[:, :, None].expand_as(q_rotary)
        q_rotary, k_rotary = (rotate(y, config.rope_theta, config.rope_interleave) for y in (q_rotary, k_rotary))
        return self.o_proj(attend(torch.cat([q_plain, q_rotary], -1), torch.cat([k_plain, k_rotary], -1), v))


class DeepSeekMoe(nn.Module):
    balance: Tensor  # of the last call

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.gate = linear(config.hidden_size, config.n_routed_experts)
        self.gate.register_buffer("e_score_correction_bias", torch.zeros(config.n_routed_experts))
        self.experts = Experts(config.n_routed_experts, config.hidden_size, config.moe_intermediate_size)
        self.shared_experts = FeedForward(config.hidden_size, config.n_shared_experts * config.moe_intermediate_size)

    def choose(self, scores: Tensor) -> Tensor:
        grouped = (scores + self.gate.e_score_correction_bias).unflatten(-1, (self.config.n_group, -1))
        kept = best_mask(grouped.sort(-1).values[..., -2:].sum(-1), self.config.topk_group)
        candidates = grouped.masked_fill(kept[..., None] == 0, -torch.inf).flatten(-2)
        return best_mask(candidates, self.config.num_experts_per_tok)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.gate(x).sigmoid()
        chosen = self.choose(scores)
        load, share = chosen.mean(1), (scores / scores.sum(-1, keepdim=True)).mean(1)  # [sequence, expert]
        self.balance = self.config.n_routed_experts * (load * share).sum(-1).mean()
        weights = scores * chosen
        if self.config.norm_topk_prob:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return self.experts(x, self.config.routed_scaling_factor * weights) + self.shared_experts(x)


class DeepSeekLayer(nn.Module):
    def __init__(self, config: Config, dense: bool) -> None:
        super().__init__()
        self.input_layernorm = norm(config, config.hidden_size)
        self.self_attn = LatentAttention(config)
        self.post_attention_layernorm = norm(config, config.hidden_size)
        self.mlp = FeedForward(config.hidden_size, config.intermediate_size) if dense else DeepSeekMoe(config)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class PredictionLayer(DeepSeekLayer):
    def __init__(self, config: Config) -> None:
        super().__init__(config, dense=False)
        self.enorm, self.hnorm = norm(config, config.hidden_size), norm(config, config.hidden_size)
        self.eh_proj = linear(2 * config.hidden_size, config.hidden_size)
        self.shared_head = nn.ModuleDict({"norm": norm(config, config.hidden_size)})

    def deepen(self, embedded: Tensor, hidden: Tensor) -> Tensor:
        return self(self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(hidden)], -1)))


class LanguageModel(nn.Module):
    """Layers beyond num_hidden_layers take part in the objective only."""

    def __init__(self, config: Config, layers: list[nn.Module]) -> None:
        super().__init__()
        self.depth = config.num_hidden_layers
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.model.layers = nn.ModuleList(layers)
        self.model.norm = norm(config, config.hidden_size)
        self.lm_head = linear(config.hidden_size, config.vocab_size)

    def hidden(self, ids: Tensor) -> Tensor:
        return nn.Sequential(*self.model.layers[: self.depth])(self.model.embed_tokens(ids))

    def forward(self, input_ids: Tensor, **_: object) -> SimpleNamespace:
        return SimpleNamespace(logits=self.lm_head(self.model.norm(self.hidden(input_ids))))

    def objective(self, rows: Tensor) -> dict[str, Tensor]:
        length = rows.shape[1] - 1
        hidden = self.hidden(rows[:, :-1])
        cross_entropy = F.cross_entropy(self.lm_head(self.model.norm(hidden)).mT, rows[:, 1:])
        predictions = []
        for ahead, layer in enumerate(self.model.layers[self.depth :], 1):
            hidden = layer.deepen(self.model.embed_tokens(F.pad(rows[:, ahead:], (0, ahead - 1))), hidden)
            logits = self.lm_head(layer.shared_head["norm"](hidden[:, : length - ahead]))
            predictions.append(F.cross_entropy(logits.mT, rows[:, ahead + 1 :], reduction="none"))
        prediction = torch.cat(predictions, 1).mean()
        balance = torch.stack([block.balance for block in self.modules() if isinstance(block, DeepSeekMoe)]).mean()
        objective = cross_entropy + PREDICTION_WEIGHT * prediction + BALANCE_WEIGHT * balance
        return {"objective": objective, "cross_entropy": cross_entropy, "prediction": prediction, "balance": balance}


def build_model(config: Config) -> LanguageModel:
    indices = range(config.num_hidden_layers)
    if config.model_type == "qwen3_custom_moe":
        return LanguageModel(config, [CustomLayer(config) for _ in indices])
    layers = [DeepSeekLayer(config, dense=index < config.first_k_dense_replace) for index in indices]
    return LanguageModel(config, layers + [PredictionLayer(config) for _ in range(config.num_nextn_predict_layers)])


@torch.no_grad()
def objective_routes_clearly(model: LanguageModel, row: Tensor) -> bool:
    with harness.RoutingMargin() as margin:
        model.objective(row[None])
    return margin.smallest >= harness.ROUTING_MARGIN


def run_objective(folder: Path, case: harness.Case, model: LanguageModel, rng: Generator) -> None:
    rows = harness.random_rows(case.config["vocab_size"], case.seq_len + 1, rng)
    clear = (row for row in rows if objective_routes_clearly(model, row))
    tokens = torch.stack(list(islice(clear, harness.STEPS * harness.BATCH)))
    terms = model.objective(tokens[: harness.BATCH])
    grads = harness.gradients(model, terms["objective"], case)
    results = {name: term.item() for name, term in terms.items()} | harness.greedy(model, rows)
    harness.write_results(folder, model, tokens, grads, results)


def make_case(folder: Path, case: harness.Case, rng: Generator) -> None:
    model = build_model(Config(**case.config))
    weights = harness.random_like(model.state_dict(), case, rng)
    harness.write_checkpoint(folder, case.config, weights, case.files)
    model.load_state_dict(weights)
    run = run_objective if case.config.get("num_nextn_predict_layers") else harness.run_case
    run(folder, case, model, rng)


if __name__ == "__main__":
    harness.main(__doc__, "torch_cases.json", make_case)
