// The kernels for whatever in a model no other operation covers.
#pragma once

#include "core/context.hpp"
#include "core/problems/generic.hpp"

namespace serrate::cuda {

inline constexpr int kMostPackingBlocks = 256;

void compute(const Launch& launch, const MapProblem& problem);
void compute(const Launch& launch, const GatherProblem& problem);
void compute(const Launch& launch, const LineProblem& problem);
void compute(const Launch& launch, const FiniteProblem& problem);
void compute(const Launch& launch, const ProductProblem& problem);
// `scratch` has kMostPackingBlocks elements.
void compute(const Launch& launch, const PackingProblem& problem, int32_t* scratch);

}  // namespace serrate::cuda
