/* args.h - the kernels of attention, and what the host and they must agree on. */
#pragma once
#include "device/ops.h"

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

enum { HALVES_TILE = 64, SCORE_PITCH = HALVES_TILE + 4 };

/* The same for tile instructions. The keys and then the values of a tile follow it. */
typedef struct {
    float scores[MAX_HEAD_SIZE / KV_GROUP][MAX_HEADS_PER_KV][SCORE_PITCH]; /* in parts */
    const uint8_t *cells[HALVES_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_halves;

#define STORED_PITCH(bits) (MAX_HEAD_SIZE * (bits) / 8 + 16)

enum { SCORE_TOKENS = 8, SCORE_TILE = 128 };

/* One indexer head's queries for score_mma: a tile for each 16 dimensions, as 32 lanes hold it.
 * Its first 8 rows are the queries in f16, and the others what rounding has left of them. */
typedef struct {
    uint32_t tiles[MAX_INDEX_SIZE / 16][32][4];
} index_queries;

enum { FETCH_THREADS = 128 };

typedef struct {
    kv_store kv;
    const token_place *places;
    int64_t *fetched; /* for fetch_kv: a count of lines */
    uint8_t *staged;  /* for kv_copy_in */
} fetch_args;
