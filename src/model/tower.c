#include "model/tower.h"

#include <stdio.h>

#include "model/binder.h"
#include "model/keys.h"

enum { USUAL_LEAST_TOKENS = 64, USUAL_MOST_TOKENS = 1024, MAX_TOWER_WIDTH = 1 << 14, ALIGN = 8 };

static void read_colours(key_reader *r, const char *key, float values[3], double low)
{
    for (size_t c = 0; c < 3; c++) {
        double value = 1;
        if (!gguf_number(key_find(r, key), c, &value) || !(value >= low && value <= 255))
            KEY_FAIL(r, "key %s.%s does not have three usable numbers", r->prefix, key);
        values[c] = r->failed ? 1 : (float)value;
    }
}

static int read_tokens(key_reader *r, const char *key, int absent, int side)
{
    int tokens = key_integer(r, key, absent * side * side, 1, INT32_MAX) / (side * side);
    return MIN(MAX(tokens, 1), MAX_PICTURE_TOKENS);
}

static bool read_sizes(tower *t, int hidden, error *err)
{
    key_reader r = {.file = t->file, .prefix = "clip.vision", .err = err};
    slice kind = slice_of("(none)");
    gguf_text(gguf_find(t->file, "clip.projector_type"), &kind);
    if (!slice_is(kind, "qwen3vl_merger"))
        return error_set(err, "its clip.projector_type is %.*s; hearth takes qwen3vl_merger",
                         (int)MIN(kind.length, 64), kind.data);
    int made_for = key_integer(&r, "projection_dim", KEY_REQUIRED, 1, INT32_MAX);
    if (made_for != hidden)
        KEY_FAIL(&r, "it is for a model of width %d, not %d", made_for, hidden);
    t->n_blocks = key_integer(&r, "block_count", KEY_REQUIRED, 1, MAX_LAYERS);
    t->heads = key_integer(&r, "attention.head_count", KEY_REQUIRED, 1, 128);
    t->width = key_multiple(&r, "embedding_length", KEY_REQUIRED, ALIGN * t->heads,
                            MAX_PATCH_HEAD_SIZE * t->heads);
    t->ffn_width = key_multiple(&r, "feed_forward_length", KEY_REQUIRED, ALIGN, MAX_TOWER_WIDTH);
    t->patch = key_multiple(&r, "patch_size", KEY_REQUIRED, ALIGN, 32);
    t->table_side = key_multiple(&r, "image_size", KEY_REQUIRED, t->patch, 4096) / t->patch;
    t->eps = key_positive(&r, "attention.layer_norm_epsilon", 0);
    key_integer(&r, "spatial_merge_size", MERGE, MERGE, MERGE);
    read_colours(&r, "image_mean", t->mean, 0);
    read_colours(&r, "image_std", t->deviation, 1e-3);
    t->most_tokens = read_tokens(&r, "image_max_pixels", USUAL_MOST_TOKENS, token_side(t));
    t->least_tokens = read_tokens(&r, "image_min_pixels", USUAL_LEAST_TOKENS, token_side(t));
    t->least_tokens = MIN(t->least_tokens, t->most_tokens);
    int64_t deep;
    for (size_t i = 0; gguf_integer(key_find(&r, "is_deepstack_layers"), i, &deep); i++)
        if (deep)
            KEY_FAIL(&r, "it has deepstack layers, which hearth does not run");
    return !r.failed;
}

static matrix checked_type(binder *b, matrix w)
{
    if (!b->failed && !TYPE_IS_FLOAT(w.type) && w.type != TYPE_Q8_0)
        b->failed = !error_set(b->err, "it has %s weights; hearth takes F32, F16, BF16 or Q8_0",
                               type_table[w.type].name);
    return w;
}

static matrix bind_bias(binder *b, const char *name, int count)
{
    char full[32];
    snprintf(full, sizeof full, "%s.bias", name);
    return bind_vector(b, full, count);
}

static affine bind_linear(binder *b, const char *name, int cols, int rows)
{
    matrix weights = checked_type(b, bind_matrix(b, name, cols, rows));
    return (affine){.weights = weights, .bias = bind_bias(b, name, rows)};
}

static affine bind_norm(binder *b, const char *name, int width)
{
    matrix weights = bind_vector(b, name, width);
    return (affine){.weights = weights, .bias = bind_bias(b, name, width)};
}

/* A convolution over patches that do not overlap is a matrix. */
static matrix bind_kernel(binder *b, const char *name, const tower *t)
{
    int cols = 3 * t->patch * t->patch;
    matrix kernel = bind_vector(b, name, cols * t->width);
    kernel.rows = t->width;
    kernel.cols = cols;
    kernel.row_bytes = cols * (int)sizeof(float);
    return kernel;
}

static bool bind_weights(tower *t, int hidden, error *err)
{
    int width = t->width, merged = TOKEN_PATCHES * width;
    binder b;
    binder_start(&b, t->file, &t->memory, err);
    if (!(t->blocks = ARENA_NEW(&t->memory, tower_block, (size_t)t->n_blocks, err)))
        return false;
    t->positions =
        (const float *)bind_vector(&b, "v.position_embd", t->table_side * t->table_side * width)
            .data;
    t->embedding.first_frame.weights = bind_kernel(&b, "v.patch_embd", t);
    t->embedding.first_frame.bias = bind_bias(&b, "v.patch_embd", width);
    t->embedding.second_frame = bind_kernel(&b, "v.patch_embd.weight.1", t);
    t->merger.norm = bind_norm(&b, "v.post_ln", width);
    t->merger.up = bind_linear(&b, "mm.0", merged, merged);
    t->merger.down = bind_linear(&b, "mm.2", merged, hidden);
    for (int i = 0; i < t->n_blocks; i++) {
        tower_block *block = &t->blocks[i];
        snprintf(b.prefix, sizeof b.prefix, "v.blk.%d.", i);
        block->attention_norm = bind_norm(&b, "ln1", width);
        block->qkv = bind_linear(&b, "attn_qkv", width, 3 * width);
        block->out = bind_linear(&b, "attn_out", width, width);
        block->ffn_norm = bind_norm(&b, "ln2", width);
        block->up = bind_linear(&b, "ffn_up", width, t->ffn_width);
        block->down = bind_linear(&b, "ffn_down", t->ffn_width, width);
    }
    return binder_finish(&b);
}

tower *tower_of_file(gguf *file, int hidden, error *err)
{
    arena memory = {0};
    tower *t = ARENA_NEW(&memory, tower, 1, err);
    if (!t) {
        gguf_close(file);
        return NULL;
    }
    t->memory = memory;
    t->file = file;
    if ((read_sizes(t, hidden, err) || error_prefix(err, "%s", file->path)) &&
        bind_weights(t, hidden, err))
        return t;
    tower_close(t);
    return NULL;
}

void tower_close(tower *t)
{
    if (!t)
        return;
    gguf_close(t->file);
    arena memory = t->memory;
    arena_free(&memory);
}
