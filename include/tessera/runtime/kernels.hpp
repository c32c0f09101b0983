#pragma once
// Everything that a device can be asked to compute.
//
// Unless a kernel says otherwise: views are contiguous; each may be float32 or bfloat16, independently of the others;
// arithmetic is float32; outputs are overwritten in full; and any extent may be zero. The caller has checked shapes.

#include <variant>

#include "tessera/runtime/kernels/attention.hpp"
#include "tessera/runtime/kernels/elementwise.hpp"
#include "tessera/runtime/kernels/gemm.hpp"
#include "tessera/runtime/kernels/layers.hpp"
#include "tessera/runtime/kernels/masks.hpp"
#include "tessera/runtime/kernels/optimizer.hpp"
#include "tessera/runtime/kernels/quantize.hpp"
#include "tessera/runtime/kernels/recurrence.hpp"
#include "tessera/runtime/kernels/routing.hpp"
#include "tessera/runtime/kernels/scans.hpp"
#include "tessera/runtime/kernels/vocabulary.hpp"

namespace tessera::detail::kernels {

using Kernel =
    std::variant<Fill, Copy, RandomNormal, Unary, UnaryGradient, Affine, Binary, Reduce, SumSquares, Gemm,
                 BlockStatistic, ScalesFromRange, Quantize, Dequantize, MarkRange, KeepMarked, RmsNorm, RmsNormGradient,
                 Rope, SwiGlu, SwiGluGradient, Attention, AttentionGradient, Lookup, LookupGradient, LogSumExp,
                 CrossEntropy, AdamW, GroupedGemm, TransposedGroupedGemm, TopK, TakeAlong, SortKeys, GatherRows,
                 SumRows, RowDots, CausalConvolution, CausalConvolutionGradient, DeltaRule, DeltaRuleGradient,
                 Merged<Gemm>, Merged<GroupedGemm>, Merged<TransposedGroupedGemm>, Encode, Compare, Select, Dropout,
                 CumulativeSum, FindFirst, LayerNorm, LayerNormGradient, Proportions, ProportionsGradient, PlaceRuns,
                 Merged<SumSquares>, Merged<AdamW>, DistinctGroups, RoundStochastically, Merged<Attention>>;

}  // namespace tessera::detail::kernels
