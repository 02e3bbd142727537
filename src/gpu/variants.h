/* variants.h - which kernel does an operation on a given card.
 *
 * The choice is a function of the card's facts alone, so a plan can make it with no card open. To
 * add a variant: write its kernel inside #if COMPILES(its needs), list it in kernels.h, and give it
 * a row in variants.c. The checker then runs it on every card that can. */
#pragma once
#include "device/device.h"
#include "gpu/kernels.h"

typedef enum {
    OP_GEMV,
    OP_GEMV_BF16, /* when all matrices of a launch are, and short enough */
    OP_GEMM,      /* dense, or for experts. Without one, prefill goes by GEMV */
    OP_EXPERT_GATE_UP,
    OP_EXPERT_DOWN,
    OP_SCORE,
    OP_ATTEND,
    OP_HC_DOWN,
    OP_HC_UP,
    OP_HC_PREFILL, /* four kernels. Without them, the read goes in unfused steps */
    VARIANT_OPS
} variant_op;

typedef struct {
    variant_op op;
    kernel_id kernel; /* kernels.h has its needs */
    uint64_t types;   /* a bit for each weight_type that it takes, or for attention each kv_type */
    int max_tokens;   /* that it suits, or 0 for any count */
    int threads;      /* a GEMV may be given fewer */
    int tile_rows;    /* of weights, or for attention positions; 0 if the launch decides */
    int tile_tokens;
    int smem_bytes; /* before what the launch adds for its operands */
} gpu_variant;

enum { MAX_VARIANTS = 64 };

/* The rows in turn, and then NULL. */
const gpu_variant *gpu_variant_at(int index);
int gpu_variant_index(const gpu_variant *v);

bool gpu_variant_runs_on(const gpu_variant *v, const device_facts *card);
bool gpu_has_variant(const device_facts *card, variant_op op); /* for some type */

/* The best row that the card can run. NULL only for OP_GEMM and OP_HC_PREFILL. */
const gpu_variant *gpu_variant_for(const device_facts *card, variant_op op, int type, int n_tokens);

/* The row that takes any type and size on any card, for operands that suit no better one. */
const gpu_variant *gpu_general_variant(variant_op op, int n_tokens);
