#include "cli/record.hpp"

#include <nlohmann/json.hpp>

namespace tessera::cli {

struct Record::Fields {
  nlohmann::ordered_json json = nlohmann::ordered_json::object();

  template <class T>
  Record& set(Record& owner, const std::string& key, const T& value) {
    json[key] = value;
    return owner;
  }
};

Record::Record() : fields_(std::make_unique<Fields>()) {}
Record::Record(Record&&) noexcept = default;
Record::~Record() = default;

Record& Record::number(const std::string& key, double value) { return fields_->set(*this, key, value); }
Record& Record::integer(const std::string& key, std::int64_t value) { return fields_->set(*this, key, value); }
Record& Record::flag(const std::string& key, bool value) { return fields_->set(*this, key, value); }
Record& Record::text(const std::string& key, std::string_view value) { return fields_->set(*this, key, value); }
Record& Record::list(const std::string& key, const std::vector<std::int32_t>& values) {
  return fields_->set(*this, key, values);
}
Record& Record::list(const std::string& key, const std::vector<std::string>& values) {
  return fields_->set(*this, key, values);
}
Record& Record::list(const std::string& key, const Dims& values) {
  return fields_->set(*this, key, std::vector(values.begin(), values.end()));
}
Record& Record::list(const std::string& key, const std::vector<Record>& values) {
  auto& items = fields_->json[key] = nlohmann::ordered_json::array();
  for (const Record& value : values) items.push_back(value.fields_->json);
  return *this;
}
Record& Record::table(const std::string& key, const std::vector<std::vector<std::int64_t>>& rows) {
  return fields_->set(*this, key, rows);
}
Record& Record::object(const std::string& key, const Record& value) {
  return fields_->set(*this, key, value.fields_->json);
}

std::vector<std::pair<std::string, double>> Record::numbers() const {
  std::vector<std::pair<std::string, double>> found;
  for (const auto& [key, value] : fields_->json.items()) {
    if (value.is_number_float()) found.emplace_back(key, value.get<double>());
  }
  return found;
}

std::string Record::line() const {
  return fields_->json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

}  // namespace tessera::cli
