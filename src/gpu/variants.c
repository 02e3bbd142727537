#include "gpu/variants.h"

#include "gpu/attention/args.h"
#include "gpu/hyper/args.h"
#include "gpu/moe/args.h"

#define ONLY(type) (UINT64_C(1) << (type))
#define ANY UINT64_MAX
#define HALVES (ONLY(TYPE_F16) | ONLY(TYPE_BF16))
#define BF16_AND_Q8 (ONLY(TYPE_BF16) | ONLY(TYPE_Q8_0))
#define BLOCKS (~(ONLY(TYPE_F32) | HALVES))
#define SLICES_SMEM (SMEM_START + MOST_SLICES * SLICE_SMEM)
#define STREAM_SMEM sizeof(float[STREAM_TABLES][TABLE_FLOATS])
#define FLOAT_SMEM(type) (FLOAT_STAGES * FLOAT_STAGE_BYTES(type))

/* For each operation, the best comes first. Rows that differ in max_tokens must give the same bits,
 * since a token's result may not depend on how many travel with it. */
/* clang-format off */
static const gpu_variant variants[] = {
    /* op               kernel                   types            max_tokens  threads       tile_rows     _tokens       smem_bytes */
    {OP_GEMV,           KERNEL_gemv1,            ANY,             1,          THREADS,      0,            1,            0},
    {OP_GEMV,           KERNEL_gemv4,            ANY,             0,          THREADS,      0,            4,            0},
    {OP_GEMV_BF16,      KERNEL_gemv_bf16_mma,    ONLY(TYPE_BF16), 0,          WIDE_THREADS, SLICE_TILE_ROWS, SLICE_TOKENS, SLICES_SMEM},
    {OP_GEMV_BF16,      KERNEL_gemv_bf16,        ANY,             0,          WIDE_THREADS, SLICE_TILE_ROWS, SLICE_TOKENS, STREAM_SMEM},

    {OP_GEMM,           KERNEL_gemm_q_mma,       BLOCKS,          0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  sizeof(int8_tiles)},
    {OP_GEMM,           KERNEL_gemm_q_squares,   BLOCKS,          0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  sizeof(square_tiles)},
    {OP_GEMM,           KERNEL_gemm_float_mma,   HALVES,          0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  FLOAT_SMEM(TYPE_F16)},
    {OP_GEMM,           KERNEL_gemm_float_mma,   ONLY(TYPE_F32),  0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  FLOAT_SMEM(TYPE_F32)},
    {OP_GEMM,           KERNEL_gemm_f16_squares, ONLY(TYPE_F16),  0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  sizeof(halves_squares)},
    {OP_GEMM,           KERNEL_gemm_float,       ~BLOCKS,         0,          THREADS,      FLOAT_ROWS,   TILE_TOKENS,  sizeof(float_tiles)},

    /* Most experts of a decode step have one token, and room for more would cost work-groups. */
    {OP_EXPERT_GATE_UP, KERNEL_gate_up1,         ANY,             1,          THREADS,      0,            1,            0},
    {OP_EXPERT_GATE_UP, KERNEL_gate_up2,         ANY,             MAX_WINDOW, THREADS,      0,            2,            0},
    {OP_EXPERT_GATE_UP, KERNEL_gate_up4,         ANY,             0,          THREADS,      0,            4,            0},
    {OP_EXPERT_DOWN,    KERNEL_down_short,       BLOCKS,          0,          SHORT_ROWS,   SHORT_ROWS,   4,            0},
    {OP_EXPERT_DOWN,    KERNEL_down1,            ANY,             1,          THREADS,      0,            1,            0},
    {OP_EXPERT_DOWN,    KERNEL_down2,            ANY,             MAX_WINDOW, THREADS,      0,            2,            0},
    {OP_EXPERT_DOWN,    KERNEL_down4,            ANY,             0,          THREADS,      0,            4,            0},

    {OP_SCORE,          KERNEL_score_mma,        ANY,             0,          THREADS,      SCORE_TILE,   SCORE_TOKENS, 0},
    {OP_SCORE,          KERNEL_score,            ANY,             0,          THREADS,      SCORE_BLOCKS, SCORE_TOKENS, 0},

    {OP_ATTEND,         KERNEL_attend_mma_f16,   ONLY(KV_FP16),   0,          THREADS,      ATTEND_TILE,  1,            ATTEND_MMA_SMEM(16, 16)},
    {OP_ATTEND,         KERNEL_attend_mma,       ONLY(KV_INT8),   0,          THREADS,      ATTEND_TILE,  1,            ATTEND_MMA_SMEM(8, 8)},
    {OP_ATTEND,         KERNEL_attend_mma,       ONLY(KV_K8V4),   0,          THREADS,      ATTEND_TILE,  1,            ATTEND_MMA_SMEM(8, 4)},
    {OP_ATTEND,         KERNEL_attend_mma,       ONLY(KV_Q4_0),   0,          THREADS,      ATTEND_TILE,  1,            ATTEND_MMA_SMEM(4, 4)},
    {OP_ATTEND,         KERNEL_attend,           ANY,             0,          THREADS,      ATTEND_TILE,  1,            sizeof(attend_tiles)},

    {OP_HC_DOWN,        KERNEL_hc_down_mma,      BF16_AND_Q8,     0,          WIDE_THREADS, SLICE_TILE_ROWS, HC_TOKENS, SLICES_SMEM},
    {OP_HC_DOWN,        KERNEL_hc_down,          ANY,             0,          WIDE_THREADS, SLICE_TILE_ROWS, HC_TOKENS, STREAM_SMEM},

    {OP_HC_UP,          KERNEL_hc_up_mma,        BF16_AND_Q8,     0,          THREADS,      QUANT_GROUP,  HC_TOKENS,    0},
    {OP_HC_UP,          KERNEL_hc_up1,           ANY,             1,          WIDE_THREADS, QUANT_GROUP,  1,            0},
    {OP_HC_UP,          KERNEL_hc_up4,           ANY,             0,          WIDE_THREADS, QUANT_GROUP,  4,            0},

    {OP_HC_PREFILL,     KERNEL_hc_down_gemm,     HALVES,          0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  sizeof(halves_tiles)},
    {OP_HC_PREFILL,     KERNEL_hc_down_squares,  HALVES,          0,          THREADS,      TILE_ROWS,    TILE_TOKENS,  sizeof(halves_squares)},
};
/* clang-format on */

_Static_assert(COUNT_OF(variants) <= MAX_VARIANTS, "a mask has a bit for each row");

const gpu_variant *gpu_variant_at(int index)
{
    return (size_t)index < COUNT_OF(variants) ? &variants[index] : NULL;
}

int gpu_variant_index(const gpu_variant *v)
{
    return (int)(v - variants);
}

bool gpu_variant_runs_on(const gpu_variant *v, const device_facts *card)
{
    return COVERS(card->features, kernel_needs(v->kernel)) && v->smem_bytes <= card->smem_bytes;
}

bool gpu_has_variant(const device_facts *card, variant_op op)
{
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (v->op == op && gpu_variant_runs_on(v, card))
            return true;
    return false;
}

const gpu_variant *gpu_variant_for(const device_facts *card, variant_op op, int type, int n_tokens)
{
    for (const gpu_variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (v->op == op && v->types & ONLY(type) && (!v->max_tokens || n_tokens <= v->max_tokens) &&
            gpu_variant_runs_on(v, card))
            return v;
    return NULL;
}

const gpu_variant *gpu_general_variant(variant_op op, int n_tokens)
{
    const gpu_variant *v = variants;
    while (v->op != op || v->types != ANY || kernel_needs(v->kernel) ||
           (v->max_tokens && n_tokens > v->max_tokens))
        v++;
    return v;
}
