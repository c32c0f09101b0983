#include "tessera/models/rope_reader.hpp"

#include <algorithm>
#include <cmath>

#include "formats/config_spelling.hpp"
#include "formats/config_values.hpp"
#include "formats/yarn_config.hpp"

namespace tessera {
namespace {

using Keys = std::vector<std::string>;
using detail::spelling_in_use;

constexpr const char* old_section = "rope_scaling";
constexpr const char* new_section = "rope_parameters";
constexpr const char* base_key = "rope_theta";
constexpr const char* partial_key = "partial_rotary_factor";
constexpr const char* original_key = "original_max_position_embeddings";

bool has(const Keys& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

Keys keys_of(RopeKind kind) {
  Keys keys = {"rope_type", "type", base_key, partial_key};
  if (kind != RopeKind::none) keys.insert(keys.end(), {"factor", original_key});
  if (kind == RopeKind::llama3) keys.insert(keys.end(), {"low_freq_factor", "high_freq_factor"});
  if (kind == RopeKind::yarn) {
    keys.insert(keys.end(),
                {"beta_fast", "beta_slow", "truncate", "attention_factor", "attn_factor", "mscale", "mscale_all_dim"});
  }
  return keys;
}

// Reads one of the two objects that may hold the settings, with the keys that may stand beside it.
class SectionReader {
 public:
  SectionReader(const ModelConfig& config, std::string section, std::int64_t max_positions, const Keys& family_keys,
                const RopeSpelling& spelling)
      : config_(config),
        section_(std::move(section)),
        max_positions_(max_positions),
        family_keys_(family_keys),
        spelling_(spelling) {}

  RopeConfig read() const {
    RopeConfig rope;
    rope.kind = read_kind();
    check_keys(rope.kind);
    const std::string base = spelling_in_use<double>(config_, inner(base_key), spelling_.base_key);
    rope.base = config_.get_in_range<double>(base, spelling_.default_base, 2, 1e30);
    if (rope.kind == RopeKind::linear) rope.factor = positive("factor");
    if (rope.kind == RopeKind::llama3) read_llama3(rope);
    if (rope.kind == RopeKind::yarn) read_yarn(rope);
    return rope;
  }

 private:
  std::string inner(std::string_view name) const { return fmt::format("{}.{}", section_, name); }

  double positive(std::string_view name, std::optional<double> fallback = std::nullopt) const {
    return config_.get_in_range<double>(inner(name), fallback, 1e-6, 1e9);
  }

  RopeKind read_kind() const {
    const std::string key = spelling_in_use<std::string>(config_, inner("rope_type"), inner("type"));
    const auto name = config_.get<std::string>(key, "default");
    const Keys names = {"default", "linear", "llama3", "yarn"};  // In the order of RopeKind.
    if (!has(names, name)) {
      config_.refuse(key,
                     "only default, linear, llama3 and yarn are implemented" + detail::suggest_for_typo(name, names));
    }
    return static_cast<RopeKind>(std::ranges::find(names, name) - names.begin());
  }

  void check_keys(RopeKind kind) const {
    const Keys known = keys_of(kind);
    for (const std::string& name : config_.keys(section_)) {
      if (has(known, name) || has(family_keys_, name) || !config_.contains(inner(name))) continue;
      const char* reason = kind == RopeKind::none ? "without a rope_type that scales there is no such setting"
                                                  : "this rope_type has no such setting";
      config_.refuse(inner(name), reason + detail::suggest_for_typo(name, known));
    }
    if (has(family_keys_, partial_key)) return;
    const std::string partial = spelling_in_use<double>(config_, inner(partial_key), partial_key);
    if (config_.get<double>(partial, 1) != 1) config_.refuse(partial, "this model rotates whole heads");
  }

  std::int64_t original_positions() const {
    const std::string key = spelling_in_use<std::int64_t>(config_, inner(original_key), original_key);
    return detail::read_size(config_, key, max_positions_, detail::max_context);
  }

  void read_llama3(RopeConfig& rope) const {
    rope.original_positions = original_positions();
    rope.factor = positive("factor");
    rope.low_frequency_factor = positive("low_freq_factor");
    rope.high_frequency_factor = positive("high_freq_factor");
    if (rope.high_frequency_factor < rope.low_frequency_factor) {
      config_.refuse(inner("high_freq_factor"), "it must not be below low_freq_factor");
    }
  }

  void read_yarn(RopeConfig& rope) const {
    const auto or_zero = [&](std::string_view name) { return config_.get_in_range<double>(inner(name), 0, 0, 1e9); };
    rope.original_positions = original_positions();
    rope.factor =
        positive("factor", static_cast<double>(max_positions_) / static_cast<double>(rope.original_positions));
    // As in transformers, a beta of 0 asks for the default, and a null truncate is false.
    if (const double beta = or_zero("beta_fast"); beta != 0) rope.beta_fast = beta;
    if (const double beta = or_zero("beta_slow"); beta != 0) rope.beta_slow = beta;
    if (rope.beta_fast < rope.beta_slow) config_.refuse(inner("beta_fast"), "it must not be below beta_slow");
    rope.truncate = config_.get<bool>(inner("truncate"), !has(config_.keys(section_), "truncate"));
    if (config_.contains(inner("attention_factor"))) rope.attention_factor = positive("attention_factor");
    rope.mscale = or_zero("mscale");
    rope.mscale_all_dim = or_zero("mscale_all_dim");
    const std::optional<double> multiplied = detail::amplitude_from_attn_factor(config_, section_);
    if (!multiplied) return;
    if (!rope.attention_factor) rope.attention_factor = multiplied;
    if (std::abs(*rope.attention_factor / *multiplied - 1) > 1e-6) {
      config_.refuse(inner("attention_factor"), fmt::format("'attn_factor' makes it {}; keep one", *multiplied));
    }
  }

  const ModelConfig& config_;
  std::string section_;
  std::int64_t max_positions_;
  const Keys& family_keys_;
  const RopeSpelling& spelling_;
};

}  // namespace

RopeConfig read_rope(const ModelConfig& config, std::int64_t max_positions, const Keys& family_keys,
                     const RopeSpelling& spelling) {
  const auto read = [&](const std::string& section) {
    return SectionReader(config, section, max_positions, family_keys, spelling).read();
  };
  const std::string &older = spelling.scaling_key, &newer = spelling.section_key;
  if (older.empty() || config.keys(older).empty()) return read(newer);
  const RopeConfig rope = read(older);
  if (!config.keys(newer).empty() && read(newer) != rope) {
    config.refuse(older, fmt::format("'{}' says otherwise; keep one", newer));
  }
  return rope;
}

std::int64_t read_rotary_dim(const ModelConfig& config, std::int64_t width, double default_factor) {
  std::string key = partial_key;
  // As in transformers, a factor among the rotary settings wins over one beside them.
  for (const char* section : {new_section, old_section}) {
    if (const std::string inner = fmt::format("{}.{}", section, partial_key); config.contains(inner)) key = inner;
  }
  const double factor = config.get_in_range<double>(key, default_factor, 0, 1);
  const auto rotated = static_cast<std::int64_t>(static_cast<double>(width) * factor);
  if (rotated == 0 || rotated % 2 != 0) {
    config.refuse(key, fmt::format("rotary positions need whole pairs, and it selects {} of a head's {} elements",
                                   rotated, width));
  }
  return rotated;
}

Keys rope_keys() {
  Keys keys = {old_section, new_section, base_key, partial_key, original_key};
  for (const char* section : {old_section, new_section}) {
    for (const RopeKind kind : {RopeKind::llama3, RopeKind::yarn}) {
      for (const std::string& name : keys_of(kind)) keys.push_back(fmt::format("{}.{}", section, name));
    }
  }
  return keys;
}

}  // namespace tessera
