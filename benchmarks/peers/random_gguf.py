"""Writes a Qwen3 of random Q8_0 weights for llama.cpp, whose speed does not depend on their values."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np


def write_random_gguf(config: dict[str, Any], path: Path) -> None:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    dice, kind = np.random.default_rng(0), gguf.GGMLQuantizationType.Q8_0

    def add(name: str, *shape: int) -> None:
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            return
        some_rows = gguf.quantize(dice.standard_normal((64, shape[1]), np.float32) / 50, kind)
        writer.add_tensor(f"{name}.weight", np.tile(some_rows, (shape[0] // 64, 1)), raw_dtype=kind)

    add("token_embd", config["vocab_size"], width)  # It is the head too.
    add("output_norm", width)
    shapes = {
        "attn_norm": [width], "attn_q": [heads * head, width], "attn_k": [kv_heads * head, width],
        "attn_v": [kv_heads * head, width], "attn_output": [width, heads * head], "attn_q_norm": [head],
        "attn_k_norm": [head], "ffn_norm": [width], "ffn_gate": [inner, width], "ffn_up": [inner, width],
        "ffn_down": [width, inner],
    }  # fmt: skip
    for layer in range(config["num_hidden_layers"]):
        for name, shape in shapes.items():
            add(f"blk.{layer}.{name}", *shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
