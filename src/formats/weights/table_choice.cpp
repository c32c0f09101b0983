#include "formats/weights/table_choice.hpp"

#include "parameter/parameter_state.hpp"

namespace tessera::detail {

void remember_tables(const ParameterList& parameters, const ModelConfig& config,
                     std::function<WeightTable(const ModelConfig&)> tables) {
  const auto shared = std::make_shared<const WeightTables>(WeightTables{std::move(tables), config});
  for (const NamedParameter& entry : parameters) entry.parameter.state().weight_tables = shared;
}

WeightTable own_table(const ParameterList& parameters) {
  for (const NamedParameter& entry : parameters) {
    if (const auto& tables = entry.parameter.state().weight_tables) return tables->of(tables->config);
  }
  return {};
}

WeightTable choose_table(const ParameterList& parameters, const ModelConfig& config,
                         const std::optional<WeightTable>& given) {
  if (given) return *given;
  for (const NamedParameter& entry : parameters) {
    if (const auto& tables = entry.parameter.state().weight_tables) return tables->of(config);
  }
  return weight_table(config);
}

}  // namespace tessera::detail
