/* attend_args.h - the kernels of attention, and what the host and they must agree on. */
#pragma once
#include "device/ops.h"

#define ATTEND_KERNELS(X) \
    X(record) X(score) X(choose) X(attend) X(attend_tiled) X(combine) X(fetch_kv) X(stage_kv)

/* A window's row is split 65 ways: one tile each, when it sees 2,051 positions. */
enum { ATTEND_TILE = 32, WINDOW_SPLITS = 65, SPLITS_EACH = 5, SCORE_BLOCKS = 64 };

/* The rows first_row ... first_row + count - 1. Each is split among `splits` work-groups. */
typedef struct {
    attend_op op;
    int first_row, count, splits, max_blocks;
    const uint8_t *staged; /* a copy of all the cells that the rows can see, or NULL */
    float *scores;         /* [count][max_blocks] */
    int32_t *chosen;       /* [count][index_budget] */
    float *partial; /* [count][head][split][head_size]: sums of values, weighted by exp(s - top) */
    float *softmax; /* [count][head][split][top, sum] */
} attend_args;

typedef struct {
    float queries[MAX_HEADS_PER_KV][MAX_HEAD_SIZE];
    float values[ATTEND_TILE][MAX_HEAD_SIZE];
    float weights[MAX_HEADS_PER_KV][ATTEND_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_tiles;

enum { HALF_PITCH = MAX_HEAD_SIZE * 2 + 16, WEIGHT_PITCH = ATTEND_TILE * 2 + 16 };

/* The same for tile instructions, in f16. A query or a weight is the sum of two. */
typedef struct {
    uint8_t keys[ATTEND_TILE][HALF_PITCH], values[ATTEND_TILE][HALF_PITCH];
    float scores[MAX_HEAD_SIZE / KV_GROUP][MAX_HEADS_PER_KV][ATTEND_TILE + 8]; /* in parts */
    uint8_t queries[2][MAX_HEADS_PER_KV][HALF_PITCH], weights[2][MAX_HEADS_PER_KV][WEIGHT_PITCH];
    float rescale[MAX_HEADS_PER_KV];
} attend_halves;

enum { FETCH_THREADS = 128 };

typedef struct {
    kv_store kv;
    const row_place *places;
    int64_t *fetched; /* for fetch_kv: a count of lines */
    uint8_t *staged;  /* for stage_kv */
} fetch_args;
