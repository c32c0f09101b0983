#pragma once
// The whole library.

#include "tessera/io/presets.hpp"
#include "tessera/io/safetensors.hpp"
#include "tessera/io/token_data.hpp"
#include "tessera/io/trace.hpp"
#include "tessera/io/weight_folder.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/models/deepseek.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/qwen3_custom_moe.hpp"
#include "tessera/models/qwen3_moe.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/checkpoint.hpp"
#include "tessera/train/generate.hpp"
#include "tessera/train/passes.hpp"
#include "tessera/train/schedule.hpp"
