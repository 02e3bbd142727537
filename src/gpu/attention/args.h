/* args.h - what the host and the kernels of attention agree on. */
#pragma once
#include "gpu/lib/sizes.h"

/* In decode, a token's positions are dealt to splits a tile at a time. There are as many splits
 * as SPLIT_POSITIONS have tiles, which is one tile each for what Flash-Next's indexer chooses.
 * The count fixes the order of a sum, and so the bits: it may not follow the card's processors.
 * A deeper dense context gives each split more tiles. */
enum { SPLIT_POSITIONS = 2051 };

enum { ATTEND_TILE = 32 };  /* positions, in the portable kernel */
enum { SPLITS_EACH = 5 };   /* for a thread of `combine` */
enum { SCORE_BLOCKS = 64 }; /* for a work-group of `score` */

/* The tokens from first_token on, `count` of them. Each is split among `splits` work-groups. */
typedef struct {
    attend_op op;
    int first_token, count, splits, tile, max_blocks;
    const uint8_t *kv_copy; /* a copy of all the cells that the tokens can see, or NULL */
    float *scores;          /* [count][max_blocks] */
    int32_t *chosen;        /* [count][index_budget] */
    float *partial; /* [count][head][split][head_size]: sums of values, weighted by exp(s - top) */
    float *softmax; /* [count][head][split][top, sum] */
} attend_args;

typedef struct {
    float queries[MAX_HEADS_PER_KV][MAX_HEAD_SIZE];
    float values[ATTEND_TILE][MAX_HEAD_SIZE];
    float weights[MAX_HEADS_PER_KV][ATTEND_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_tiles;

enum { MMA_TILE = 64, SCORE_PITCH = MMA_TILE + 4 };

/* The same for attend_mma. The keys and then the values of a tile follow it. */
typedef struct {
    float scores[MAX_HEAD_SIZE / KV_GROUP][MAX_HEADS_PER_KV][SCORE_PITCH]; /* in parts */
    const uint8_t *cells[MMA_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_mma_tiles;

#define STORED_PITCH(bits) (MAX_HEAD_SIZE * (bits) / 8 + 16)
#define ATTEND_MMA_SMEM(key_bits, value_bits) \
    (sizeof(attend_mma_tiles) + MMA_TILE * (STORED_PITCH(key_bits) + STORED_PITCH(value_bits)))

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
    uint8_t *kv_copy; /* for kv_copy_in */
} fetch_args;
