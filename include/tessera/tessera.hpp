#pragma once
// The whole library.

/// \namespace tessera
/// Everything public. What is in `tessera::detail` may change in any release.

/// \namespace tessera::rules
/// Each operation's typing rule, as a `constexpr` function from layouts to a `Verdict`.

#include "tessera/data/describe.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/formats/event_file.hpp"
#include "tessera/formats/logits_file.hpp"
#include "tessera/formats/quantization_rules.hpp"
#include "tessera/formats/run_file.hpp"
#include "tessera/formats/safetensors.hpp"
#include "tessera/formats/trace.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/generate/generate.hpp"
#include "tessera/hub/hub.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/models/deepseek.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/hybrid.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/models/qwen3_custom_moe.hpp"
#include "tessera/models/qwen3_moe.hpp"
#include "tessera/parameter/matrices.hpp"
#include "tessera/pipeline/boundary.hpp"
#include "tessera/plan/explain.hpp"
#include "tessera/plan/plan.hpp"
#include "tessera/plan/report.hpp"
#include "tessera/plan/training_planner.hpp"
#include "tessera/quant/metrics.hpp"
#include "tessera/quant/quantized_tensor.hpp"
#include "tessera/raw.hpp"
#include "tessera/tensor.hpp"
#include "tessera/text/chat.hpp"
#include "tessera/text/tokenizer.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/checkpoint.hpp"
#include "tessera/train/defaults.hpp"
#include "tessera/train/model_source.hpp"
#include "tessera/train/muon.hpp"
#include "tessera/train/optimizer.hpp"
#include "tessera/train/passes.hpp"
#include "tessera/train/schedule.hpp"
#include "tessera/train/text_files.hpp"
#include "tessera/train/trainer.hpp"
