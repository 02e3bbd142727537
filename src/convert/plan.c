#include "convert/plan.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 192 };

typedef struct {
    tensor_plan *plan;
    planned_tensor **end; /* where the next one is linked */
    recipe *recipe;
    const safetensors *weights;
    bool *used;        /* one for each of the checkpoint's tensors */
    const char *trunk; /* the prefix of the text model's names */
    weight_type type;
    gguf_writer *writer;
    error *err;
} planner;

/* Somewhere in the model: its parts, and the prefixes of names there. */
typedef struct {
    unsigned parts;
    char name[32], source[64];
} place;

/* Finds a tensor, and marks it as used. */
static const safetensor *take(planner *p, const char *name)
{
    const safetensor *t = safetensors_find(p->weights, name);
    if (t)
        p->used[t - p->weights->tensors] = true;
    return t;
}

static bool missing(const planner *p, const char *name)
{
    return error_set(p->err, "%s: tensor %s is missing", p->weights->path, name);
}

/* Piece `index` of a rule's source. False if the rule has no such piece. */
static bool source_name(const place *at, const tensor_rule *rule, size_t index,
                        char name[NAME_BYTES])
{
    const char *prefix = rule->flags & FROM_ROOT ? "" : at->source, *source = rule->source;
    int head = (int)strcspn(source, "#|");
    if (source[head] == '#')
        return snprintf(name, NAME_BYTES, "%s%.*s%zu%s", prefix, head, source, index,
                        source + head + 1);
    if (index == 0)
        return snprintf(name, NAME_BYTES, "%s%.*s", prefix, head, source);
    return index == 1 && source[head] &&
           snprintf(name, NAME_BYTES, "%s%s", prefix, source + head + 1);
}

static bool gather_sources(planner *p, const place *at, planned_tensor *t)
{
    char name[NAME_BYTES];
    while (source_name(at, t->rule, t->n_sources, name) && safetensors_find(p->weights, name))
        t->n_sources++;
    t->sources = ARENA_NEW(&p->plan->memory, const safetensor *, t->n_sources, p->err);
    if (!t->sources)
        return false;
    if (strchr(t->rule->source, '|') && t->n_sources < 2)
        return missing(p, name);
    for (size_t i = 0; i < t->n_sources; i++) {
        weight_type type;
        source_name(at, t->rule, i, name);
        const safetensor *source = t->sources[i] = take(p, name);
        assert(source); /* the loop above found it */
        if (!safetensor_float_type(source, &type))
            return error_set(p->err, "%s: tensor %s is %s; hearth converts F32, F16 and BF16",
                             source->path, name, source->dtype);
    }
    if (strchr(t->rule->source, '|'))
        t->beside = t->sources[--t->n_sources];
    return true;
}

/* `shape` has the contiguous dimension first. Axes of length 1 do not count on either side. */
static bool check_shape(const safetensor *t, const uint64_t shape[3], error *err)
{
    uint64_t found[SAFETENSOR_MAX_DIMS], wanted[3];
    size_t n_found = 0, n_wanted = 0;
    for (int d = t->dims - 1; d >= 0; d--)
        if (t->shape[d] != 1)
            found[n_found++] = t->shape[d];
    for (int d = 0; d < 3; d++)
        if (shape[d] != 1)
            wanted[n_wanted++] = shape[d];
    if (n_found == n_wanted && !memcmp(found, wanted, n_found * sizeof *found))
        return true;
    buffer text = {0};
    for (size_t d = n_found; d--;)
        buffer_printf(&text, "%" PRIu64 "%s", found[d], d ? ", " : "");
    buffer_text(&text, "] but config.json implies [");
    for (size_t d = n_wanted; d--;)
        buffer_printf(&text, "%" PRIu64 "%s", wanted[d], d ? ", " : "");
    error_write(err, "%s: tensor %s has shape [%s]", t->path, t->name, buffer_slice(&text).data);
    buffer_free(&text);
    return false;
}

/* The table's shards may have any height, so long as together they hold every hashed row. */
static bool measure_table(const planner *p, planned_tensor *t, uint64_t shape[3])
{
    uint64_t rows = 0;
    for (size_t i = 0; i < t->n_sources; i++) {
        uint64_t piece[3] = {t->width, t->sources[i]->count / t->width, 1};
        if (!check_shape(t->sources[i], piece, p->err))
            return false;
        rows += piece[1];
    }
    if (rows < shape[1])
        return error_set(p->err, "%s: the n-gram table has %" PRIu64 " rows but needs %" PRIu64,
                         p->weights->path, rows, shape[1]);
    shape[1] = rows;
    t->slab_rows = t->taken_rows = 1;
    return true;
}

static bool measure(const planner *p, const place *at, planned_tensor *t, uint64_t shape[3])
{
    const tensor_rule *rule = t->rule;
    for (int d = 0; d < 3; d++)
        shape[d] = rule->shape[d] ? p->recipe->size[rule->shape[d]] : 1;
    t->width = shape[0];
    if (rule->shape[1] == TABLE_ROWS)
        return measure_table(p, t, shape);
    t->taken_rows = shape[1];
    t->slab_rows = rule->source_rows ? p->recipe->size[rule->source_rows] : shape[1];

    bool is_numbered = strchr(rule->source, '#');
    uint64_t piece[3] = {t->beside ? t->width / 2 : t->width, t->slab_rows,
                         is_numbered ? 1 : shape[2]};
    if (is_numbered && t->n_sources != shape[2]) {
        char name[NAME_BYTES];
        source_name(at, rule, MIN(t->n_sources, shape[2]), name);
        return t->n_sources < shape[2] ? missing(p, name)
                                       : error_set(p->err, "%s: tensor %s is one expert too many",
                                                   p->weights->path, name);
    }
    for (size_t i = 0; i < t->n_sources; i++)
        if (!check_shape(t->sources[i], piece, p->err))
            return false;
    return !t->beside || check_shape(t->beside, piece, p->err);
}

static weight_type choose_type(const planned_tensor *t, weight_type asked)
{
    unsigned flags = t->rule->flags;
    if (flags & KEEP_32 || !t->rule->shape[1])
        return TYPE_F32;
    if (flags & KEEP_16 || t->width % QUANT_GROUP)
        return TYPE_F16;
    return flags & KEEP_8 && asked == TYPE_Q4_0 ? TYPE_Q8_0 : asked;
}

static void append(planner *p, const place *at, planned_tensor *t, const uint64_t shape[3])
{
    const tensor_rule *rule = t->rule;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", rule->flags & TO_ROOT ? "" : at->name, rule->name);
    t->type = choose_type(t, p->type);
    gguf_put_tensor(p->writer, name, t->type, rule->shape[2] ? 3 : rule->shape[1] ? 2 : 1, shape);
    *p->end = t;
    p->end = &t->next;
}

/* Of the rules from `*next` on that share its name, the first with a source here. */
static const tensor_rule *choose_rule(const planner *p, const place *at, size_t *next,
                                      char absent[NAME_BYTES])
{
    const char *name = tensor_rules[*next].name;
    const tensor_rule *chosen = NULL;
    for (; *next < tensor_rule_count && !strcmp(tensor_rules[*next].name, name); ++*next) {
        const tensor_rule *rule = &tensor_rules[*next];
        char source[NAME_BYTES];
        if (chosen || rule->parts & ~at->parts)
            continue;
        source_name(at, rule, 0, source);
        if (safetensors_find(p->weights, source))
            chosen = rule;
        else if (!(rule->flags & IF_PRESENT))
            memcpy(absent, source, NAME_BYTES);
    }
    return chosen;
}

/* A head that is a copy of the embedding is left out, since readers then use the embedding. */
static bool is_tied_head(const planner *p, const planned_tensor *t)
{
    if (strcmp(t->rule->name, "output.weight") != 0)
        return false;
    const safetensor *head = t->sources[0], *embedding = p->plan->first->sources[0];
    bool same =
        head->dtype == embedding->dtype && !memcmp(head->data, embedding->data, head->bytes);
    mapping_hint(head->data, head->bytes, ACCESS_DONE);
    mapping_hint(embedding->data, embedding->bytes, ACCESS_DONE);
    return same;
}

static bool plan_place(planner *p, place *at)
{
    at->parts |= p->recipe->family->parts;
    for (size_t next = 0; next < tensor_rule_count;) {
        char absent[NAME_BYTES] = "";
        const tensor_rule *rule = choose_rule(p, at, &next, absent);
        if (!rule && *absent)
            return missing(p, absent);
        if (!rule)
            continue;
        uint64_t shape[3];
        planned_tensor *t = ARENA_NEW(&p->plan->memory, planned_tensor, 1, p->err);
        if (!t)
            return false;
        t->rule = rule;
        if (!gather_sources(p, at, t) || !measure(p, at, t, shape))
            return false;
        if (!is_tied_head(p, t))
            append(p, at, t, shape);
    }
    return true;
}

static bool plan_rope_divisors(planner *p)
{
    static const tensor_rule rule = {.name = "rope_freqs.weight", .shape = {ROTATED_PAIRS}};
    size_t count = p->recipe->size[ROTATED_PAIRS];
    planned_tensor *t = ARENA_NEW(&p->plan->memory, planned_tensor, 1, p->err);
    const safetensor **sources = ARENA_NEW(&p->plan->memory, const safetensor *, 1, p->err);
    if (!t || !sources)
        return false;
    p->plan->rope_divisors = (safetensor){.name = rule.name,
                                          .path = p->weights->path,
                                          .dtype = "F32",
                                          .data = (const uint8_t *)p->recipe->rope_divisors,
                                          .count = count,
                                          .bytes = count * sizeof(float)};
    sources[0] = &p->plan->rope_divisors;
    *t = (planned_tensor){.rule = &rule, .width = count, .slab_rows = 1, .taken_rows = 1};
    t->sources = sources;
    t->n_sources = 1;
    append(p, &(place){0}, t, (uint64_t[3]){count});
    return true;
}

/* Copies one array of the n-gram hash's constants into a key, and returns its tensor. */
static const safetensor *put_constants(planner *p, const char *key, const char *source,
                                       size_id count)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%slayers.%d.ple.ple_embedding.%s", p->trunk,
             p->recipe->ngram_layer, source);
    const safetensor *t = take(p, name);
    bool ok = (t || missing(p, name)) &&
              check_shape(t, (uint64_t[3]){p->recipe->size[count], 1, 1}, p->err) &&
              (!strcmp(t->dtype, "I64") ||
               error_set(p->err, "%s: tensor %s is %s, not I64", t->path, name, t->dtype));
    if (!ok)
        return NULL;
    gguf_put_array(p->writer, key, GGUF_U64, t->count);
    for (size_t i = 0; i < t->count; i++)
        gguf_item_integer(p->writer, GGUF_U64, safetensor_u64(t, i));
    return t;
}

static bool plan_ngram_hash(planner *p)
{
    if (!put_constants(p, ".ple.layer_multipliers", "layer_multipliers", NGRAM_SIZE))
        return false;
    const safetensor *offsets =
        put_constants(p, ".ple.head_offsets", "ngram_heads_offsets", TABLE_HEADS);
    const safetensor *sizes =
        put_constants(p, ".ple.head_vocab_sizes", "ngram_heads_vocab_sizes", TABLE_HEADS);
    if (!offsets || !sizes)
        return false;
    uint64_t *rows = &p->recipe->size[TABLE_ROWS];
    *rows = 1;
    for (size_t i = 0; i < sizes->count; i++)
        *rows = MAX(*rows, safetensor_u64(offsets, i) + safetensor_u64(sizes, i));
    return true;
}

static bool plan_layers(planner *p)
{
    int layers = (int)p->recipe->size[LAYERS];
    for (int i = 0; i < layers; i++) {
        place at = {.parts = p->recipe->layer_parts[i]};
        snprintf(at.name, sizeof at.name, "blk.%d.", i);
        snprintf(at.source, sizeof at.source, "%slayers.%d.", p->trunk, i);
        if (!plan_place(p, &at))
            return false;
    }
    /* The weights decide whether there is a draft layer: transformers drops it but keeps its
     * setting. */
    bool has_draft = p->recipe->family->parts & HYBRID &&
                     safetensors_find(p->weights, "mtp.pre_fc_norm_embedding.weight");
    recipe_put_layers(p->recipe, has_draft, p->writer);
    place layer = {.parts = AT_LAYER | AT_ATTENTION, .source = "mtp.layers.0."};
    place beside = {.parts = AT_DRAFT, .source = "mtp."};
    snprintf(layer.name, sizeof layer.name, "blk.%d.", layers);
    memcpy(beside.name, layer.name, sizeof layer.name);
    return !has_draft || (plan_place(p, &layer) && plan_place(p, &beside));
}

static bool check_head(const planner *p)
{
    json_object *tied = member_of(p->recipe->config, "tie_word_embeddings");
    if (!tied)
        tied = recipe_setting(p->recipe, "tie_word_embeddings");
    return !tied || json_object_get_boolean(tied) ||
           safetensors_find(p->weights, "lm_head.weight") || missing(p, "lm_head.weight");
}

static bool check_nothing_is_left(const planner *p)
{
    for (size_t i = 0; i < p->weights->n_tensors; i++) {
        const safetensor *t = &p->weights->tensors[i];
        if (!p->used[i] && !strstr(t->name, "visual.") && !strstr(t->name, "rotary_emb.inv_freq"))
            return error_set(p->err, "%s: tensor %s has no place in a %s model of this config.json",
                             t->path, t->name, p->recipe->family->architecture);
    }
    return true;
}

bool plan_tensors(tensor_plan *plan, recipe *r, const safetensors *weights, weight_type type,
                  gguf_writer *w, error *err)
{
    bool is_nested = safetensors_find(weights, "model.language_model.embed_tokens.weight");
    planner p = {.plan = plan,
                 .end = &plan->first,
                 .recipe = r,
                 .weights = weights,
                 .used = ARENA_NEW(&plan->memory, bool, weights->n_tensors, err),
                 .trunk = is_nested ? "model.language_model." : "model.",
                 .type = type,
                 .writer = w,
                 .err = err};
    place top = {.parts = AT_TOP};
    snprintf(top.source, sizeof top.source, "%s", p.trunk);
    return p.used && plan_place(&p, &top) && check_head(&p) &&
           (!r->has_rope_divisors || plan_rope_divisors(&p)) &&
           (r->ngram_layer < 0 || plan_ngram_hash(&p)) && plan_layers(&p) &&
           check_nothing_is_left(&p);
}
