#pragma once
// The GPU's form of each kernel. tessera/runtime/kernels.hpp says what they compute.

#include "cuda/context.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cuda {

void run(const kernels::Fill& kernel, const Context& context);
void run(const kernels::Copy& kernel, const Context& context);
void run(const kernels::RandomNormal& kernel, const Context& context);
void run(const kernels::Unary& kernel, const Context& context);
void run(const kernels::UnaryGradient& kernel, const Context& context);
void run(const kernels::Affine& kernel, const Context& context);
void run(const kernels::Binary& kernel, const Context& context);
void run(const kernels::Reduce& kernel, const Context& context);
void run(const kernels::SumSquares& kernel, const Context& context);
void run(const kernels::Compare& kernel, const Context& context);
void run(const kernels::Select& kernel, const Context& context);
void run(const kernels::Dropout& kernel, const Context& context);
void run(const kernels::CumulativeSum& kernel, const Context& context);
void run(const kernels::FindFirst& kernel, const Context& context);
void run(const kernels::LayerNorm& kernel, const Context& context);
void run(const kernels::LayerNormGradient& kernel, const Context& context);
void run(const kernels::Gemm& kernel, const Context& context);
void run(const kernels::BlockStatistic& kernel, const Context& context);
void run(const kernels::ScalesFromRange& kernel, const Context& context);
void run(const kernels::Quantize& kernel, const Context& context);
void run(const kernels::Encode& kernel, const Context& context);
void run(const kernels::Dequantize& kernel, const Context& context);
void run(const kernels::MarkRange& kernel, const Context& context);
void run(const kernels::KeepMarked& kernel, const Context& context);
void run(const kernels::RmsNorm& kernel, const Context& context);
void run(const kernels::RmsNormGradient& kernel, const Context& context);
void run(const kernels::Rope& kernel, const Context& context);
void run(const kernels::SwiGlu& kernel, const Context& context);
void run(const kernels::SwiGluGradient& kernel, const Context& context);
void run(const kernels::Attention& kernel, const Context& context);
void run(const kernels::AttentionGradient& kernel, const Context& context);
void run(const kernels::CausalConvolution& kernel, const Context& context);
void run(const kernels::CausalConvolutionGradient& kernel, const Context& context);
void run(const kernels::DeltaRule& kernel, const Context& context);
void run(const kernels::DeltaRuleGradient& kernel, const Context& context);
void run(const kernels::Lookup& kernel, const Context& context);
void run(const kernels::LookupGradient& kernel, const Context& context);
void run(const kernels::LogSumExp& kernel, const Context& context);
void run(const kernels::CrossEntropy& kernel, const Context& context);
void run(const kernels::GroupedGemm& kernel, const Context& context);
void run(const kernels::TransposedGroupedGemm& kernel, const Context& context);
void run(const kernels::TopK& kernel, const Context& context);
void run(const kernels::TakeAlong& kernel, const Context& context);
void run(const kernels::SortKeys& kernel, const Context& context);
void run(const kernels::GatherRows& kernel, const Context& context);
void run(const kernels::SumRows& kernel, const Context& context);
void run(const kernels::RowDots& kernel, const Context& context);
void run(const kernels::AdamW& kernel, const Context& context);
void run(const kernels::RoundStochastically& kernel, const Context& context);
void run(const kernels::Proportions& kernel, const Context& context);
void run(const kernels::ProportionsGradient& kernel, const Context& context);
void run(const kernels::DistinctGroups& kernel, const Context& context);
void run(const kernels::PlaceRuns& kernel, const Context& context);
void run(const kernels::Merged<kernels::Gemm>& kernel, const Context& context);
void run(const kernels::Merged<kernels::GroupedGemm>& kernel, const Context& context);
void run(const kernels::Merged<kernels::TransposedGroupedGemm>& kernel, const Context& context);
void run(const kernels::Merged<kernels::SumSquares>& kernel, const Context& context);
void run(const kernels::Merged<kernels::AdamW>& kernel, const Context& context);
void run(const kernels::Merged<kernels::Attention>& kernel, const Context& context);

/// Throws unless `status`, which starting a kernel returned, is success.
void check_start(cudaError_t status);

/// Turns float32 into int32 of the same order, where a NaN is the largest, or turns those back. It may work in place.
void flip_ordered_bits(const View& from, const View& to, bool back, const Context& context);

/// `out` = the rows of `terms` combined in order, with the bits that the CPU's transports give.
void combine_terms(Reduction reduction, const View& terms, const View& out, const Context& context);

}  // namespace tessera::detail::cuda
