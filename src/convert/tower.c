#include "convert/tower.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format/half.h"

#define SOURCE "model.visual."
#define PATCH_KERNELS "patch_embed.proj.weight"

enum { NAME_BYTES = 96, FRAMES = 2, MOST_SIZE = 1 << 14 };

typedef struct {
    tensor_plan *plan;
    planned_tensor **end;
    const safetensors *weights;
    gguf_writer *writer;
    error *err;
    uint64_t blocks, width, ffn_width, heads, patch, merge, out_width, positions;
} tower_planner;

bool checkpoint_has_tower(const safetensors *weights)
{
    return safetensors_find(weights, SOURCE PATCH_KERNELS);
}

/* ---- Keys */

static bool put_sizes(tower_planner *p, json_object *config)
{
    const struct {
        const char *setting, *key;
        uint64_t *size;
    } sizes[] = {
        {"depth", ".block_count", &p->blocks},
        {"hidden_size", ".embedding_length", &p->width},
        {"intermediate_size", ".feed_forward_length", &p->ffn_width},
        {"num_heads", ".attention.head_count", &p->heads},
        {"patch_size", ".patch_size", &p->patch},
        {"spatial_merge_size", ".spatial_merge_size", &p->merge},
        {"out_hidden_size", ".projection_dim", &p->out_width},
        {"num_position_embeddings", NULL, &p->positions},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (!count_from(member_of(config, sizes[i].setting), MOST_SIZE, sizes[i].size) ||
            !*sizes[i].size)
            return error_set(p->err, "vision_config.%s is not a whole number from 1 to %d",
                             sizes[i].setting, MOST_SIZE);
        if (sizes[i].key)
            gguf_put_integer(p->writer, sizes[i].key, GGUF_U32, *sizes[i].size);
    }
    gguf_put_integer(p->writer, ".image_size", GGUF_U32,
                     (uint64_t)sqrt((double)p->positions) * p->patch);
    if (items_in(member_of(config, "deepstack_visual_indexes")))
        return error_set(p->err, "it has deepstack layers, which hearth does not run");
    const char *activation = member_text(config, "hidden_act");
    return !*activation || !strcmp(activation, "gelu_pytorch_tanh") ||
           error_set(p->err, "vision_config.hidden_act is %.40s, not gelu_pytorch_tanh",
                     activation);
}

static bool put_colours(tower_planner *p)
{
    static const char *const keys[] = {".image_mean", ".image_std"};
    char path[PATH_BYTES];
    json_object *settings = NULL;
    if (!path_format(path, p->err, "%s/preprocessor_config.json", p->weights->path) ||
        (file_exists(path) && !(settings = document_read(path, p->err))))
        return false;
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        gguf_put_array(p->writer, keys[k], GGUF_F32, 3);
        for (size_t c = 0; c < 3; c++) {
            double value;
            bool is_stated = number_from(item_of(member_of(settings, keys[k] + 1), c), &value);
            gguf_item_integer(p->writer, GGUF_U32, bits_of(is_stated ? (float)value : 0.5f));
        }
    }
    json_object_put(settings);
    return true;
}

static bool put_keys(tower_planner *p, json_object *config)
{
    gguf_writer *w = p->writer;
    w->prefix = "clip.vision";
    gguf_put_text(w, "general.architecture", slice_of("clip"));
    gguf_put_text(w, "general.type", slice_of("mmproj"));
    gguf_put_text(w, "clip.projector_type", slice_of("qwen3vl_merger"));
    gguf_put_integer(w, "clip.has_vision_encoder", GGUF_BOOL, true);
    gguf_put_integer(w, "clip.use_gelu", GGUF_BOOL, true);
    gguf_put_float(w, ".attention.layer_norm_epsilon", 1e-6);
    return put_sizes(p, config) && put_colours(p);
}

/* ---- Tensors */

/* Plans one that takes all of its source, which must have `count` values in rows of `width`. */
static planned_tensor *take(tower_planner *p, const char *name, uint64_t width, uint64_t count)
{
    static const tensor_rule unchanged = {0};
    char full[2 * NAME_BYTES];
    weight_type type;
    snprintf(full, sizeof full, SOURCE "%s", name);
    const safetensor *source = safetensors_find(p->weights, full);
    if (!source || !safetensor_float_type(source, &type) || source->count != count) {
        error_write(p->err,
                    "tensor %s is missing, or is not the %" PRIu64
                    " floats that config.json implies",
                    full, count);
        return NULL;
    }
    planned_tensor *t = ARENA_NEW(&p->plan->memory, planned_tensor, 1, p->err);
    const safetensor **sources = ARENA_NEW(&p->plan->memory, const safetensor *, 1, p->err);
    if (!t || !sources)
        return NULL;
    *sources = source;
    *t = (planned_tensor){.rule = &unchanged,
                          .type = TYPE_F32,
                          .width = width,
                          .slab_rows = 1,
                          .taken_rows = 1,
                          .sources = sources,
                          .n_sources = 1};
    *p->end = t;
    p->end = &t->next;
    return t;
}

static bool plan_tensor(tower_planner *p, const char *name, const char *source, weight_type type,
                        uint64_t cols, uint64_t rows)
{
    planned_tensor *t = take(p, source, cols, cols * rows);
    if (!t)
        return false;
    t->type = type;
    gguf_put_tensor(p->writer, name, type, rows > 1 ? 2 : 1, (uint64_t[]){cols, rows});
    return true;
}

/* Weights and their bias. A norm has one row. */
typedef struct {
    const char *name, *source;
    uint64_t cols, rows;
} layer;

static bool plan_layers(tower_planner *p, const char *prefix, const char *source_prefix,
                        const layer *layers, size_t count)
{
    for (const layer *l = layers; l < layers + count; l++)
        for (int is_bias = 0; is_bias < 2; is_bias++) {
            char name[NAME_BYTES], source[NAME_BYTES];
            const char *ending = is_bias ? "bias" : "weight";
            bool is_matrix = l->rows > 1 && !is_bias;
            snprintf(name, sizeof name, "%s%s.%s", prefix, l->name, ending);
            snprintf(source, sizeof source, "%s%s.%s", source_prefix, l->source, ending);
            if (!plan_tensor(p, name, source, is_matrix ? TYPE_F16 : TYPE_F32,
                             is_bias && l->rows > 1 ? l->rows : l->cols, is_matrix ? l->rows : 1))
                return false;
        }
    return true;
}

/* The source is [width][3][frame][patch][patch], and each frame becomes a tensor. */
static bool plan_patch_kernels(tower_planner *p)
{
    static const tensor_rule frames[FRAMES] = {
        {.name = "v.patch_embd.weight"}, {.name = "v.patch_embd.weight.1", .flags = LAST_ROWS}};
    uint64_t area = p->patch * p->patch;
    for (const tensor_rule *frame = frames; frame < frames + FRAMES; frame++) {
        planned_tensor *t = take(p, PATCH_KERNELS, area, area * FRAMES * 3 * p->width);
        if (!t)
            return false;
        t->rule = frame;
        t->slab_rows = FRAMES;
        gguf_put_tensor(p->writer, frame->name, t->type, 4,
                        (uint64_t[]){p->patch, p->patch, 3, p->width});
    }
    return plan_tensor(p, "v.patch_embd.bias", "patch_embed.proj.bias", TYPE_F32, p->width, 1);
}

static bool plan_weights(tower_planner *p)
{
    uint64_t width = p->width, merged = p->merge * p->merge * width;
    const layer block[] = {
        {"ln1", "norm1", width, 1},
        {"attn_qkv", "attn.qkv", width, 3 * width},
        {"attn_out", "attn.proj", width, width},
        {"ln2", "norm2", width, 1},
        {"ffn_up", "mlp.linear_fc1", width, p->ffn_width},
        {"ffn_down", "mlp.linear_fc2", p->ffn_width, width},
    };
    const layer merger[] = {
        {"v.post_ln", "norm", width, 1},
        {"mm.0", "linear_fc1", merged, merged},
        {"mm.2", "linear_fc2", merged, p->out_width},
    };
    bool ok = plan_patch_kernels(p) && plan_tensor(p, "v.position_embd.weight", "pos_embed.weight",
                                                   TYPE_F32, width, p->positions);
    for (int i = 0; ok && i < (int)p->blocks; i++) {
        char prefix[NAME_BYTES / 3], source_prefix[NAME_BYTES / 3];
        snprintf(prefix, sizeof prefix, "v.blk.%d.", i);
        snprintf(source_prefix, sizeof source_prefix, "blocks.%d.", i);
        ok = plan_layers(p, prefix, source_prefix, block, COUNT_OF(block));
    }
    return ok && plan_layers(p, "", "merger.", merger, COUNT_OF(merger));
}

bool plan_tower(tensor_plan *plan, const recipe *r, const safetensors *weights, gguf_writer *w,
                error *err)
{
    tower_planner p = {
        .plan = plan, .end = &plan->first, .weights = weights, .writer = w, .err = err};
    return put_keys(&p, member_of(r->config, "vision_config")) && plan_weights(&p);
}
