#pragma once
// Sharded tensors, their operations and gradients, and the ranks that they live on. Needs no third-party header.

#include "tessera/layout/logical_rules.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/tensor/attention.hpp"
#include "tessera/tensor/choose.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/custom.hpp"
#include "tessera/tensor/dispatch.hpp"
#include "tessera/tensor/einsum.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"
#include "tessera/tensor/grouped.hpp"
#include "tessera/tensor/norm.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/tensor/reshape.hpp"
#include "tessera/tensor/reshard.hpp"
#include "tessera/tensor/vocabulary.hpp"
