// The kernels for whatever in a model no other operation covers.
#pragma once

#include "core/problems/generic.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

void compute(const Launch& launch, const MapProblem& problem);
void compute(const Launch& launch, const GatherProblem& problem);
void compute(const Launch& launch, const LineProblem& problem);
void compute(const Launch& launch, const FiniteProblem& problem);
void compute(const Launch& launch, const PackingProblem& problem);
// `scratch` is from plan_matmul().
void compute(const Launch& launch, const ProductProblem& problem, const PerThread<float>& scratch);

}  // namespace serrate::cpu
