#pragma once
// Which weight table loading and saving follow.

#include <functional>
#include <optional>

#include "tessera/formats/weight_table.hpp"
#include "tessera/nn/module.hpp"

namespace tessera::detail {

/// The tables of the registry that a model was made from.
struct WeightTables {
  std::function<WeightTable(const ModelConfig&)> of;
  ModelConfig config;  ///< The one that the model was made from.
};

/// Attaches the tables to the parameters, so that no caller can forget to pass them on.
void remember_tables(const ParameterList& parameters, const ModelConfig& config,
                     std::function<WeightTable(const ModelConfig&)> tables);

/// The table of the config that the parameters' model was made from, or else the default one.
WeightTable own_table(const ParameterList& parameters);

/// `given`, or else the table for `config` that the parameters remember, or else the shipped one.
WeightTable choose_table(const ParameterList& parameters, const ModelConfig& config,
                         const std::optional<WeightTable>& given = {});

}  // namespace tessera::detail
