/* recipe.h - what config.json says: the model's family, its parts and its sizes. */
#pragma once
#include "format/gguf_writer.h"
#include "format/json_file.h"

/* Bits. A family has some, and each place in the model adds its own. */
typedef enum {
    STREAMS = 1 << 0,        /* hyper-connections, the n-gram table and the indexer */
    RESIDUAL = 1 << 1,       /* a single stream, with a norm before each block */
    HYBRID = 1 << 2,         /* Gated DeltaNet layers, gated queries, and norms stored less 1 */
    QK_NORM = 1 << 3,        /* norms on query and key heads */
    ADJACENT_PAIRS = 1 << 4, /* RoPE turns neighbours, so query and key rows are reordered */
    DENSE = 1 << 5,
    EXPERTS = 1 << 6,
    SHARED_EXPERT = 1 << 7,
    SCALED = 1 << 8,  /* Granite's four multipliers */
    PLAIN = 1 << 9,   /* not hybrid: every layer attends */
    BIASES = 1 << 10, /* projections may have biases */

    AT_TOP = 1 << 16, /* outside the layers */
    AT_LAYER = 1 << 17,
    AT_ATTENTION = 1 << 18,
    AT_DELTA_NET = 1 << 19,
    AT_NGRAM = 1 << 20, /* the layer that adds the n-gram embedding */
    AT_DRAFT = 1 << 21, /* beside the draft layer */
} model_part;

/* clang-format off */
typedef enum {
    NO_SIZE,
    /* Read from config.json */
    LAYERS, HIDDEN, VOCABULARY, CONTEXT_LENGTH, HEADS, KV_HEADS, HEAD_SIZE, FFN_WIDTH, N_EXPERTS,
    USED_EXPERTS, EXPERT_WIDTH, SHARED_WIDTH, KEY_HEADS, VALUE_HEADS, STATE_SIZE, VALUE_SIZE,
    DELTA_TAPS, N_STREAMS, MIXER_RANK, INDEX_HEADS, INDEX_SIZE, INDEX_BUDGET, BLOCK_TOKENS,
    NGRAM_SIZE, NGRAM_HEADS, NGRAM_TAPS, NGRAM_WIDTH,
    /* Derived sizes */
    ONE, TWO_HIDDEN, ALL_STREAMS, ALL_HEADS, QUERY_ROWS, KV_ROWS, ROTATED, ROTATED_PAIRS,
    GATE_UP_ROWS, DELTA_VALUES, DELTA_CHANNELS, INDEX_QUERIES, INDEX_ROWS, TABLE_HEADS, TABLE_WIDTH,
    /* Known once the hash constants are read */
    TABLE_ROWS,
    SIZE_COUNT,
} size_id;
/* clang-format on */

enum { MAX_CONFIG_LAYERS = 256, MAX_CONFIG_HEAD_SIZE = 1024 };

typedef struct {
    const char *model_type;   /* in config.json */
    const char *architecture; /* in the GGUF */
    unsigned parts;
} checkpoint_family;

typedef struct {
    json_object *config;
    const checkpoint_family *family;
    uint64_t size[SIZE_COUNT];
    unsigned layer_parts[MAX_CONFIG_LAYERS]; /* AT_ bits */
    int ngram_layer;                         /* -1 if none */
    bool has_rope_divisors;                  /* Llama 3 slows its long waves by these factors */
    float rope_divisors[MAX_CONFIG_HEAD_SIZE / 2];
} recipe;

/* Reads FOLDER/config.json, and puts the keys that follow from it. Free `r` even on failure. */
bool recipe_read(recipe *r, const char *folder, gguf_writer *w, error *err);
void recipe_free(recipe *r);

/* Puts the keys that count layers, once it is known whether the weights include a draft layer. */
void recipe_put_layers(const recipe *r, bool has_draft, gguf_writer *w);

/* A value of the text model's configuration, or else of the whole one. NULL if neither has it. */
json_object *recipe_setting(const recipe *r, const char *key);
