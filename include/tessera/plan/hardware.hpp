#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/device.hpp"

namespace tessera {

/// What a plan assumes of each rank's device and links. Ranks fill a node in order. The defaults are a data sheet's
/// figures for an H100 SXM in nodes of eight, with a 400 Gbit/s port each.
struct Hardware {
  std::string name = "h100";                           ///< For reports.
  DeviceKind kind = DeviceKind::cuda;                  ///< It decides how the loss is cut and how codes are stored.
  std::int64_t memory_bytes = std::int64_t{80} << 30;  ///< Of one device.
  double float32_flops = 67e12;                        ///< Peak operations per second in float32 products.
  double bfloat16_flops = 989e12;                      ///< The same in bfloat16.
  double fp8_flops = 1979e12;                          ///< The same in fp8 or int8.
  double memory_bytes_per_s = 3.35e12;                 ///< Peak.
  int devices_per_node = 8;                            ///< Those that the faster links join.
  double node_bytes_per_s = 450e9;                     ///< What one device can send to others in its node.
  double network_bytes_per_s = 50e9;                   ///< What it can send to other nodes.
  double latency_seconds = 5e-6;                       ///< Of each of a collective's log2(members) rounds.
  double kernel_seconds = 4e-6;                        ///< The least that a kernel takes.
  double efficiency = 0.7;                             ///< The share of each peak rate that is reached.

  /// Throws `InputError` for a figure that cannot be.
  void check() const;
};

/// Every name that `find_hardware` knows.
std::vector<std::string> hardware_names();

/// A description that is built in, such as "h100".
std::optional<Hardware> find_hardware(std::string_view name);

/// Reads a JSON object of `Hardware`'s fields. Those left out are taken from the built-in one that `like` names, or
/// keep their defaults.
Hardware read_hardware(const std::filesystem::path& file);

}  // namespace tessera
