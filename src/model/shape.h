/* shape.h - a model's sizes, and a view of one matrix. GPU kernels include this too. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "format/types.h"

/* What the kernels are built for. A file beyond these is refused. */
enum {
    MAX_LAYERS = 256,
    MAX_HC = 4,
    MAX_EXPERTS = 1024,
    MAX_EXPERTS_USED = 16,
    MAX_HEAD_SIZE = 256, /* and a multiple of KV_GROUP */
    MAX_HEADS_PER_KV = 16,
    MAX_INDEX_SIZE = 128,
    MAX_INDEX_BLOCK = 8,
    MAX_PATCH_HEAD_SIZE = 80, /* in the vision tower */
    MAX_NGRAM = 4,
    MAX_NGRAM_HEADS = 32,
    KV_GROUP = 64,
    DELTA_SIZE = 128, /* of a delta-net head */
    CONV_TAPS = 4,
};

/* `rows` rows of `cols` weights. A vector is one row of F32. `data` is NULL if it is absent. */
typedef struct {
    const uint8_t *data;
    weight_type type;
    int rows, cols, row_bytes;
} matrix;

typedef struct {
    int key_heads, value_heads;
    bool silu_gate; /* otherwise a sigmoid */
} delta_shape;

typedef struct {
    int heads, kv_heads, head_size;
    bool gated;       /* each head's query is followed by a gate */
    float scale;      /* of the scores */
    int rope_span;    /* the leading values of a head that turn */
    bool rope_paired; /* neighbours turn together, rather than j and j + span / 2 */

    /* The indexer picks the `index_budget` best blocks of `index_block` positions. Without one,
     * index_heads is 0 and a query sees everything. */
    int index_heads, index_size, index_block, index_budget;
} attention_shape;

typedef struct {
    int layer; /* -1 if there is no n-gram embedding */
    int longest, heads_per_length, row_width;
    int32_t boundary; /* no n-gram reaches behind this token */
    uint64_t multipliers[MAX_NGRAM], sizes[MAX_NGRAM_HEADS], offsets[MAX_NGRAM_HEADS];
} ngram_shape;

typedef struct {
    int layers, hidden, vocabulary, context;
    float eps, rope_base;
    int rope_sections[3]; /* angles that go by time, height and width; 0 if it takes no pictures */
    int n_hc, hc_rank;    /* 1 and 0 without hyper-connections */
    int experts_used;     /* 0 in a dense model */
    int expert_width;
    int dense_width; /* of the shared expert, or of a dense model's feed-forward; else 0 */
    float embedding_scale, residual_scale, logit_scale;
    delta_shape delta;
    attention_shape attention;
    ngram_shape ngram;
} model_shape;
