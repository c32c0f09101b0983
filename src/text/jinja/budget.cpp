#include "text/jinja/budget.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace tessera::detail::jinja {

Budget::Budget(const Entries& variables) {
  std::size_t given = 0;
  for (const Entry& variable : variables) given += variable.value.bytes();
  steps_left_ = std::min<std::size_t>(1'000'000 + 32 * given, 20'000'000);
  max_output_bytes_ = (1 << 20) + 8 * given;
}

void Budget::spend(std::size_t steps) {
  if (steps > steps_left_) throw Fault("the template takes too long, or too much memory");
  steps_left_ -= steps;
}

void Budget::spend_operation(std::string_view name, const Value& subject, const Arguments& arguments) {
  // Templates do these once for each message, and none looks into the items.
  if (subject.entries && (name == "length" || name == "count" || name == "default")) return;
  if (subject.kind == Value::Kind::list && (name.empty() || name == "+" || name == "list" || name == "last"))
    return spend_bytes(subject.entries->size() * sizeof(Entry));
  if (subject.kind == Value::Kind::dict && name == "get") return spend_search(*subject.entries);
  if ((name == "==" || name == "!=") && arguments.all.size() == 1)
    return spend_bytes(std::min(subject.bytes(), arguments.all[0].value.bytes()));
  // These go through their arguments again for each item or character.
  const bool repeats = name.starts_with("select") || name.starts_with("reject") || name == "map" || name == "trim" ||
                       name.ends_with("strip") || name == "sort" || name == "unique" || name == "join";
  const std::size_t items = subject.entries ? subject.entries->size() : subject.view().size();
  spend_bytes(subject.bytes());
  for (const Entry& argument : arguments.all) spend_bytes(argument.value.bytes() * (repeats ? items + 1 : 1));
}

void Budget::check_output(std::size_t bytes) const {
  if (bytes > max_output_bytes_) throw Fault(fmt::format("the template writes more than {} bytes", max_output_bytes_));
}

}  // namespace tessera::detail::jinja
