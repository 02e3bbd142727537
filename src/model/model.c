/* model.c - which tensor of a GGUF is which weight. */
#include "model/model.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "format/mistakes.h"
#include "model/binder.h"

enum { MAX_VOCABULARY = 1 << 20 };

/* A read of the residual: the tensors that start with `mixer`, or in a plain model `norm`. */
static hc_weights bind_read(binder *b, const model_shape *s, const char *mixer, const char *norm,
                            bool injects)
{
    if (!s->hc_rank)
        return (hc_weights){.norm = bind_vector(b, norm, s->hidden)};
    enum { NORM, DOWN, INJECT, DOWN_INJECT, UP, PARTS };
    static const char *const parts[PARTS] = {"norm", "down", "inject", "down_inject", "up"};
    char name[PARTS][64];
    for (int i = 0; i < PARTS; i++)
        snprintf(name[i], sizeof name[i], "%s_%s", mixer, parts[i]);
    int wide = s->n_hc * s->hidden;
    hc_weights w = {.norm = bind_vector(b, name[NORM], wide)};
    matrix_pair pair = {name[DOWN_INJECT], name[DOWN], name[INJECT], wide, s->hc_rank, s->n_hc};
    if (injects)
        bind_pair(b, pair, &w.down, &w.inject);
    else
        w.down = bind_matrix(b, name[DOWN], wide, s->hc_rank);
    w.up = bind_matrix(b, name[UP], s->hc_rank, wide);
    return w;
}

static void bind_delta(binder *b, const model_shape *s, delta_weights *w)
{
    int heads = s->delta.value_heads, values = heads * DELTA_SIZE;
    int channels = 2 * s->delta.key_heads * DELTA_SIZE + values;
    bind_pair(b,
              (matrix_pair){"attn_qkv_gate", "attn_qkv", "attn_gate", s->hidden, channels, values},
              &w->qkv, &w->gate);
    bind_pair(b, (matrix_pair){"ssm_beta_alpha", "ssm_beta", "ssm_alpha", s->hidden, heads, heads},
              &w->beta, &w->alpha);
    w->taps = bind_vector(b, "ssm_conv1d", CONV_TAPS * channels);
    w->decay = bind_vector(b, "ssm_a", heads);
    w->step_bias = bind_vector(b, binder_peek(b, "ssm_dt") ? "ssm_dt" : "ssm_dt.bias", heads);
    w->norm = bind_vector(b, "ssm_norm", DELTA_SIZE);
    w->out = bind_matrix(b, "ssm_out", values, s->hidden);
}

static void bind_attention(binder *b, const model *m, attention_weights *w)
{
    const attention_shape *a = &m->shape.attention;
    int hidden = m->shape.hidden, queries = a->heads * a->head_size;
    int keys = a->kv_heads * a->head_size;
    w->q = bind_matrix(b, "attn_q", hidden, a->gated ? 2 * queries : queries);
    w->k = bind_matrix(b, "attn_k", hidden, keys);
    w->v = bind_matrix(b, "attn_v", hidden, keys);
    w->out = bind_matrix(b, "attn_output", queries, hidden);
    w->q_bias = bind_optional_vector(b, "attn_q.bias", w->q.rows);
    w->k_bias = bind_optional_vector(b, "attn_k.bias", keys);
    w->v_bias = bind_optional_vector(b, "attn_v.bias", keys);
    w->out_bias = bind_optional_vector(b, "attn_output.bias", hidden);
    if (m->family->parts & PART_HEAD_NORMS) {
        w->q_norm = bind_vector(b, "attn_q_norm", a->head_size);
        w->k_norm = bind_vector(b, "attn_k_norm", a->head_size);
    }
    if (a->index_heads) {
        w->index_q = bind_matrix(b, "indexer.q_proj", hidden, a->index_heads * a->index_size);
        w->index_k = bind_matrix(b, "indexer.k_proj", hidden, a->index_size);
        w->index_q_norm = bind_vector(b, "indexer.q_norm", a->index_size);
        w->index_k_norm = bind_vector(b, "indexer.k_norm", a->index_size);
    }
}

static void bind_dense(binder *b, const model_shape *s, layer_weights *w)
{
    w->dense.gate = bind_matrix(b, "ffn_gate", s->hidden, s->dense_width);
    w->dense.up = bind_matrix(b, "ffn_up", s->hidden, s->dense_width);
    w->dense.down = bind_matrix(b, "ffn_down", s->dense_width, s->hidden);
    w->dense_gate_bias = bind_optional_vector(b, "ffn_gate.bias", s->dense_width);
    w->dense_up_bias = bind_optional_vector(b, "ffn_up.bias", s->dense_width);
    w->dense_down_bias = bind_optional_vector(b, "ffn_down.bias", s->hidden);
}

static void bind_routed(binder *b, const model_shape *s, expert_set *set)
{
    expert_weights *e = &set->first;
    int width = s->expert_width;
    if (binder_peek(b, "ffn_gate_up_exps")) {
        e->gate = bind_stack(b, "ffn_gate_up_exps", s->hidden, 2 * width, set->count);
        set->gate_step = set->up_step = matrix_bytes(e->gate);
        e->gate.rows = width;
        e->up = e->gate;
        if (e->up.data)
            e->up.data += matrix_bytes(e->gate);
    } else {
        e->gate = bind_stack(b, "ffn_gate_exps", s->hidden, width, set->count);
        e->up = bind_stack(b, "ffn_up_exps", s->hidden, width, set->count);
        set->gate_step = matrix_bytes(e->gate);
        set->up_step = matrix_bytes(e->up);
    }
    e->down = bind_stack(b, "ffn_down_exps", width, s->hidden, set->count);
    set->down_step = matrix_bytes(e->down);
}

static void bind_shared(binder *b, const model_shape *s, layer_weights *w)
{
    w->dense.gate = bind_matrix(b, "ffn_gate_shexp", s->hidden, s->dense_width);
    w->dense.up = bind_matrix(b, "ffn_up_shexp", s->hidden, s->dense_width);
    w->dense.down = bind_matrix(b, "ffn_down_shexp", s->dense_width, s->hidden);
    if (binder_peek(b, "ffn_gate_inp_shexp"))
        w->shared_gate = bind_matrix(b, "ffn_gate_inp_shexp", s->hidden, 1);
}

static void bind_layer(binder *b, model *m, const model_metadata *meta, int index)
{
    const model_shape *s = &m->shape;
    layer_weights *w = &m->layers[index];
    binder_enter(b, index);
    w->attention_hc = bind_read(b, s, "hc_attn", "attn_norm", true);
    w->ffn_hc = bind_read(b, s, "hc_ffn", m->family->second_norm, true);
    if (meta->recurrent[index])
        bind_delta(b, s, &w->delta);
    else
        bind_attention(b, m, &w->attention);
    if (!s->experts_used) {
        bind_dense(b, s, w);
        return;
    }
    m->experts[index].count = meta->experts;
    w->router = bind_matrix(b, "ffn_gate_inp", s->hidden, meta->experts);
    bind_routed(b, s, &m->experts[index]);
    if (s->dense_width)
        bind_shared(b, s, w);
}

static void bind_ngram(binder *b, model *m)
{
    const model_shape *s = &m->shape;
    const ngram_shape *n = &s->ngram;
    int heads = (n->longest - 1) * n->heads_per_length, wide = s->n_hc * s->hidden;
    uint64_t rows = 0;
    for (int h = 0; h < heads; h++)
        rows = MAX(rows, n->offsets[h] + n->sizes[h]);
    binder_enter(b, -1);
    const gguf_tensor *table = binder_peek(b, "per_layer_token_embd");
    rows = MIN(MAX(rows, table ? table->shape[1] : 0), INT32_MAX); /* it may be padded */
    m->ngram_table = bind_matrix(b, "per_layer_token_embd", n->row_width, (int)rows);

    ngram_weights *w = &m->outer.ngram;
    binder_enter(b, n->layer);
    w->key = bind_matrix(b, "ple_key", ROUND_UP(heads * n->row_width, QUANT_GROUP), wide);
    w->value = bind_matrix(b, "ple_value", heads * n->row_width, s->hidden);
    w->key_norm = bind_vector(b, "ple_norm_key", wide);
    w->query_norm = bind_vector(b, "ple_norm_query", wide);
    w->conv_norm = bind_vector(b, "ple_norm_conv", wide);
    w->taps = bind_vector(b, "ple_conv1d", CONV_TAPS * wide);
}

static void bind_draft(binder *b, model *m, const model_metadata *meta)
{
    const model_shape *s = &m->shape;
    draft_weights *w = &m->outer.draft;
    bind_layer(b, m, meta, s->layers);
    w->token_norm = bind_vector(b, "nextn.enorm", s->hidden);
    w->hidden_norm = bind_vector(b, "nextn.hnorm", s->n_hc * s->hidden);
    const char *left = binder_peek(b, "nextn.fc_embd") ? "nextn.fc_embd" : "nextn.fc_embedding";
    w->join = binder_peek(b, left)
                  ? bind_side_by_side(b, left, "nextn.fc_hidden", s->hidden, s->hidden)
                  : bind_matrix(b, "nextn.eh_proj", 2 * s->hidden, s->hidden);
    m->draft_embedding = m->embedding;
    if (binder_peek(b, "nextn.embed_tokens"))
        m->draft_embedding = bind_matrix(b, "nextn.embed_tokens", s->hidden, s->vocabulary);
    const gguf_tensor *head = binder_peek(b, "nextn.shared_head_head");
    if (head &&
        head->shape[1] >= (uint64_t)s->vocabulary) /* a short one gives way to the model's */
        w->output = bind_matrix(b, "nextn.shared_head_head", s->hidden, s->vocabulary);

    const char *mixer = binder_peek(b, "nextn.hc_norm") ? "nextn.hc" : "nextn.hc_head";
    if (s->hc_rank && b->file != m->file && !binder_peek(b, "nextn.hc_norm") &&
        !binder_peek(b, "nextn.hc_head_norm")) { /* early draft files use the trunk's name */
        binder_enter(b, -1);
        mixer = "output_hc";
    }
    w->output_hc = bind_read(b, s, mixer, "nextn.shared_head_norm", false);
}

static void bind_outer(binder *b, model *m)
{
    model_shape *s = &m->shape;
    const gguf_tensor *embedding = binder_peek(b, "token_embd");
    s->vocabulary = embedding ? (int)MIN(embedding->shape[1], MAX_VOCABULARY) : 0;
    m->outer.output = m->embedding = bind_matrix(b, "token_embd", s->hidden, s->vocabulary);
    if (binder_peek(b, "output"))
        m->outer.output = bind_matrix(b, "output", s->hidden, s->vocabulary);
    m->outer.output_hc = bind_read(b, s, "output_hc", "output_norm", false);

    m->rope_divisors = floats(bind_optional_vector(b, "rope_freqs", s->attention.rope_span / 2));
    rope_table_fill(&m->rope, s, m->rope_divisors, &m->yarn);
}

static bool bind_trunk(model *m, const model_metadata *meta, error *err)
{
    binder b;
    binder_start(&b, m->file, &m->memory, err);
    bind_outer(&b, m);
    for (int i = 0; i < m->shape.layers; i++)
        bind_layer(&b, m, meta, i);
    if (m->shape.ngram.layer >= 0)
        bind_ngram(&b, m);
    for (int i = 0; i < meta->draft_layers; i++) {
        binder_enter(&b, m->shape.layers + i);
        binder_ignore(&b, b.prefix);
    }
    /* Ollama keeps the vision tower, and a draft layer of its own layout, in the model's file. */
    static const char *const others[] = {"v.", "mm.", "mtp."};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        binder_ignore(&b, others[i]);
    return binder_finish(&b);
}

/* ---- The draft layer */

/* The model's own embedding and head serve the draft layer too, so a draft file's copies stay
 * unread. */
static bool take_draft(model *m, const gguf *file, const model_metadata *meta, error *err)
{
    binder b;
    binder_start(&b, file, &m->memory, err);
    bind_draft(&b, m, meta);
    binder_ignore(&b, "");
    m->has_draft = binder_finish(&b);
    if (!m->has_draft) {
        m->layers[m->shape.layers] = (layer_weights){0};
        m->experts[m->shape.layers] = (expert_set){0};
        m->outer.draft = (draft_weights){0};
        m->draft_embedding = (matrix){0};
    }
    return m->has_draft;
}

static bool take_draft_file(model *m, const gguf *file, error *err)
{
    model_metadata meta;
    if (!metadata_read(&meta, file, err))
        return error_prefix(err, "%s", file->path);
    if (!meta.draft_layers || meta.family != m->family || meta.shape.layers != m->shape.layers ||
        meta.shape.experts_used != m->shape.experts_used)
        return error_set(err, "%s: not a draft layer for a %s model of %d layers", file->path,
                         m->family->name, m->shape.layers);
    return take_draft(m, file, &meta, err);
}

bool model_add_draft(model *m, gguf *file, error *err)
{
    assert(!m->has_draft);
    if (take_draft_file(m, file, err))
        m->draft_file = file;
    else
        gguf_close(file);
    return m->has_draft;
}

void model_note_skipped_draft(model *m, const error *why)
{
    buffer_printf(&m->notes, "note     a draft layer is skipped: %s\n", why->text);
}

static void take_own_draft(model *m, const model_metadata *meta)
{
    error why;
    if (meta->draft_layers && !take_draft(m, m->file, meta, &why))
        model_note_skipped_draft(m, &why);
    if (!meta->draft_layers && gguf_find_tensor(m->file, "mtp.fc.weight")) {
        error_write(&why, "%s: hearth does not read Ollama's mtp.* tensors", m->file->path);
        model_note_skipped_draft(m, &why);
    }
}

/* ---- Opening */

static bool refuse(error *err)
{
    error cause = *err;
    return error_set(err, "%s" OTHER_FILES_RUN, cause.text);
}

static bool load(model *m, bool wants_draft, error *err)
{
    model_metadata meta;
    const gguf *file = m->file;
    if (!metadata_read(&meta, file, err))
        return error_prefix(err, "%s", file->path) || refuse(err);
    if (meta.draft_layers && !gguf_find_tensor(file, "blk.0.hc_attn_norm.weight") &&
        !gguf_find_tensor(file, "blk.0.attn_norm.weight"))
        return error_set(err, "%s: this is a draft layer, not a model; give it to --mtp",
                         file->path);
    m->family = meta.family;
    m->shape = meta.shape;
    m->yarn = meta.yarn;
    m->picture_pad = meta.picture_pad;
    m->layers = ARENA_NEW(&m->memory, layer_weights, (size_t)m->shape.layers + 1, err);
    m->experts = ARENA_NEW(&m->memory, expert_set, (size_t)m->shape.layers + 1, err);
    if (!m->layers || !m->experts)
        return false;
    if (!bind_trunk(m, &meta, err))
        return refuse(err);
    if (wants_draft)
        take_own_draft(m, &meta);
    if (file->heads_only)
        return true;
    m->samples = model_file_samples(file);
    if (m->ngram_table.data)
        mapping_hint(m->ngram_table.data, matrix_bytes(m->ngram_table), ACCESS_SCATTERED);
    return true;
}

model *model_of_file(gguf *file, bool wants_draft, error *err)
{
    arena memory = {0};
    model *m = ARENA_NEW(&memory, model, 1, err);
    if (!m) {
        gguf_close(file);
        return NULL;
    }
    m->memory = memory;
    m->file = file;
    if (load(m, wants_draft, err))
        return m;
    model_close(m);
    return NULL;
}

void model_scale_rope(model *m, float factor)
{
    if (factor == m->yarn.factor)
        return;
    m->yarn.factor = factor;
    m->shape.context = yarn_context(&m->yarn);
    rope_table_fill(&m->rope, &m->shape, m->rope_divisors, &m->yarn);
}

void model_close(model *m)
{
    if (!m)
        return;
    gguf_close(m->file);
    gguf_close(m->draft_file);
    tower_close(m->tower);
    buffer_free(&m->notes);
    arena memory = m->memory;
    arena_free(&memory);
}

model model_slice(const model *m, int first_layer, int end_layer)
{
    model s = *m;
    s.whole = m;
    s.first_layer = first_layer;
    s.shape.layers = end_layer - first_layer;
    s.layers += first_layer;
    s.experts += first_layer;
    if (first_layer)
        s.embedding = (matrix){0};
    if (end_layer < m->shape.layers) {
        s.has_draft = false;
        s.outer = (outer_weights){.ngram = m->outer.ngram};
    }
    s.shape.ngram.layer -= first_layer;
    if (s.shape.ngram.layer < 0 || s.shape.ngram.layer >= s.shape.layers) {
        s.shape.ngram.layer = -1;
        s.outer.ngram = (ngram_weights){0};
        s.ngram_table = (matrix){0};
    }
    return s;
}

model_bytes model_count_bytes(const model *m)
{
    model_bytes bytes = {0};
    EACH_MATRIX(w, &m->outer)
        bytes.dense += matrix_bytes(*w);
    bytes.token = bytes.dense;
    EACH_MATRIX(w, &m->outer.draft)
        bytes.token -= matrix_bytes(*w);
    for (int i = 0; i < model_blocks(m); i++) {
        size_t dense = 0, expert = expert_bytes(&m->experts[i]);
        EACH_MATRIX(w, &m->layers[i])
            dense += matrix_bytes(*w);
        bytes.dense += dense;
        bytes.experts += expert * (size_t)m->experts[i].count;
        if (i < m->shape.layers)
            bytes.token += dense + expert * (size_t)m->shape.experts_used;
    }
    return bytes;
}

/* ---- The model's files */

enum { SAMPLE = 256, SAMPLES_A_TENSOR = 3 };

#define EACH_SHARD(it, g)                                   \
    for (const watched_file *it = (g) ? (g)->shards : NULL; \
         (g) && it < (g)->shards + (g)->n_shards; it++)

const watched_file *model_file_of(const model *m, const void *weights)
{
    EACH_SHARD(file, m->file)
        if (watch_holds(file, weights))
            return file;
    EACH_SHARD(file, m->draft_file)
        if (watch_holds(file, weights))
            return file;
    return NULL;
}

void model_drop_pages(const model *m, const void *weights, size_t bytes)
{
    if (model_file_of(m, weights))
        mapping_hint(weights, bytes, ACCESS_DONE);
}

bool model_check_files(const model *m, error *err)
{
    EACH_SHARD(file, m->file)
        if (!watch_check(file, err))
            return false;
    EACH_SHARD(file, m->draft_file)
        if (!watch_check(file, err))
            return false;
    return true;
}

uint64_t model_file_stamp(const gguf *file)
{
    uint64_t sum = 0;
    EACH_SHARD(shard, file) {
        uint64_t stamp = file_stamp(shard->descriptor);
        sum = XXH3_64bits_withSeed(&stamp, sizeof stamp, sum);
    }
    return sum;
}

/* Sample i of all tensors, which lies at the start, the middle or the end of one. */
static slice sample_of(const gguf *file, size_t i)
{
    const gguf_tensor *t = &file->tensors[i / SAMPLES_A_TENSOR];
    size_t bytes = MIN(t->bytes, SAMPLE);
    size_t at = (t->bytes - bytes) * (i % SAMPLES_A_TENSOR) / (SAMPLES_A_TENSOR - 1);
    return (slice){.data = (const char *)t->data + at, .length = bytes};
}

/* The hints let the disk read all the samples' pages at once, and no others. */
uint64_t model_file_samples(const gguf *file)
{
    size_t count = file->n_tensors * SAMPLES_A_TENSOR;
    for (size_t i = 0; i < count; i++)
        mapping_hint(sample_of(file, i).data, sample_of(file, i).length, ACCESS_SOON);
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum = XXH3_64bits_withSeed(sample_of(file, i).data, sample_of(file, i).length,
                                   sum + file->tensors[i / SAMPLES_A_TENSOR].bytes);
    return sum;
}

uint64_t model_experts_sum(const model *m)
{
    uint64_t sum = 0;
    for (const expert_set *set = m->experts; set < m->experts + m->shape.layers; set++) {
        expert_weights last = expert_at(set, set->count - 1);
        EACH_MATRIX(w, &last)
            sum = XXH3_64bits_withSeed(w->data, MIN(matrix_bytes(*w), SAMPLE),
                                       sum + matrix_bytes(*w) * (size_t)set->count);
    }
    return sum;
}
