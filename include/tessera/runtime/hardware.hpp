#pragma once
// A description of a device and its links: peak FLOPS, memory, and bandwidth within a node (NVLink) and between nodes.

#include <cstdint>
#include <string>

#include "tessera/runtime/device.hpp"

namespace tessera {

/// What a plan assumes of each rank's device and links. Ranks fill a node in order. The defaults are a data sheet's
/// figures for an H100 SXM in nodes of eight, with a 400 Gbit/s port each.
struct Hardware {
  std::string name = "h100";                           ///< For reports.
  DeviceKind kind = DeviceKind::cuda;                  ///< Decides how the loss is chunked and how codes are stored.
  std::int64_t memory_bytes = std::int64_t{80} << 30;  ///< The memory of one device.
  double float32_flops = 67e12;                        ///< Peak FLOPS of float32 GEMMs.
  double bfloat16_flops = 989e12;                      ///< Peak FLOPS of bfloat16 GEMMs.
  double fp8_flops = 1979e12;                          ///< Peak FLOPS of fp8 and int8 GEMMs.
  double memory_bytes_per_s = 3.35e12;                 ///< Peak memory bandwidth.
  int devices_per_node = 8;                            ///< Devices joined by the faster links, such as NVLink.
  double node_bytes_per_s = 450e9;                     ///< What one device can send to others in its node.
  double network_bytes_per_s = 50e9;                   ///< What one device can send to other nodes.
  double latency_seconds = 5e-6;                       ///< Of a hop between nodes. One within a node takes half.
  double kernel_seconds = 4e-6;                        ///< The shortest time that a kernel takes.
  double efficiency = 0.7;                             ///< The share of each peak rate that is reached.
  /// What a GPU's driver, CUDA's context and the libraries' code and workspaces take. A CPU reserves nothing.
  std::int64_t reserved_bytes = std::int64_t{3} << 29;
  bool unordered_sums = false;  ///< As in `LaunchOptions`. It changes how GPUs within one node add.

  /// Throws `InputError` for an impossible figure.
  void check() const;
};

}  // namespace tessera
