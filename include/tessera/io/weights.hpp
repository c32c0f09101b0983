#pragma once
// Parameters to and from Hugging Face folders. A parameter's path is its tensor's name.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"

namespace tessera {

/// Fills every parameter; each rank reads only its own part. Returns the names of the tensors that nothing used.
///
/// A tensor that is missing, or has another shape or a type other than F32, F16 or BF16, is an `InputError`, raised
/// before any parameter changes. So is an unused one within a numbered layer that is used. BF16 weights stay so in
/// memory until they are trained.
std::vector<std::string> load_weights(const ParameterList& parameters, const std::filesystem::path& folder);

struct SaveOptions {
  DType dtype = DType::float32;                         ///< float32, bfloat16 or float16.
  std::int64_t max_file_bytes = std::int64_t{4} << 30;  ///< Larger models become several files and an index.
};

/// Gathers one parameter at a time, and has the first rank write it. Every rank must call it. A tied parameter is
/// written once, and the folder keeps its old weights unless the new ones are complete.
void save_weights(const ParameterList& parameters, const std::filesystem::path& folder,
                  const SaveOptions& options = {});

}  // namespace tessera
