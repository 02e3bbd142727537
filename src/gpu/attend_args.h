/* attend_args.h - the kernels of attention, and what the host and they must agree on. */
#pragma once
#include "device/ops.h"

#define ATTEND_KERNELS(X) \
    X(record)             \
    X(score) X(score_tiled) X(choose) X(attend) X(attend_tiled) X(combine) X(fetch_kv) X(stage_kv)

/* A window's row has a split for each tile of the 2,051 positions that Flash-Next sees. */
enum { SPLIT_POSITIONS = 2051, ATTEND_TILE = 32, SPLITS_EACH = 5, SCORE_BLOCKS = 64 };

/* The rows first_row ... first_row + count - 1. Each is split among `splits` work-groups. */
typedef struct {
    attend_op op;
    int first_row, count, splits, tile, max_blocks;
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

enum { HALVES_TILE = 64, HALVES_THREADS = 128 };

/* The same for tile instructions. The keys and then the values of a tile follow it. */
typedef struct {
    const uint8_t *cells[HALVES_TILE];
    uint32_t weights[MAX_HEADS_PER_KV][HALVES_TILE / 2 + 4]; /* pairs of f16 */
    float of_sub_group[MAX_HEADS_PER_KV][4], tops[MAX_HEADS_PER_KV];
} attend_halves;

#define STORED_PITCH(bits) (MAX_HEAD_SIZE * (bits) / 8 + ((bits) == 16 ? 16 : 48))

enum { SCORE_ROWS = 8, SCORE_TILE = 128, SCORE_HEADS = 4 };

/* One indexer head's queries for score_tiled, each as the sum of two f16. */
typedef struct {
    uint16_t parts[2][SCORE_ROWS][MAX_INDEX_SIZE + 32];
} index_queries;

enum { FETCH_THREADS = 128 };

typedef struct {
    kv_store kv;
    const row_place *places;
    int64_t *fetched; /* for fetch_kv: a count of lines */
    uint8_t *staged;  /* for stage_kv */
} fetch_args;
