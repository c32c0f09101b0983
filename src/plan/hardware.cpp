#include "tessera/plan/hardware.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "formats/json.hpp"
#include "runtime/kernel_costs.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

constexpr std::int64_t gibibyte = std::int64_t{1} << 30;

std::vector<Hardware> built_in_hardware() {
  return {{},
          {.name = "h200", .memory_bytes = 140 * gibibyte, .memory_bytes_per_s = 4.8e12},
          {.name = "a100",
           .float32_flops = 19.5e12,
           .bfloat16_flops = 312e12,
           .fp8_flops = 312e12,  // It has no fp8 units, so codes are widened.
           .memory_bytes_per_s = 2.039e12,
           .node_bytes_per_s = 300e9,
           .network_bytes_per_s = 25e9},
          detail::cpu_hardware()};
}

struct RateField {
  const char* key;
  double Hardware::* member;
  bool may_be_zero = false;
};

constexpr RateField rate_fields[] = {{"float32_flops", &Hardware::float32_flops},
                                     {"bfloat16_flops", &Hardware::bfloat16_flops},
                                     {"fp8_flops", &Hardware::fp8_flops},
                                     {"memory_bytes_per_s", &Hardware::memory_bytes_per_s},
                                     {"node_bytes_per_s", &Hardware::node_bytes_per_s},
                                     {"network_bytes_per_s", &Hardware::network_bytes_per_s},
                                     {"latency_seconds", &Hardware::latency_seconds, true},
                                     {"kernel_seconds", &Hardware::kernel_seconds, true},
                                     {"efficiency", &Hardware::efficiency}};

void set_hardware_field(Hardware& hardware, const detail::Json& field, const std::string& origin) {
  const auto require = [&](bool holds, std::string_view wanted) {
    if (!holds) detail::refuse(origin, "'{}' is {}, not {}", field.key, field.excerpt(), wanted);
  };
  const auto whole_up_to = [&](std::int64_t most) {
    const std::int64_t value = field.as_integer().value_or(0);
    require(value >= 1 && value <= most, fmt::format("a whole number from 1 to {}", most));
    return value;
  };
  std::vector<std::string> known{"like", "name", "kind", "memory_bytes", "reserved_bytes", "devices_per_node"};
  for (const RateField& rate : rate_fields) {
    known.emplace_back(rate.key);
    if (field.key != rate.key) continue;
    require(field.as_number().has_value(), "a number");
    hardware.*rate.member = field.as_number().value_or(0);
  }
  if (field.key == "name") {
    require(field.kind == detail::Json::Kind::string, "a string");
    hardware.name = field.text;
  } else if (field.key == "kind") {
    require(field.text == "cpu" || field.text == "cuda", "\"cpu\" or \"cuda\"");
    hardware.kind = field.text == "cpu" ? DeviceKind::cpu : DeviceKind::cuda;
  } else if (field.key == "memory_bytes") {
    hardware.memory_bytes = whole_up_to(gibibyte * gibibyte);
  } else if (field.key == "reserved_bytes") {
    hardware.reserved_bytes = field.as_integer() == 0 ? 0 : whole_up_to(gibibyte * gibibyte);
  } else if (field.key == "devices_per_node") {
    hardware.devices_per_node = static_cast<int>(whole_up_to(1 << 20));
  } else if (std::ranges::count(known, field.key) == 0) {
    detail::refuse(origin, "hardware has no field '{}'{}", field.key, did_you_mean(field.key, known));
  }
}

}  // namespace

void Hardware::check() const {
  for (const auto& [key, member, may_be_zero] : rate_fields) {
    const double value = this->*member;
    if (std::isfinite(value) && (value > 0 || (may_be_zero && value == 0))) continue;
    detail::refuse(name, "'{}' is {}, and must be finite and {}", key, value, may_be_zero ? "0 or more" : "above 0");
  }
  if (efficiency > 1) detail::refuse(name, "'efficiency' is {}, and must be at most 1", efficiency);
  if (reserved_bytes < 0) detail::refuse(name, "'reserved_bytes' must be 0 or more");
  if (memory_bytes < 1 || devices_per_node < 1)
    detail::refuse(name, "'memory_bytes' and 'devices_per_node' must be 1 or more");
}

std::vector<std::string> hardware_names() {
  std::vector<std::string> names;
  std::ranges::transform(built_in_hardware(), std::back_inserter(names), &Hardware::name);
  return names;
}

std::optional<Hardware> find_hardware(std::string_view name) {
  for (const Hardware& hardware : built_in_hardware()) {
    if (hardware.name == name) return hardware;
  }
  return std::nullopt;
}

Hardware read_hardware(const std::filesystem::path& file) {
  const detail::Json fields = detail::Json::read(file);
  if (fields.kind != detail::Json::Kind::object) detail::refuse(file, "is {}, not a JSON object", fields.excerpt());
  std::optional<Hardware> hardware = fields["like"] ? find_hardware(fields["like"].text) : Hardware();
  if (!hardware)
    detail::refuse(file, "'like' is {}, not one of {}", fields["like"].excerpt(), fmt::join(hardware_names(), ", "));
  hardware->name = file;
  for (const detail::Json& field : fields.items) {
    if (field) set_hardware_field(*hardware, field, file);
  }
  Hardware named_by_file = *hardware;
  named_by_file.name = file;
  named_by_file.check();
  return *hardware;
}

}  // namespace tessera
