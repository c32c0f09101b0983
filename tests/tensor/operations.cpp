#include "operations.hpp"

#include <cmath>
#include <map>

namespace tessera::test {
namespace {

using In = const std::vector<Any>&;
using Lying = const std::vector<Layout>&;

Any positive(const Any& x) { return x * x + 0.5F; }

ShardedTensor<std::int32_t, Auto> ids(const Any& beside, Choices& choose, const Names& names,
                                      const std::vector<std::int32_t>& values) {
  return distribute(beside.rank(), choose.layout(names).unmarked(), shape_of(names), values);
}

std::vector<float> waves(const Shape& shape) {
  std::vector<float> values(element_count(sizes(shape)));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i));
  return values;
}

Any product_to(In in, const Layout& out) {
  return Any(detail::trusted, detail::einsum(in[0].untyped(), in[1].untyped(), out));
}

/// `y[i] = x[i, j] * w[j]` summed over j, where `j` is split.
struct RowDot {
  using Inputs = Layouts<P<"a@data b@tensor">, P<"b@tensor">>;
  using Output = P<"a@data | unreduced(tensor)">;

  Shape shape(const Shape& x, const Shape& /*w*/) const { return {x[0]}; }
  void forward(const Shard<const float>& x, const Shard<const float>& w, const Shard<float>& y) const {
    const std::size_t width = w.elements.size();
    for (std::size_t i = 0; i < x.elements.size(); ++i) y.elements[i / width] += x.elements[i] * w.elements[i % width];
  }
  void backward(const Shard<const float>& x, const Shard<const float>& w, const Shard<const float>& dy,
                const Shard<float>& dx, const Shard<float>& dw) const {
    const std::size_t width = w.elements.size();
    for (std::size_t i = 0; i < x.elements.size(); ++i) {
      dx.elements[i] = dy.elements[i / width] * w.elements[i % width];
      dw.elements[i % width] += dy.elements[i / width] * x.elements[i];
    }
  }
};

struct ScaleById {
  using Inputs = Layouts<P<"a@fsdp b">, P<"a@fsdp">>;
  using Output = P<"a@fsdp b">;

  Shape shape(const Shape& x, const Shape& /*ids*/) const { return x; }
  void forward(const Shard<const float>& x, const Shard<const std::int32_t>& ids, const Shard<float>& y) const {
    for (std::size_t i = 0; i < x.elements.size(); ++i)
      y.elements[i] = x.elements[i] * static_cast<float>(ids.elements[i / x.box.extents[1]]);
  }
  void backward(const Shard<const float>& /*x*/, const Shard<const std::int32_t>& ids, const Shard<const float>& dy,
                const Shard<float>& dx) const {
    forward(dy, ids, dx);
  }
};

/// `x * x * y`.
struct SquareTimes {
  void forward(const Shard<const float>& x, const Shard<const float>& y, const Shard<float>& z) const {
    for (std::size_t i = 0; i < z.elements.size(); ++i) z.elements[i] = x.elements[i] * x.elements[i] * y.elements[i];
  }
  void backward(const Shard<const float>& x, const Shard<const float>& y, const Shard<const float>& dz,
                const Shard<float>& dx, const Shard<float>& dy) const {
    forward(x, dz, dy);
    for (std::size_t i = 0; i < dx.elements.size(); ++i)
      dx.elements[i] = 2 * x.elements[i] * y.elements[i] * dz.elements[i];
  }
};

std::vector<Operation> elementwise() {
  return {
      {"add",
       {{"a", "b", "c"}, {"c", "a"}},
       [](In in, Choices&) { return in[0] + in[1]; },
       [](Lying x) { return rules::add(x[0], x[1]); }},
      {"subtract",
       {{"b"}, {"a", "b"}},
       [](In in, Choices&) { return in[0] - in[1]; },
       [](Lying x) { return rules::add(x[0], x[1]); }},
      {"multiply",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) { return in[0] * in[1]; },
       [](Lying x) { return rules::multiply(x[0], x[1]); }},
      {"multiply by a scalar",
       {{"a"}, {}},
       [](In in, Choices&) { return in[0] * in[1]; },
       [](Lying x) { return rules::multiply(x[0], x[1]); }},
      {"divide",
       {{"a", "b"}, {"b", "a"}},
       [](In in, Choices& choose) { return in[0] / reshard(positive(in[1]), choose.layout({"b", "a"})); }},
      {"maximum",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) { return maximum(in[0], in[1]); },
       [](Lying x) { return rules::nonlinear_pair(x[0], x[1]); }},
      {"swiglu",
       {{"a", "b"}, {"a", "b"}},
       [](In in, Choices&) { return swiglu(in[0], in[1]); },
       [](Lying x) { return rules::nonlinear_pair(x[0], x[1]); }},
      {"own element-wise operation",
       {{"a", "b"}, {"a", "b"}},
       [](In in, Choices&) { return apply_elementwise(SquareTimes{}, in[0], in[1]); }},
      {"broadcast swiglu", {{"b"}, {"a", "b"}}, [](In in, Choices&) { return swiglu(in[0], in[1]); }},
      {"exp", {{"a", "b"}}, [](In in, Choices&) { return exp(in[0]); }, [](Lying x) { return rules::nonlinear(x[0]); }},
      {"log, sqrt and rsqrt",
       {{"a"}},
       [](In in, Choices&) { return log(positive(in[0])) + sqrt(positive(in[0])) * rsqrt(exp(in[0])); }},
      {"tanh, sigmoid and silu", {{"a"}}, [](In in, Choices&) { return tanh(in[0]) + sigmoid(in[0]) * silu(in[0]); }},
      {"scaling",
       {{"a"}},
       [](In in, Choices&) { return -(3.0F * in[0]) / 7.0F; },
       [](Lying x) { return Verdict{x[0]}; }},
      {"numbers", {{"a"}}, [](In in, Choices&) { return (2.0F - in[0]) * (in[0] - 1.0F) + 3.0F / positive(in[0]); }},
  };
}

std::vector<Operation> functions() {
  return {
      {"gelu, gelu_tanh and erf", {{"a"}}, [](In in, Choices&) { return gelu(in[0]) + gelu_tanh(in[0]) * erf(in[0]); }},
      {"relu and abs", {{"b"}}, [](In in, Choices&) { return relu(in[0]) + abs(in[0]) * 2.0F; }},
      {"pow", {{"a", "b"}, {"b"}}, [](In in, Choices&) { return pow(positive(in[0]), in[1]); }},
      {"pow with numbers", {{"a"}}, [](In in, Choices&) { return pow(in[0], 3) + pow(in[0], 2) + pow(1.5F, in[0]); }},
      {"minimum",
       {{"b"}, {"a", "b"}},
       [](In in, Choices&) { return minimum(in[0], in[1]); },
       [](Lying x) { return rules::nonlinear_pair(x[0], x[1]); }},
      {"clamp",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) { return clamp(in[0], in[1], 0.5F); },
       [](Lying x) { return rules::clamp(x[0], x[1], {}); }},
      {"where",
       {{"b"}, {"a", "b"}},
       [](In in, Choices& choose) { return where(ids(in[0], choose, {"a"}, {1, 0, 0, 2, 1}), in[0], in[1]); }},
      {"where with the widest mask",
       {{"a"}, {"b"}},
       [](In in, Choices&) { return where(expand_like(in[0], in[1]) < in[1], in[0], in[1]); }},
      {"expand",
       {{"a"}},
       [](In in, Choices&) { return expand<"b">(in[0], uneven(7)); },
       [](Lying x) { return rules::expand(x[0], "b"); }},
      {"outer sum", {{"c", "a"}, {"b", "c"}}, [](In in, Choices&) { return expand_like(in[0], in[1]) + in[1]; }},
      {"log_softmax", {{"a", "b"}}, [](In in, Choices&) { return log_softmax<"b">(in[0]); }},
      {"logsumexp", {{"a", "b", "c"}}, [](In in, Choices&) { return logsumexp<"a c">(in[0]); }},
      {"argmax", {{"a", "b", "c"}}, [](In in, Choices&) { return in[0] * cast<float>(argmax<"b">(in[0])); }},
      {"cumsum",
       {{"a", "b", "c"}},
       [](In in, Choices&) { return cumsum<"b">(in[0]); },
       [](Lying x) { return rules::cumsum(x[0], "b"); }},
      {"dropout",
       {{"a", "b"}},
       [](In in, Choices&) { return dropout(in[0], 0.4F, RandomStream(1, 2).key("x", 0)); },
       [](Lying x) { return Verdict{x[0]}; }},
      {"layer_norm",
       {{"a", "c", "b"}, {"b"}, {"b"}},
       [](In in, Choices&) { return layer_norm<"b">(in[0], in[1], in[2], 0.01F); }},
      {"layer_norm of a first dimension",
       {{"b", "a"}, {"b"}},
       [](In in, Choices&) { return layer_norm<"b">(in[0], in[1], 0.01F); }},
  };
}

std::vector<Operation> movement() {
  return {
      {"reshard",
       {{"a", "b", "c"}},
       [](In in, Choices& choose) { return reshard(in[0], choose.layout({"a", "b", "c"})); }},
      {"reshard a vector", {{"long"}}, [](In in, Choices& choose) { return reshard(in[0], choose.layout({"long"})); }},
      {"started reshard",
       {{"a", "b"}},
       [](In in, Choices&) {
         const auto pending = start_reshard<P<"a@tensor b@data">>(in[0]);
         const Any meanwhile = tanh(in[0]);
         return meanwhile * pending.wait();
       }},
      {"sum", {{"a", "b", "c", "d"}}, [](In in, Choices&) { return sum<"d a c">(in[0]); }},
      {"sum to a layout",
       {{"a", "b"}},
       [](In in, Choices& choose) {
         return Any(detail::trusted, detail::sum_to(in[0].untyped(), choose.layout({"b"})));
       }},
      {"mean", {{"a", "b"}}, [](In in, Choices&) { return mean<"a b">(in[0]); }},
      {"max", {{"a", "b", "c"}}, [](In in, Choices&) { return max<"a c">(in[0]); }},
      {"transpose",
       {{"a", "b", "c"}},
       [](In in, Choices&) { return transpose<"c a b">(in[0]); },
       [](Lying x) { return rules::transpose(x[0], {"c", "a", "b"}); }},
      {"rename",
       {{"a", "b"}},
       [](In in, Choices&) { return rename<"a", "z">(in[0]); },
       [](Lying x) { return rules::rename(x[0], "a", "z"); }},
      {"split",
       {{"a", "long"}},
       [](In in, Choices&) { return split<"long", "p q">(in[0], {12, 2}); },
       [](Lying x) { return rules::split(x[0], "long", {"p", "q"}); }},
      {"merge",
       {{"a", "heads", "b"}},
       [](In in, Choices&) { return merge<"heads b", "z">(in[0]); },
       [](Lying x) { return rules::merge(x[0], {"heads", "b"}, "z"); }},
      {"split with a short first part",
       {{"long"}},
       [](In in, Choices&) { return split<"long", "p q">(in[0], {2, 12}); }},
      {"merge of uneven parts", {{"a", "b"}}, [](In in, Choices&) { return merge<"a b", "z">(in[0]); }},
      {"concatenate",
       {{"a", "b"}, {"a", "b"}},
       [](In in, Choices&) { return concatenate<"b">(in[0], in[1]); },
       [](Lying x) { return rules::concatenate(x[0], x[1], "b"); }},
      {"slice",
       {{"a", "b"}},
       [](In in, Choices&) { return slice<"b">(in[0], 1, 3); },
       [](Lying x) { return rules::slice(x[0], "b"); }},
      {"remat",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) {
         return remat([](const Any& x, const Any& y) { return tanh(x * y) * x; }, in[0], in[1]) * in[1];
       }},
      {"a user's operation",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) { return apply_operation(RowDot{}, in[0], in[1]); }},
  };
}

std::vector<Operation> products() {
  return {
      {"einsum",
       {{"a", "b"}, {"b", "c"}},
       [](In in, Choices&) { return einsum<"a c">(in[0], in[1]); },
       [](Lying x) { return rules::einsum(x[0], x[1], {"a", "c"}); }},
      {"batched einsum",
       {{"b", "a", "c"}, {"d", "c", "a"}},
       [](In in, Choices&) { return einsum<"d a b">(in[0], in[1]); },
       [](Lying x) { return rules::einsum(x[0], x[1], {"d", "a", "b"}); }},
      {"outer product",
       {{"a"}, {"b"}},
       [](In in, Choices&) { return einsum<"b a">(in[0], in[1]); },
       [](Lying x) { return rules::einsum(x[0], x[1], {"b", "a"}); }},
      {"einsum to a layout",
       {{"a", "b", "c"}, {"c", "d", "b"}},
       [](In in, Choices& choose) { return product_to(in, choose.layout({"a", "d"})); }},
      {"batched einsum to a layout",
       {{"a", "b"}, {"b", "c", "a"}},
       [](In in, Choices& choose) { return product_to(in, choose.layout({"c", "a"})); }},
      {"inner product",
       {{"a", "b"}, {"b", "a"}},
       [](In in, Choices& choose) { return product_to(in, choose.layout({})); }},
  };
}

std::vector<Operation> network() {
  return {
      {"rms_norm", {{"a", "c", "b"}, {"b"}}, [](In in, Choices&) { return rms_norm<"b">(in[0], in[1], 0.01F); }},
      {"rms_norm of a first dimension",
       {{"b", "a"}, {"b"}},
       [](In in, Choices&) { return rms_norm<"b">(in[0], in[1], 0.01F); }},
      {"rope",
       {{"c", "b", "a", "d"}},
       [](In in, Choices&) {
         const auto frequencies = distribute<P<"pairs">>(in[0].rank(), {2}, std::vector{0.9F, 0.2F});
         return rope(in[0], frequencies, {.amplitude = 1.5F, .first_position = 3});
       },
       [](Lying x) { return rules::rope(x[0]); }},
      {"rope at given positions",
       {{"c", "a", "b", "d"}},
       [](In in, Choices& choose) {
         const auto frequencies = distribute<P<"pairs">>(in[0].rank(), {2}, std::vector{0.9F, 0.2F});
         return rope(in[0], frequencies, {.positions = ids(in[0], choose, {"c", "a"}, {0, 0, 0, 1, 2, 7, 8, 0, 1, 2})});
       }},
      {"windowed and capped attention",
       {{"c", "a", "heads", "d"}, {"c", "b", "heads", "d"}, {"c", "b", "heads", "e"}},
       [](In in, Choices&) { return attention(in[0], in[1], in[2], {.window = 3, .soft_cap = 0.5F}); }},
      {"cross-attention with padding",
       {{"c", "b", "long", "d"}, {"c", "a", "heads", "d"}, {"c", "a", "heads", "e"}},
       [](In in, Choices& choose) {
         return attention(
             in[0], in[1], in[2],
             {.segments = ids(in[0], choose, {"c", "a"}, {1, 1, 1, 0, 0, 1, 1, 2, 2, 2}),
              .causal = false,
              .query_segments = ids(in[0], choose, {"c", "b"}, {1, 1, 1, 1, 1, 1, 3, 1, 1, 1, 2, 2, 2, 2})});
       }},
      {"attention",
       {{"c", "a", "long", "d"}, {"c", "b", "heads", "d"}, {"c", "b", "heads", "e"}},
       [](In in, Choices&) { return attention(in[0], in[1], in[2]); }},
      {"attention with a key head for each query head",
       {{"c", "a", "heads", "d"}, {"c", "b", "heads", "d"}, {"c", "b", "heads", "d"}},
       [](In in, Choices&) { return attention(in[0], in[1], in[2]); },
       [](Lying x) { return rules::attention(x[0], x[1], x[2]); }},
      {"packed attention",
       {{"c", "a", "heads", "d"}, {"c", "a", "heads", "d"}, {"c", "a", "heads", "d"}},
       [](In in, Choices& choose) {
         return attention(in[0], in[1], in[2],
                          {.segments = ids(in[0], choose, {"c", "a"}, {0, 0, 0, 1, 1, 0, 1, 1, 1, 1})});
       }},
      {"causal_convolution",
       {{"c", "b", "a", "d"}, {"a", "d", "e"}},
       [](In in, Choices&) { return causal_convolution(in[0], in[1]); },
       [](Lying x) { return rules::causal_convolution(x[0], x[1]); }},
      {"packed causal_convolution",
       {{"c", "a", "b"}, {"b", "e"}},
       [](In in, Choices& choose) {
         return causal_convolution(in[0], in[1],
                                   {.segments = ids(in[0], choose, {"c", "a"}, {0, 0, 0, 1, 1, 0, 1, 1, 1, 1})});
       }},
      {"packed delta_rule",
       {{"c", "a", "b", "d"}, {"c", "a", "b", "d"}, {"c", "a", "b", "e", "d"}, {"c", "a", "b", "e"}},
       [](In in, Choices& choose) {
         return delta_rule(in[0], in[1], in[2], -softplus(in[3]), sigmoid(in[3]),
                           {.segments = ids(in[0], choose, {"c", "a"}, {0, 0, 0, 1, 1, 0, 1, 1, 1, 1})});
       }},
      {"lookup",
       {{"b", "d"}},
       [](In in, Choices& choose) {
         return lookup<float>(in[0], ids(in[0], choose, {"c", "a"}, {6, 0, 3, 3, 1, 6, 6, 2, 5, 0}));
       }},
      {"cross_entropy",
       {{"c", "a", "d"}, {"b", "d"}},
       [](In in, Choices& choose) {
         return cross_entropy(in[0], in[1], ids(in[0], choose, {"c", "a"}, {6, 0, -1, 3, 1, 6, -1, 2, 5, 0}));
       }},
      {"cross_entropy with weights",
       {{"c", "a", "d"}, {"c", "a"}, {"b", "d"}},
       [](In in, Choices& choose) {
         return cross_entropy(in[0], in[2], ids(in[0], choose, {"c", "a"}, {6, 0, -1, 3, 1, 6, -1, 2, 5, 0}), in[1]);
       }},
      {"token_logprobs",
       {{"c", "a", "d"}, {"b", "d"}},
       [](In in, Choices& choose) {
         return token_logprobs(in[0], in[1], ids(in[0], choose, {"c", "a"}, {6, 0, -1, 3, 1, 6, -1, 2, 5, 0}));
       }},
      {"kl_divergence",
       {{"c", "a", "d"}, {"c", "a"}, {"b", "d"}},
       [](In in, Choices& choose) {
         const auto teacher = [&](const Names& names) {
           return reshard(distribute(in[0].rank(), Layout(names), shape_of(names), waves(shape_of(names))),
                          choose.layout(names));
         };
         const Any hidden = teacher({"c", "a", "e"}), head = teacher({"b", "e"});
         return kl_divergence(in[0], in[2], hidden, head, in[1], 0.75F);
       }},
  };
}

/// Two of twelve experts for each of five tokens. Expert 7 gets most, and several get none.
ShardedTensor<std::int32_t, Auto> chosen(const Any& beside, Choices& choose) {
  return ids(beside, choose, {"a", "c"}, {7, 0, 11, 7, 7, 1, 3, 7, 0, 11});
}

std::vector<Operation> experts() {
  return {
      {"softmax", {{"a", "b"}}, [](In in, Choices&) { return softmax<"b">(in[0]); }},
      {"take_along", {{"a", "heads"}}, [](In in, Choices& choose) { return take_along(in[0], chosen(in[0], choose)); }},
      {"put_along",
       {{"a", "c"}},
       [](In in, Choices& choose) { return put_along<"heads">(in[0], chosen(in[0], choose), 12); }},
      {"top_k",
       {{"a", "heads"}},
       [](In in, Choices&) {
         return take_along(in[0], top_k<"c">(in[0], 3, {.groups = 3, .kept_groups = 2}).choices);
       }},
      {"dispatch, gmm and combine",
       {{"a", "d"}, {"a", "c"}, {"heads", "b", "d"}},
       [](In in, Choices& choose) {
         const auto routing = plan_dispatch<P<"heads@tensor">>(chosen(in[0], choose), 12);
         return combine(gmm(dispatch(in[0], routing), in[2], routing.sizes()), in[1], routing);
       }},
      {"experts on two axes",
       {{"a", "d"}, {"a", "c"}, {"heads", "d", "b"}},
       [](In in, Choices& choose) {
         const auto routing = plan_dispatch<P<"heads@(fsdp,data)">>(chosen(in[0], choose), 12);
         return combine(tanh(gmm(dispatch(in[0], routing), in[2], routing.sizes())), in[1], routing);
       }},
      {"tgmm",
       {{"a", "d"}, {"a", "b"}},
       [](In in, Choices& choose) {
         const auto routing = plan_dispatch<P<"heads@data">>(chosen(in[0], choose), 12);
         return tgmm(dispatch(in[0], routing), dispatch(in[1], routing), routing.sizes());
       }},
      {"custom_vjp",
       {{"a", "b"}, {"b"}},
       [](In in, Choices&) {
         const auto scaled_and_summed =
             custom_vjp([](const Any& x, const Any& w) { return saving(std::tuple{x * w, sum<"b">(x)}, x, w); },
                        [](const Any& x, const Any& w, const Any& dy, const Any& dsum) {
                          return std::tuple{dy * w + dsum, sum<"a">(dy * x)};
                        });
         const auto [y, total] = scaled_and_summed(in[0], in[1]);
         return y * total + std::get<0>(scaled_and_summed(y, in[1]));
       }},
      {"a user's operation with ids",
       {{"a", "b"}},
       [](In in, Choices& choose) {
         return apply_operation(ScaleById{}, in[0], ids(in[0], choose, {"a"}, {3, 1, 4, 1, 5}));
       }},
  };
}

}  // namespace

const std::vector<Operation>& operations() {
  static const std::vector<Operation> all = [] {
    std::vector<Operation> joined;
    for (const auto& part : {elementwise(), functions(), movement(), products(), network(), experts()})
      joined.insert(joined.end(), part.begin(), part.end());
    return joined;
  }();
  return all;
}

Shape shape_of(const Names& names) {
  // Every number of shards that the tests' meshes give divides 12. The other extents leave shards short or empty.
  static const std::map<Name, Extent> extents{{"a", uneven(5)}, {"b", uneven(7)}, {"c", uneven(2)}, {"d", uneven(4)},
                                              {"e", uneven(3)}, {"heads", 12},    {"long", 24}};
  Shape shape;
  for (const Name& name : names) shape.push_back(extents.at(name));
  return shape;
}

}  // namespace tessera::test
