#include "model/family.h"

#include <math.h>
#include <stdio.h>

#include "model/keys.h"

static const family families[] = {
    {"qwen4exp", NULL, PART_HC | PART_DELTA | PART_HEAD_NORMS},
    {"qwen35moe", "post_attention_norm", PART_DELTA | PART_HEAD_NORMS},
    {"qwen35", "post_attention_norm", PART_DELTA | PART_HEAD_NORMS},
    {"qwen3moe", "ffn_norm", PART_HEAD_NORMS},
    {"qwen3", "ffn_norm", PART_HEAD_NORMS},
    {"llama", "ffn_norm", PART_PAIRED_ROPE},
    {"granitemoe", "ffn_norm", PART_PAIRED_ROPE},
};

enum { MAX_WIDTH = 1 << 15, TRAINED_INDEX_BLOCK = 4, MAX_DRAFT_LAYERS = 8 };

/* Ollama gives a count for each layer, which is 0 where a layer does not attend. */
static int head_count(key_reader *r, const char *key, int absent, int high, int layers)
{
    const gguf_value *counts = key_find(r, key);
    if (!counts || counts->count < 2)
        return key_integer(r, key, absent, 1, high);
    int count = 0;
    for (int i = 0; i < layers; i++) {
        int here = (int)key_item(r, key, i, 0, high);
        if (here && count && here != count)
            KEY_FAIL(r, "key %s.%s has both %d and %d; hearth takes one count", r->prefix, key,
                     count, here);
        count = MAX(count, here);
    }
    return MAX(count, 1);
}

/* A key that would change the maths, unless it is absent or has this value. */
static void require(key_reader *r, const char *key, double wanted)
{
    double value = wanted;
    gguf_number(key_find(r, key), 0, &value);
    if (value != wanted)
        KEY_FAIL(r, "key %s.%s is %g; hearth takes only %g", r->prefix, key, value, wanted);
}

static void read_yarn(key_reader *r, model_metadata *m)
{
    yarn_settings *y = &m->yarn;
    *y = (yarn_settings){.factor = 1,
                         .trained_context = m->shape.context,
                         .fast_turns = 32,
                         .slow_turns = 1,
                         .magnitude_scale = 1};
    slice type;
    if (!gguf_text(key_find(r, "rope.scaling.type"), &type) || slice_is(type, "none") ||
        slice_is(type, "default"))
        return;
    if (!slice_is(type, "yarn"))
        KEY_FAIL(r, "key %s.rope.scaling.type is %.*s; hearth takes none or yarn", r->prefix,
                 (int)MIN(type.length, 32), type.data);
    y->factor = key_positive(r, "rope.scaling.factor", 0);
    if (y->factor < 1)
        KEY_FAIL(r, "key %s.rope.scaling.factor is below 1", r->prefix);
    y->trained_context = key_integer(r, "rope.scaling.original_context_length", y->trained_context,
                                     1, LONGEST_CONTEXT);
    y->fast_turns = key_positive(r, "rope.scaling.yarn_beta_fast", y->fast_turns);
    y->slow_turns = key_positive(r, "rope.scaling.yarn_beta_slow", y->slow_turns);
    y->magnitude_scale = key_positive(r, "rope.scaling.attn_factor", 1);
    if (key_find(r, "rope.scaling.yarn_attn_factor"))
        y->magnitude = key_positive(r, "rope.scaling.yarn_attn_factor", 0);
    require(r, "rope.scaling.yarn_ext_factor", 1);
    require(r, "rope.scaling.yarn_log_multiplier", 0);
    m->shape.context = MAX(m->shape.context, yarn_context(y));
}

static void read_attention(key_reader *r, unsigned parts, model_shape *s)
{
    attention_shape *a = &s->attention;
    a->heads = head_count(r, "attention.head_count", KEY_REQUIRED, 128, s->layers);
    a->kv_heads = head_count(r, "attention.head_count_kv", a->heads, a->heads, s->layers);
    if (a->heads % a->kv_heads || a->heads / a->kv_heads > MAX_HEADS_PER_KV)
        KEY_FAIL(r, "%d attention heads cannot share %d KV heads in equal groups of at most %d",
                 a->heads, a->kv_heads, MAX_HEADS_PER_KV);
    a->head_size = key_multiple(r, "attention.key_length", MAX(s->hidden / a->heads, 1), KV_GROUP,
                                MAX_HEAD_SIZE);
    key_integer(r, "attention.value_length", a->head_size, a->head_size, a->head_size);
    a->gated = parts & PART_DELTA;
    a->scale = key_positive(r, "attention.scale", 1 / sqrtf((float)a->head_size));
    a->rope_span = key_multiple(r, "rope.dimension_count", a->head_size, 2, a->head_size);
    a->rope_paired = parts & PART_PAIRED_ROPE;
    s->rope_base = key_positive(r, "rope.freq_base", 10000);
    for (int i = 0; i < 3 && key_find(r, "rope.dimension_sections"); i++)
        s->rope_sections[i] = (int)key_item(r, "rope.dimension_sections", i, 0, MAX_HEAD_SIZE);
}

static void read_indexer(key_reader *r, model_shape *s)
{
    attention_shape *a = &s->attention;
    a->index_heads = key_integer(r, "attention.indexer.head_count", KEY_REQUIRED, 1, 16);
    a->index_size =
        key_multiple(r, "attention.indexer.key_length", KEY_REQUIRED, 8, MAX_INDEX_SIZE);
    if (a->index_size < a->rope_span)
        KEY_FAIL(r, "indexer heads of %d values cannot turn %d", a->index_size, a->rope_span);
    a->index_block = 0;
    for (int i = 0; i < s->layers; i++) {
        int ratio = (int)key_item(r, "attention.compress_ratios", i, 0, MAX_INDEX_BLOCK);
        a->index_block = MAX(a->index_block, ratio);
    }
    if (!a->index_block) /* some converters write only zeros */
        a->index_block = TRAINED_INDEX_BLOCK;
    int tokens = key_integer(r, "attention.indexer.top_k", KEY_REQUIRED, a->index_block, 1 << 14);
    a->index_budget = tokens / a->index_block;
}

static void read_delta(key_reader *r, model_metadata *m)
{
    delta_shape *d = &m->shape.delta;
    d->key_heads = key_integer(r, "ssm.group_count", KEY_REQUIRED, 1, 128);
    d->value_heads = key_multiple(r, "ssm.time_step_rank", KEY_REQUIRED, d->key_heads, 128);
    d->silu_gate = !(m->family->parts & PART_HC);
    key_integer(r, "ssm.state_size", KEY_REQUIRED, DELTA_SIZE, DELTA_SIZE);
    key_integer(r, "ssm.conv_kernel", KEY_REQUIRED, CONV_TAPS, CONV_TAPS);
    require(r, "ssm.v_head_reordered", true);
    int interval = key_integer(r, "full_attention_interval", 4, 1, MAX_LAYERS);
    bool listed = key_find(r, "attention.recurrent_layers");
    const gguf_value *kv_heads = key_find(r, "attention.head_count_kv");
    bool has_zeros = false;
    for (int i = 0; i < m->shape.layers; i++) {
        int64_t heads;
        m->recurrent[i] = gguf_integer(kv_heads, (size_t)i, &heads) && !heads;
        has_zeros |= m->recurrent[i];
    }
    for (int i = 0; !has_zeros && i < m->shape.layers; i++)
        m->recurrent[i] =
            listed ? key_item(r, "attention.recurrent_layers", i, 0, 1) : (i + 1) % interval;
}

static void read_ngram(key_reader *r, model_shape *s)
{
    ngram_shape *n = &s->ngram;
    n->layer = key_integer(r, "ple.layers", KEY_REQUIRED, 0, s->layers - 1);
    if (key_find(r, "ple.layers")->count > 1)
        KEY_FAIL(r, "key %s.ple.layers lists several layers; hearth takes one", r->prefix);
    n->longest = key_integer(r, "ple.ngram_size", KEY_REQUIRED, 2, MAX_NGRAM);
    n->heads_per_length =
        key_integer(r, "ple.heads_per_ngram", KEY_REQUIRED, 1, MAX_NGRAM_HEADS / (n->longest - 1));
    n->row_width = key_integer(r, "embedding_length_per_layer_input", KEY_REQUIRED, 1, 1024);
    n->boundary = key_integer(r, "ple.eos_token_id", KEY_REQUIRED, 0, INT32_MAX);
    key_integer(r, "ple.conv_kernel", KEY_REQUIRED, CONV_TAPS, CONV_TAPS);
    for (int i = 0; i < n->longest; i++)
        n->multipliers[i] = (uint64_t)key_item(r, "ple.layer_multipliers", i, 0, INT64_MAX);
    for (int h = 0; h < (n->longest - 1) * n->heads_per_length; h++) {
        n->sizes[h] = (uint64_t)key_item(r, "ple.head_vocab_sizes", h, 1, INT32_MAX);
        n->offsets[h] = (uint64_t)key_item(r, "ple.head_offsets", h, 0, INT32_MAX);
    }
}

static void read_feed_forward(key_reader *r, model_metadata *m)
{
    model_shape *s = &m->shape;
    m->experts = key_integer(r, "expert_count", 0, 0, MAX_EXPERTS);
    if (!m->experts) {
        s->dense_width =
            key_multiple(r, "feed_forward_length", KEY_REQUIRED, QUANT_GROUP, MAX_WIDTH);
        return;
    }
    require(r, "norm_top_k_prob", true);
    bool own_key = key_find(r, "expert_feed_forward_length");
    s->experts_used =
        key_integer(r, "expert_used_count", KEY_REQUIRED, 1, MIN(m->experts, MAX_EXPERTS_USED));
    s->expert_width =
        key_multiple(r, own_key ? "expert_feed_forward_length" : "feed_forward_length",
                     KEY_REQUIRED, QUANT_GROUP, MAX_WIDTH);
    if (key_integer(r, "expert_shared_feed_forward_length", 0, 0, MAX_WIDTH))
        s->dense_width =
            key_multiple(r, "expert_shared_feed_forward_length", 0, QUANT_GROUP, MAX_WIDTH);
}

static const family *find_family(const gguf *file, error *err)
{
    slice name = slice_of("(none)");
    gguf_text(gguf_find(file, "general.architecture"), &name);
    char known[128] = "";
    for (int i = 0, at = 0; i < (int)COUNT_OF(families); i++) {
        if (slice_is(name, families[i].name))
            return &families[i];
        at += snprintf(known + at, sizeof known - (size_t)at, " %s", families[i].name);
    }
    error_write(err, "unknown architecture %.*s; hearth runs%s", (int)MIN(name.length, 64),
                name.data, known);
    return NULL;
}

bool metadata_read(model_metadata *out, const gguf *file, error *err)
{
    *out =
        (model_metadata){.family = find_family(file, err), .shape = {.n_hc = 1, .ngram.layer = -1}};
    if (!out->family)
        return false;
    key_reader r = {file, out->family->name, err, false};
    unsigned parts = out->family->parts;
    model_shape *s = &out->shape;

    int drafts =
        key_integer(&r, "nextn_predict_layers", 0, 0, parts & PART_DELTA ? MAX_DRAFT_LAYERS : 0);
    out->draft_layers = drafts;
    s->layers = key_integer(&r, "block_count", KEY_REQUIRED, 1 + drafts, MAX_LAYERS - 1) - drafts;
    s->hidden = key_multiple(&r, "embedding_length", KEY_REQUIRED, QUANT_GROUP, MAX_WIDTH / 2);
    s->context = key_integer(&r, "context_length", KEY_REQUIRED, 1, LONGEST_CONTEXT);
    s->eps = key_positive(&r, "attention.layer_norm_rms_epsilon", 0);
    s->embedding_scale = key_positive(&r, "embedding_scale", 1);
    s->residual_scale = key_positive(&r, "residual_scale", 1);
    s->logit_scale = 1 / key_positive(&r, "logit_scale", 1);
    read_attention(&r, parts, s);
    read_yarn(&r, out);
    out->picture_pad = key_find(&r, "ple.image_token_id")
                           ? key_integer(&r, "ple.image_token_id", 0, 0, INT32_MAX)
                           : -1;
    read_feed_forward(&r, out);
    if (parts & PART_DELTA)
        read_delta(&r, out);
    if (parts & PART_HC) {
        s->n_hc = key_integer(&r, "hyper_connection.count", KEY_REQUIRED, 1, MAX_HC);
        s->hc_rank = key_multiple(&r, "hyper_connection.low_rank", KEY_REQUIRED, QUANT_GROUP, 1024);
        read_indexer(&r, s);
        if (key_find(&r, "ple.layers"))
            read_ngram(&r, s);
    }
    return !r.failed;
}
