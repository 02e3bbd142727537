/* launch.h - the launches of the small operations. */
#pragma once
#include "gpu/scratch.h"

void gpu_gather(device *d, const gather_op *op);
void gpu_scatter(device *d, const scatter_op *op);
void gpu_norm(device *d, const norm_op *op);
void gpu_activate(device *d, const activate_op *op);
void gpu_hc_activate(device *d, const hc_op *op);
void gpu_hc_blend(device *d, const hc_op *op);
void gpu_ngram(device *d, const ngram_op *op);

float *gpu_top_k_scratch(const scratch_request *r, bump *c); /* the peaks of top_k_args */
void gpu_top_k(device *d, const top_k_op *op);
