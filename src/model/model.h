/* model.h - a model's weights, as views into its mapped files.
 *
 * Opening reads only headers and vectors. Every shape has been checked, so a kernel may trust it.
 */
#pragma once
#include "model/family.h"
#include "model/tower.h"

/* How a block reads the residual. Without hyper-connections there is only the norm; the last read
 * of a pass has no `inject`. */
typedef struct {
    matrix norm, down, inject, up;
} hc_weights;

typedef struct {
    matrix qkv, gate, beta, alpha, taps, decay, step_bias, norm, out;
} delta_weights;

typedef struct {
    matrix q, k, v, out, q_bias, k_bias, v_bias, out_bias, q_norm, k_norm;
    matrix index_q, index_k, index_q_norm, index_k_norm;
} attention_weights;

typedef struct {
    matrix gate, up, down;
} expert_weights;

/* The structs below that hold nothing but matrices can be walked with EACH_MATRIX. */
typedef struct {
    hc_weights attention_hc, ffn_hc;
    delta_weights delta;         /* or */
    attention_weights attention; /* whichever is present */
    matrix router, shared_gate;
    expert_weights dense; /* the shared expert, or a dense model's feed-forward */
    matrix dense_gate_bias, dense_up_bias, dense_down_bias;
} layer_weights;

typedef struct {
    matrix key, value, key_norm, query_norm, conv_norm, taps;
} ngram_weights;

typedef struct {
    matrix token_norm, hidden_norm, join;
    hc_weights output_hc;
    matrix output; /* absent when it borrows the model's */
} draft_weights;

typedef struct {
    hc_weights output_hc;
    matrix output;
    ngram_weights ngram;
    draft_weights draft;
} outer_weights;

#define EACH_MATRIX(it, weights) \
    for (matrix *it = (matrix *)(weights); it < (matrix *)((weights) + 1); it++)

/* A layer's routed experts: expert 0, and the bytes from one expert to the next. */
typedef struct {
    int count;
    expert_weights first;
    size_t gate_step, up_step, down_step;
} expert_set;

typedef struct model {
    const struct model *whole; /* of a slice; else NULL */
    int first_layer;           /* of a slice, in the whole */

    gguf *file, *draft_file; /* draft_file is NULL unless the draft layer has its own */
    uint64_t samples;        /* model_file_samples(file) */
    const family *family;
    model_shape shape;
    bool has_draft; /* the draft layer then comes last in `layers` and `experts` */
    layer_weights *layers;
    expert_set *experts;
    outer_weights outer;
    tower *tower;        /* NULL unless it sees pictures */
    int32_t picture_pad; /* the token that stands for one, or -1 if only the tokenizer knows it */

    /* Tables that the host reads rows of, and that never go to a device. */
    matrix embedding, draft_embedding, ngram_table;
    rope_table rope;
    yarn_settings yarn;
    const float *rope_divisors; /* or NULL */

    buffer notes; /* lines for the user, about what was left out */
    arena memory;
} model;

/* `draft` is the draft layer's GGUF or a folder that holds it; NULL looks in the model's file and
 * then beside it, and "none" leaves the layer out. A draft layer that was not asked for by name and
 * cannot be used is only a note. */
model *model_open(const char *path, const char *draft, error *err);
void model_close(model *m); /* accepts NULL */

/* Each takes over an open file, also on failure. A model made of heads alone can be described and
 * planned for, but not loaded. A draft file that does not fit leaves the model as it was. */
model *model_of_file(gguf *file, bool wants_draft, error *err);
bool model_add_draft(model *m, gguf *file, error *err);

bool model_open_draft(model *m, const char *path, error *err); /* a file, a folder or "none" */
void model_note_skipped_draft(model *m, const error *why);

/* `path` is an mmproj file or "none". NULL looks beside the model, and then a file that cannot be
 * used is only a note. */
bool model_open_tower(model *m, const char *path, error *err);

/* Replaces the file's own YaRN factor, and the context with it. 1 is plain RoPE. */
void model_scale_rope(model *m, float factor);

/* Some layers, as a model of their own that borrows from `m` and is not closed. Only the first
 * slice has the embedding, and only the last the head and the draft layer. */
model model_slice(const model *m, int first_layer, int end_layer);

static inline const model *model_whole(const model *m)
{
    return m->whole ? m->whole : m;
}

static inline int model_blocks(const model *m)
{
    return m->shape.layers + m->has_draft;
}

/* In any layer of the whole. */
static inline int model_most_experts(const model *part)
{
    const model *m = model_whole(part);
    int most = 0;
    for (int layer = 0; layer < model_blocks(m); layer++)
        most = MAX(most, m->experts[layer].count);
    return most;
}

/* A table of all experts has so many places, model_most_experts for each layer. */
static inline size_t model_expert_places(const model *m)
{
    return (size_t)model_blocks(m) * (size_t)model_most_experts(m);
}

/* Where a slice's places start in the whole model's table. */
static inline size_t model_first_expert(const model *part)
{
    return (size_t)part->first_layer * (size_t)model_most_experts(part);
}

static inline size_t matrix_bytes(matrix w)
{
    return (size_t)w.rows * (size_t)w.row_bytes;
}

static inline const float *floats(matrix vector)
{
    return (const float *)vector.data;
}

static inline size_t expert_bytes(const expert_set *set)
{
    return matrix_bytes(set->first.gate) + matrix_bytes(set->first.up) +
           matrix_bytes(set->first.down);
}

/* One of the three matrices of every expert in a set. */
typedef struct {
    matrix first;
    size_t step;
} expert_part;

static inline expert_part expert_part_of(const expert_set *set, int part)
{
    const expert_part parts[] = {{set->first.gate, set->gate_step},
                                 {set->first.up, set->up_step},
                                 {set->first.down, set->down_step}};
    return parts[part];
}

static inline expert_weights expert_at(const expert_set *set, int index)
{
    expert_weights e = set->first;
    e.gate.data += (size_t)index * set->gate_step;
    e.up.data += (size_t)index * set->up_step;
    e.down.data += (size_t)index * set->down_step;
    return e;
}

typedef struct {
    size_t dense;   /* all that a device holds but the routed experts */
    size_t experts; /* all routed experts */
    size_t token;   /* the weights that one decoded token reads, without the draft layer's */
} model_bytes;

model_bytes model_count_bytes(const model *m);

/* ---- The model's files */

const watched_file *model_file_of(const model *m, const void *weights);

/* For weights that have been copied: their pages leave the process, if a file can give them again.
 */
void model_drop_pages(const model *m, const void *weights, size_t bytes);

/* Whether the weights that were read so far can be believed. */
bool model_check_files(const model *m, error *err);

/* Three ways to tell models apart, none of which reads all the weights.
 *
 * A stamp changes with any change to any shard, and also when they are copied or moved. What can
 * make an answer wrong belongs to a stamp. `file` may be NULL. */
uint64_t model_file_stamp(const gguf *file);

/* A sum of samples from every tensor of every shard. A copy has the same. */
uint64_t model_file_samples(const gguf *file);

/* A sum of samples from each layer's last expert, as packs and profiles of version 1 hold it. */
uint64_t model_experts_sum(const model *m);
