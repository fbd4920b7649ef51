/** serrate: transformer and recommender kernels for batches of unequal length.
 *  This header includes every family. All of them are C99 and need no CUDA header. */
#ifndef SERRATE_SERRATE_H
#define SERRATE_SERRATE_H

#include "serrate/allocator.h"
#include "serrate/attention.h"
#include "serrate/attention_backward.h"
#include "serrate/blocks.h"
#include "serrate/core.h"
#include "serrate/graph.h"
#include "serrate/jagged.h"
#include "serrate/linear.h"
#include "serrate/memory.h"
#include "serrate/model.h"
#include "serrate/norm.h"
#include "serrate/round.h"
#include "serrate/serving.h"
#include "serrate/tuning.h"

#endif
