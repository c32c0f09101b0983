#include "tessera/quant/calibration.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime/letter_case.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

using Method = Calibration::Method;

std::vector<std::string> method_names() { return {"absmax", "minmax", "rms", "fixed", "delayed"}; }

std::vector<std::string> comma_separated(std::string_view text) {
  std::vector<std::string> fields;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    std::string& field = fields.emplace_back(text.substr(start, end - start));
    field.erase(0, field.find_first_not_of(' '));
    field.erase(field.find_last_not_of(' ') + 1);
    start = end + 1;
  }
  return fields;
}

}  // namespace

Calibration Calibration::parse(std::string_view text) {
  const std::string origin = fmt::format("the calibration '{}'", text);
  const std::vector<std::string> fields = comma_separated(detail::lower_case(std::string(text)));
  const std::vector<std::string> known = method_names();
  const auto found = std::ranges::find(known, fields[0]);
  if (found == known.end()) {
    detail::refuse(origin, "the methods are absmax, minmax, rms, fixed and delayed{}", did_you_mean(fields[0], known));
  }
  std::vector<float> numbers(fields.size() - 1);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::string& field = fields[i + 1];
    const std::optional<float> number = detail::parse_number<float>(field);
    if (!number) detail::refuse(origin, "'{}' is not a float32 number", field);
    numbers[i] = *number;
  }

  const auto method = static_cast<Method>(found - known.begin());
  if (method == Method::fixed) {
    if (numbers.empty() || numbers.size() > 2) detail::refuse(origin, "write fixed,bound or fixed,low,high");
    return fixed(numbers.size() == 1 ? -numbers[0] : numbers[0], numbers.back());
  }
  if (method == Method::rms && numbers.empty()) detail::refuse(origin, "rms needs a factor, as in rms,7");
  if (numbers.size() > 1) detail::refuse(origin, "{} takes one factor at most", fields[0]);
  return {method, numbers.empty() ? 1 : numbers[0]};
}

void Calibration::check(DType codes) const {
  const auto refuse = [this](const std::string& reason) {
    throw InputError(fmt::format("the calibration '{}' {}", to_string(*this), reason));
  };
  if (size_of(codes) != 1) throw InputError(fmt::format("codes are e4m3, e5m2 or int8, not {}", to_string(codes)));
  if (!std::isfinite(factor) || factor <= 0) refuse("needs a finite factor above 0");
  if (method == Method::fixed && (!std::isfinite(low) || !std::isfinite(high) || low > 0 || high < 0 || low == high)) {
    refuse("needs a finite range that holds 0 and more");
  }
  if (asymmetric() && codes != DType::int8) {
    refuse(fmt::format("is asymmetric and needs a zero point, which int8 has and {} has not", to_string(codes)));
  }
}

std::string to_string(const Calibration& calibration) {
  if (calibration.method == Method::fixed) return fmt::format("fixed,{},{}", calibration.low, calibration.high);
  const std::string name = method_names()[static_cast<std::size_t>(calibration.method)];
  return calibration.factor == 1 && calibration.method != Method::rms ? name
                                                                      : fmt::format("{},{}", name, calibration.factor);
}

}  // namespace tessera
