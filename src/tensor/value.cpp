#include "tessera/tensor/value.hpp"

#include <utility>

#include "tensor/deferred.hpp"
#include "tessera/layout/elementwise_rules.hpp"

namespace tessera::detail {

const Extent& Form::extent(const Name& dim) const {
  if (!layout.has(dim)) require(refuse_missing(dim), "extent", {&layout});
  return shape[layout.names().find(dim)];
}

Form Form::in(const Layout& other) const {
  if (other.names() == layout.names()) return {rank, other, shape};
  Form form{rank, other, {}};
  for (const Name& dim : other.names()) form.shape.push_back(extent(dim));
  return form;
}

Value::Value(const Form& form, const Array& local)
    : state_(std::make_shared<State>(form, local.dtype(), local.reshaped(form.box().extents), nullptr)) {}

Value Value::lazy(const Form& form, DType dtype, std::function<Array()> fetch) {
  return Value(std::make_shared<State>(form, dtype, Array(), std::move(fetch)));
}

Value Value::deferred(const Form& form, DType dtype, std::shared_ptr<Deferred> work) {
  auto state = std::make_shared<State>(form, dtype, Array(), nullptr);
  state->deferred = std::move(work);
  return Value(std::move(state));
}

Array Value::local() const {
  if (is_lazy()) return state_->fetch();
  return state_->deferred ? state_->deferred->elements(form(), dtype()) : state_->local;
}

Value Value::with_node(std::shared_ptr<Node> node) const {
  Value value(state_);
  value.node_ = std::move(node);
  return value;
}

}  // namespace tessera::detail
