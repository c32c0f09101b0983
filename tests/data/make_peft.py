"""Writes adapters for three of the tiny models, with the logits that PEFT gives when it loads each.

Usage: make_peft.py MODELS FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

IDS = torch.tensor([[3, 41, 7, 7, 20, 11]])
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
CASES = {
    "ranks": (
        "qwen3",
        {
            "target_modules": ["q_proj", "v_proj", "down_proj"],
            "use_rslora": True,
            "rank_pattern": {"layers.1.self_attn.q_proj": 3},
            "alpha_pattern": {"v_proj": 1.5},
        },
    ),
    "stacked": ("qwen3_moe", {"target_modules": ["o_proj"], "target_parameters": [*EXPERTS, "mlp.gate.weight"]}),
    "fused": ("qwen3_next", {"target_modules": ["in_proj_qkvz", "in_proj_ba"], "target_parameters": EXPERTS[1:]}),
}


def base_model(folder: Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def edit_config(source: Path, folder: Path, changes: dict[str, object]) -> None:
    config = json.loads((source / CONFIG).read_text()) | changes
    (folder / CONFIG).write_text(json.dumps(config, sort_keys=True) + "\n")


def write_random(base: Path, settings: dict[str, object], folder: Path) -> None:
    model = get_peft_model(base_model(base), LoraConfig(r=2, lora_alpha=4, task_type="CAUSAL_LM", **settings))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(0, 0.1)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    edit_config(folder, folder, {"base_model_name_or_path": None})


def write_swapped(stacked: Path, folder: Path, experts: int) -> None:
    """The same update as PEFT up to 0.19.0 stored it: the transpose of B A."""
    folder.mkdir(exist_ok=True)
    tensors = load_file(stacked / WEIGHTS)
    for name in [name for name in tensors if ".experts." in name and "lora_A" in name]:
        other = name.replace("lora_A", "lora_B")
        a, b = tensors[name].unflatten(0, (experts, -1)), tensors[other].unflatten(1, (-1, experts))
        tensors[name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[other] = a.permute(2, 1, 0).flatten(1, 2).contiguous()
    save_file(tensors, folder / WEIGHTS)
    edit_config(stacked, folder, {"peft_version": "0.18.1"})


def write_separate(base: Path, stacked: Path, folder: Path) -> None:
    """A pair for each projection of each expert, as under transformers 4."""
    folder.mkdir(exist_ok=True)
    tensors = {}
    for name, weight in (item for file in sorted(base.glob("model*.safetensors")) for item in load_file(file).items()):
        if ".experts." in name:
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[module + ".lora_A.weight"] = 0.1 * torch.randn(2, weight.shape[1])
            tensors[module + ".lora_B.weight"] = 0.1 * torch.randn(weight.shape[0], 2)
    save_file(tensors, folder / WEIGHTS)
    edit_config(stacked, folder, {"target_modules": ["gate_proj", "up_proj", "down_proj"], "target_parameters": None})


def main(models: Path, folder: Path) -> None:
    torch.manual_seed(0)
    for name, (base, settings) in CASES.items():
        write_random(models / base, settings, folder / name)
    write_swapped(folder / "stacked", folder / "swapped", base_model(models / "qwen3_moe").config.num_experts)
    write_separate(models / "qwen3_moe", folder / "stacked", folder / "separate")
    logits = {}
    for name, base in ({name: case[0] for name, case in CASES.items()} | {"separate": "qwen3_moe"}).items():
        logits[name] = PeftModel.from_pretrained(base_model(models / base), folder / name)(IDS).logits[0, -1].detach()
    save_file(logits | {"swapped": logits["stacked"].clone()}, folder / "logits.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
