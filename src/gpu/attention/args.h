/* args.h - what the host and the kernels of attention agree on. */
#pragma once
#include "gpu/lib/sizes.h"

/* In decode, a token's positions are dealt to splits a tile at a time. There are as many splits
 * as SPLIT_POSITIONS have tiles. With an indexer there are half as many, which is two tiles each
 * for what Flash-Next's chooses. The count fixes the order of a sum, and so the bits: it may not
 * follow the card's processors. A deeper dense context gives each split more tiles. */
enum { SPLIT_POSITIONS = 2051 };

enum { ATTEND_TILE = 64 };  /* positions */
enum { SCORE_BLOCKS = 64 }; /* for a work-group of `score` */

/* The tokens from first_token on, `count` of them. Each is split among `splits` work-groups. */
typedef struct {
    attend_op op;
    int first_token, count, splits, max_blocks;
    const uint8_t *kv_copy; /* a copy of all the cells that the tokens can see, or NULL */
    float *scores;          /* [count][max_blocks] */
    int32_t *chosen;        /* [count][index_budget] */
    float *partial; /* [count][head][split][head_size]: sums of values, weighted by exp(s - top) */
    float *softmax; /* [count][head][split][top, sum] */
} attend_args;

enum { HEAD_PITCH = 2 * MAX_HEAD_SIZE + 16, RESULT_PITCH = MAX_HEAD_SIZE + 4, SCORE_PARTS = 2 };

/* The products of the queries and a tile's keys, over a part of the dimensions. */
typedef float tile_scores[MAX_HEADS_PER_KV][ATTEND_TILE + 4];

/* The shared memory of `attend`: 62 KiB. The bytes are F16. */
typedef struct __attribute__((aligned(16))) {
    union {
        uint8_t keys[ATTEND_TILE][HEAD_PITCH], values[MAX_HEAD_SIZE][2 * ATTEND_TILE + 16];
        float results[MAX_HEADS_PER_KV][RESULT_PITCH];
    };
    uint8_t queries[2][MAX_HEADS_PER_KV][HEAD_PITCH]; /* rounded, and the rests */
    tile_scores scores[SCORE_PARTS];
    const uint8_t *cells[ATTEND_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_tiles;

/* The same for attend_mma. The keys and then the values of a tile follow it. */
typedef struct {
    tile_scores scores[MAX_HEAD_SIZE / KV_GROUP];
    const uint8_t *cells[ATTEND_TILE];
    float rescale[MAX_HEADS_PER_KV];
} attend_mma_tiles;

#define STORED_PITCH(bits) (MAX_HEAD_SIZE * (bits) / 8 + 16)
#define ATTEND_MMA_SMEM(key_bits, value_bits) \
    (sizeof(attend_mma_tiles) + ATTEND_TILE * (STORED_PITCH(key_bits) + STORED_PITCH(value_bits)))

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
