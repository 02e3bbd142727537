/* recipe.c - config.json to GGUF keys. A setting that would change the maths in a way that the
 * engine does not follow is refused: the file would load, and answer wrongly. */
#include "convert/recipe.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/disk.h"

enum { MAX_SIZE = 1 << 24 };

/* clang-format off */
static const checkpoint_family families[] = {
    {"qwen4_exp",   "qwen4exp",   STREAMS | HYBRID | QK_NORM | EXPERTS | SHARED_EXPERT},
    {"qwen3_5_moe", "qwen35moe",  RESIDUAL | HYBRID | QK_NORM | EXPERTS | SHARED_EXPERT},
    {"qwen3_5",     "qwen35",     RESIDUAL | HYBRID | QK_NORM | DENSE},
    {"qwen3_moe",   "qwen3moe",   RESIDUAL | PLAIN | QK_NORM | EXPERTS},
    {"qwen3",       "qwen3",      RESIDUAL | PLAIN | QK_NORM | DENSE},
    {"llama",       "llama",      RESIDUAL | PLAIN | ADJACENT_PAIRS | DENSE | BIASES},
    {"granitemoe",  "granitemoe", RESIDUAL | PLAIN | ADJACENT_PAIRS | EXPERTS | SCALED},
};

/* A row counts if the family has all of `parts`. A size comes from its first row that is set. */
static const struct {
    size_id size;
    unsigned parts;
    const char *setting;
} size_settings[] = {
    {LAYERS,       0,                "num_hidden_layers"},
    {HIDDEN,       0,                "hidden_size"},
    {VOCABULARY,   0,                "vocab_size"},
    {CONTEXT_LENGTH, 0,              "max_position_embeddings"},
    {HEADS,        0,                "num_attention_heads"},
    {KV_HEADS,     0,                "num_key_value_heads"},
    {KV_HEADS,     0,                "num_attention_heads"},
    {HEAD_SIZE,    0,                "head_dim"},
    {FFN_WIDTH,    DENSE,            "intermediate_size"},
    {N_EXPERTS,    EXPERTS,          "num_experts"},
    {N_EXPERTS,    EXPERTS,          "num_local_experts"},
    {USED_EXPERTS, EXPERTS,          "num_experts_per_tok"},
    {EXPERT_WIDTH, EXPERTS,          "moe_intermediate_size"},
    {EXPERT_WIDTH, EXPERTS | SCALED, "intermediate_size"},
    {SHARED_WIDTH, SHARED_EXPERT,    "shared_expert_intermediate_size"},
    {KEY_HEADS,    HYBRID,           "linear_num_key_heads"},
    {VALUE_HEADS,  HYBRID,           "linear_num_value_heads"},
    {STATE_SIZE,   HYBRID,           "linear_key_head_dim"},
    {VALUE_SIZE,   HYBRID,           "linear_value_head_dim"},
    {DELTA_TAPS,   HYBRID,           "linear_conv_kernel_dim"},
    {N_STREAMS,    STREAMS,          "hc_count"},
    {MIXER_RANK,   STREAMS,          "hc_lowrank"},
    {INDEX_HEADS,  STREAMS,          "indexer_n_heads"},
    {INDEX_SIZE,   STREAMS,          "indexer_head_dim"},
    {INDEX_BUDGET, STREAMS,          "indexer_budget"},
    {BLOCK_TOKENS, STREAMS,          "indexer_compress_ratio"},
    {NGRAM_SIZE,   STREAMS,          "ngram_size"},
    {NGRAM_HEADS,  STREAMS,          "heads_per_ngram"},
    {NGRAM_TAPS,   STREAMS,          "ple_conv_kernel_size"},
    {NGRAM_WIDTH,  STREAMS,          "ple_embed_dim"},
};

static const struct {
    const char *key;
    unsigned parts;
    size_id size;
} size_keys[] = {
    {".context_length",                    0,                CONTEXT_LENGTH},
    {".embedding_length",                  0,                HIDDEN},
    {".attention.head_count",              0,                HEADS},
    {".attention.head_count_kv",           0,                KV_HEADS},
    {".attention.key_length",              0,                HEAD_SIZE},
    {".attention.value_length",            0,                HEAD_SIZE},
    {".rope.dimension_count",              0,                ROTATED},
    {".feed_forward_length",               DENSE,            FFN_WIDTH},
    {".feed_forward_length",               EXPERTS | SCALED, EXPERT_WIDTH},
    {".expert_count",                      EXPERTS,          N_EXPERTS},
    {".expert_used_count",                 EXPERTS,          USED_EXPERTS},
    {".expert_feed_forward_length",        EXPERTS,          EXPERT_WIDTH},
    {".expert_shared_feed_forward_length", SHARED_EXPERT,    SHARED_WIDTH},
    {".ssm.conv_kernel",                   HYBRID,           DELTA_TAPS},
    {".ssm.state_size",                    HYBRID,           STATE_SIZE},
    {".ssm.group_count",                   HYBRID,           KEY_HEADS},
    {".ssm.time_step_rank",                HYBRID,           VALUE_HEADS},
    {".ssm.inner_size",                    HYBRID,           DELTA_VALUES},
    {".hyper_connection.count",            STREAMS,          N_STREAMS},
    {".hyper_connection.low_rank",         STREAMS,          MIXER_RANK},
    {".attention.indexer.head_count",      STREAMS,          INDEX_HEADS},
    {".attention.indexer.key_length",      STREAMS,          INDEX_SIZE},
    {".attention.indexer.top_k",           STREAMS,          INDEX_BUDGET},
    {".ple.ngram_size",                    STREAMS,          NGRAM_SIZE},
    {".ple.heads_per_ngram",               STREAMS,          NGRAM_HEADS},
    {".ple.conv_kernel",                   STREAMS,          NGRAM_TAPS},
    {".embedding_length_per_layer_input",  STREAMS,          TABLE_WIDTH},
};

static const struct {
    const char *key;
    unsigned parts;
    const char *setting;
} factor_keys[] = {
    {".attention.layer_norm_rms_epsilon", 0,      "rms_norm_eps"},
    {".attention.scale",                  SCALED, "attention_multiplier"},
    {".embedding_scale",                  SCALED, "embedding_multiplier"},
    {".residual_scale",                   SCALED, "residual_multiplier"},
    {".logit_scale",                      SCALED, "logits_scaling"},
};

/* Settings that must have this value if they are there at all. */
static const struct {
    const char *setting;
    unsigned parts;
    const char *value;
} fixed_settings[] = {
    {"hidden_act",         0,       "silu"},
    {"use_sliding_window", 0,       "false"},
    {"norm_topk_prob",     EXPERTS, "true"},
    {"output_gate_type",   STREAMS, "sigmoid"},
    {"indexer_kv_heads",   STREAMS, "1"},
};
/* clang-format on */

static bool has(const recipe *r, unsigned parts)
{
    return (r->family->parts & parts) == parts;
}

json_object *recipe_setting(const recipe *r, const char *key)
{
    json_object *value = member_of(member_of(r->config, "text_config"), key);
    return value ? value : member_of(r->config, key);
}

/* Newer configs gather these in rope_parameters; older ones use rope_scaling or the top level. */
static json_object *rope_setting(const recipe *r, const char *key)
{
    json_object *value = member_of(recipe_setting(r, "rope_scaling"), key);
    if (!value)
        value = member_of(recipe_setting(r, "rope_parameters"), key);
    return value ? value : recipe_setting(r, key);
}

static const char *spelling(json_object *value)
{
    return value ? json_object_get_string(value) : "missing";
}

/* With quotes, so that a message tells "3" from 3. */
static const char *as_json(json_object *value)
{
    return value ? json_object_to_json_string(value) : "missing";
}

static bool positive(json_object *value, const char *name, double *out, error *err)
{
    return (number_from(value, out) && *out > 0 && *out < 1e30) ||
           error_set(err, "%s is %.40s; it must be a positive number", name, as_json(value));
}

static bool find_family(recipe *r, error *err)
{
    const char *type = spelling(recipe_setting(r, "model_type"));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        size_t length = strlen(families[i].model_type);
        if (!strncmp(type, families[i].model_type, length) &&
            (!type[length] || !strcmp(type + length, "_text")))
            r->family = &families[i];
    }
    if (r->family)
        return true;
    buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", families[i].model_type);
    error_write(err, "model_type is %.40s; hearth converts %s", type, buffer_slice(&known).data);
    buffer_free(&known);
    return false;
}

static bool check_fixed_settings(const recipe *r, error *err)
{
    if (recipe_setting(r, "quantization_config"))
        return error_set(err, "this checkpoint is quantised; convert the 16-bit original");
    for (size_t i = 0; i < COUNT_OF(fixed_settings); i++) {
        json_object *value = recipe_setting(r, fixed_settings[i].setting);
        if (value && has(r, fixed_settings[i].parts) &&
            strcmp(spelling(value), fixed_settings[i].value) != 0)
            return error_set(err, "%s is %.40s; hearth supports only %s", fixed_settings[i].setting,
                             as_json(value), fixed_settings[i].value);
    }
    return true;
}

static bool read_sizes(recipe *r, error *err)
{
    uint64_t *size = r->size;
    for (size_t i = 0; i < COUNT_OF(size_settings); i++) {
        json_object *value = recipe_setting(r, size_settings[i].setting);
        uint64_t *n = &size[size_settings[i].size];
        int most = size_settings[i].size == LAYERS ? MAX_CONFIG_LAYERS : MAX_SIZE;
        if (value && !*n && has(r, size_settings[i].parts) &&
            !(count_from(value, (uint64_t)most, n) && *n))
            return error_set(err, "%s is %.40s; it must be a whole number from 1 to %d",
                             size_settings[i].setting, as_json(value), most);
    }
    if (!size[HEAD_SIZE] && size[HEADS])
        size[HEAD_SIZE] = size[HIDDEN] / size[HEADS];
    for (size_t i = 0; i < COUNT_OF(size_settings); i++)
        if (has(r, size_settings[i].parts) && !size[size_settings[i].size])
            return error_set(err, "%s is missing", size_settings[i].setting);
    return true;
}

static void derive_sizes(recipe *r)
{
    uint64_t *size = r->size;
    size[ONE] = 1;
    size[TWO_HIDDEN] = 2 * size[HIDDEN];
    size[ALL_STREAMS] = size[N_STREAMS] * size[HIDDEN];
    size[ALL_HEADS] = size[HEADS] * size[HEAD_SIZE];
    size[QUERY_ROWS] = size[ALL_HEADS] * (has(r, HYBRID) ? 2 : 1);
    size[KV_ROWS] = size[KV_HEADS] * size[HEAD_SIZE];
    size[GATE_UP_ROWS] = 2 * size[EXPERT_WIDTH];
    size[DELTA_VALUES] = size[VALUE_HEADS] * size[STATE_SIZE];
    size[DELTA_CHANNELS] = 2 * size[KEY_HEADS] * size[STATE_SIZE] + size[DELTA_VALUES];
    size[INDEX_QUERIES] = size[INDEX_HEADS] * size[INDEX_SIZE];
    size[INDEX_ROWS] = size[INDEX_QUERIES] + size[INDEX_SIZE];
    size[TABLE_HEADS] = (size[NGRAM_SIZE] - 1) * size[NGRAM_HEADS];
    size[TABLE_WIDTH] = size[TABLE_HEADS] ? size[NGRAM_WIDTH] / size[TABLE_HEADS] : 0;
}

static bool check_sizes(const recipe *r, error *err)
{
    const uint64_t *size = r->size;
    if (size[HEAD_SIZE] % 2 || size[HEAD_SIZE] > MAX_CONFIG_HEAD_SIZE)
        return error_set(err, "head_dim is %" PRIu64 "; it must be even and at most %d",
                         size[HEAD_SIZE], MAX_CONFIG_HEAD_SIZE);
    if (size[USED_EXPERTS] > size[N_EXPERTS])
        return error_set(err, "num_experts_per_tok exceeds the number of experts");
    if (size[STATE_SIZE] != size[VALUE_SIZE])
        return error_set(err, "linear_key_head_dim and linear_value_head_dim differ");
    if (has(r, HYBRID) && size[VALUE_HEADS] % size[KEY_HEADS])
        return error_set(err, "linear_num_value_heads is no multiple of linear_num_key_heads");
    if (has(r, STREAMS) &&
        (!size[TABLE_WIDTH] || size[TABLE_WIDTH] * size[TABLE_HEADS] != size[NGRAM_WIDTH]))
        return error_set(err, "ple_embed_dim does not divide among the n-gram heads");
    return true;
}

static bool read_layer_kinds(recipe *r, error *err)
{
    json_object *kinds = recipe_setting(r, "layer_types");
    uint64_t interval = has(r, HYBRID) ? 4 : 1;
    json_object *stated = has(r, HYBRID) ? recipe_setting(r, "full_attention_interval") : NULL;
    if (stated && !(count_from(stated, MAX_CONFIG_LAYERS, &interval) && interval))
        return error_set(err, "full_attention_interval is %.40s", as_json(stated));
    for (size_t i = 0; i < r->size[LAYERS]; i++) {
        const char *kind = (i + 1) % interval ? "linear_attention" : "full_attention";
        if (kinds)
            kind = spelling(item_of(kinds, i));
        if (!strcmp(kind, "full_attention") || !strcmp(kind, "indexed_attention") ||
            (!strcmp(kind, "qwen_sparse_attention") && has(r, STREAMS)))
            r->layer_parts[i] = AT_LAYER | AT_ATTENTION;
        else if (!strcmp(kind, "linear_attention") && has(r, HYBRID))
            r->layer_parts[i] = AT_LAYER | AT_DELTA_NET;
        else
            return error_set(err, "layer_types[%zu] is %.40s, which hearth does not run", i, kind);
    }
    return true;
}

static bool read_ngram_settings(recipe *r, gguf_writer *w, error *err)
{
    json_object *layers = recipe_setting(r, "ple_layer_ids");
    json_object *ends = recipe_setting(r, "eos_token_id");
    uint64_t layer, token;
    if (items_in(layers) != 1 || !count_from(item_of(layers, 0), r->size[LAYERS], &layer) || !layer)
        return error_set(err, "ple_layer_ids is %.40s; it must name one layer", as_json(layers));
    r->ngram_layer = (int)layer - 1;
    r->layer_parts[r->ngram_layer] |= AT_NGRAM;
    gguf_put_array(w, ".ple.layers", GGUF_I32, 1);
    gguf_item_integer(w, GGUF_I32, layer - 1);
    /* Of several ids, the model hashes with the first. */
    if (!count_from(items_in(ends) ? item_of(ends, 0) : ends, r->size[VOCABULARY] - 1, &token))
        return error_set(err, "eos_token_id is %.40s; the n-gram hash needs it", as_json(ends));
    gguf_put_integer(w, ".ple.eos_token_id", GGUF_U32, token);
    if (count_from(recipe_setting(r, "image_token_id"), r->size[VOCABULARY] - 1, &token))
        gguf_put_integer(w, ".ple.image_token_id", GGUF_U32, token);
    return true;
}

/* Waves that turn often within the original context keep their speed, those that turn rarely slow
 * down by `factor`, and the speeds between are blended. */
static bool read_llama3_rope(recipe *r, double theta, error *err)
{
    static const char *const names[] = {"factor", "low_freq_factor", "high_freq_factor",
                                        "original_max_position_embeddings"};
    double values[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!positive(rope_setting(r, names[i]), names[i], &values[i], err))
            return false;
    double factor = values[0], low = values[1], high = values[2], context = values[3];
    for (size_t j = 0; j < r->size[ROTATED_PAIRS]; j++) {
        double turns = context * pow(theta, -(double)j / (double)r->size[ROTATED_PAIRS]) / 2 / M_PI;
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        r->rope_divisors[j] = (float)(1 / (kept + (1 - kept) / factor));
    }
    r->has_rope_divisors = true;
    return true;
}

static bool read_yarn(const recipe *r, gguf_writer *w, error *err)
{
    static const struct {
        const char *setting, *key;
    } numbers[] = {{"factor", ".rope.scaling.factor"}, /* the only one that must be there */
                   {"beta_fast", ".rope.scaling.yarn_beta_fast"},
                   {"beta_slow", ".rope.scaling.yarn_beta_slow"},
                   {"attention_factor", ".rope.scaling.yarn_attn_factor"}};
    json_object *truncates = rope_setting(r, "truncate");
    if (truncates && !json_object_get_boolean(truncates))
        return error_set(err, "YaRN's truncate is false; hearth supports only true");
    if (rope_setting(r, "mscale") && rope_setting(r, "mscale_all_dim"))
        return error_set(err, "YaRN's mscale is not supported; give attention_factor");
    gguf_put_text(w, ".rope.scaling.type", slice_of("yarn"));
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        json_object *value = rope_setting(r, numbers[i].setting);
        double number;
        if (!value && i)
            continue;
        if (!positive(value, numbers[i].setting, &number, err))
            return error_prefix(err, "YaRN");
        gguf_put_float(w, numbers[i].key, number);
    }
    json_object *stated = rope_setting(r, "original_max_position_embeddings");
    uint64_t context = r->size[CONTEXT_LENGTH];
    if (stated && !(count_from(stated, MAX_SIZE, &context) && context))
        return error_set(err, "original_max_position_embeddings is %.40s", as_json(stated));
    gguf_put_integer(w, ".rope.scaling.original_context_length", GGUF_U32, context);
    return true;
}

/* For text the sections change nothing, but readers expect four. */
static void put_rope_sections(const recipe *r, gguf_writer *w)
{
    uint64_t sections[] = {11, 11, 10, 0};
    gguf_put_array(w, ".rope.dimension_sections", GGUF_I32, COUNT_OF(sections));
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        count_from(item_of(rope_setting(r, "mrope_section"), i), MAX_CONFIG_HEAD_SIZE,
                   &sections[i]);
        gguf_item_integer(w, GGUF_I32, sections[i]);
    }
}

static bool read_rope(recipe *r, gguf_writer *w, error *err)
{
    double theta = 10000, share = 1;
    json_object *base = rope_setting(r, "rope_theta");
    json_object *partial = rope_setting(r, "partial_rotary_factor");
    if ((base && !positive(base, "rope_theta", &theta, err)) ||
        (partial && !positive(partial, "partial_rotary_factor", &share, err)))
        return false;
    r->size[ROTATED_PAIRS] = (uint64_t)(MIN(share, 1) * (double)r->size[HEAD_SIZE]) / 2;
    r->size[ROTATED] = 2 * r->size[ROTATED_PAIRS];
    if (!r->size[ROTATED] || share > 1 || (share < 1 && !has(r, HYBRID)))
        return error_set(err, "partial_rotary_factor is %g, which this family cannot have", share);
    gguf_put_float(w, ".rope.freq_base", theta);
    if (has(r, HYBRID))
        put_rope_sections(r, w);

    json_object *type = rope_setting(r, "type"); /* the older name, which users add by hand */
    if (!type)
        type = rope_setting(r, "rope_type");
    if (!type || !strcmp(spelling(type), "default"))
        return true;
    if (!strcmp(spelling(type), "yarn"))
        return read_yarn(r, w, err);
    if (!strcmp(spelling(type), "llama3") && has(r, ADJACENT_PAIRS))
        return read_llama3_rope(r, theta, err);
    return error_set(err, "RoPE scaling of type %.40s is not supported", spelling(type));
}

static bool put_numbers(const recipe *r, gguf_writer *w, error *err)
{
    for (size_t i = 0; i < COUNT_OF(size_keys); i++)
        if (has(r, size_keys[i].parts))
            gguf_put_integer(w, size_keys[i].key, GGUF_U32, r->size[size_keys[i].size]);
    for (size_t i = 0; i < COUNT_OF(factor_keys); i++) {
        const char *setting = factor_keys[i].setting;
        double factor;
        if (!has(r, factor_keys[i].parts))
            continue;
        if (!positive(recipe_setting(r, setting), setting, &factor, err))
            return false;
        gguf_put_float(w, factor_keys[i].key, factor);
    }
    return true;
}

static bool read_config(recipe *r, gguf_writer *w, error *err)
{
    if (!find_family(r, err) || !check_fixed_settings(r, err) || !read_sizes(r, err))
        return false;
    derive_sizes(r);
    w->prefix = r->family->architecture;
    gguf_put_text(w, "general.architecture", slice_of(w->prefix));
    return check_sizes(r, err) && read_layer_kinds(r, err) && read_rope(r, w, err) &&
           put_numbers(r, w, err) && (!has(r, STREAMS) || read_ngram_settings(r, w, err));
}

bool recipe_read(recipe *r, const char *folder, gguf_writer *w, error *err)
{
    char path[PATH_BYTES];
    *r = (recipe){.ngram_layer = -1};
    if (!path_format(path, err, "%s/config.json", folder))
        return false;
    r->config = document_read(path, err);
    return r->config && (read_config(r, w, err) || error_prefix(err, "%s", path));
}

void recipe_free(recipe *r)
{
    json_object_put(r->config);
    r->config = NULL;
}

static bool attends(const recipe *r, size_t block)
{
    return block >= r->size[LAYERS] || r->layer_parts[block] & AT_ATTENTION;
}

void recipe_put_layers(const recipe *r, bool has_draft, gguf_writer *w)
{
    size_t blocks = r->size[LAYERS] + has_draft, interval = 1;
    gguf_put_integer(w, ".block_count", GGUF_U32, blocks);
    if (has_draft)
        gguf_put_integer(w, ".nextn_predict_layers", GGUF_U32, 1);
    if (!has(r, HYBRID))
        return;
    while (!attends(r, interval - 1))
        interval++;
    gguf_put_integer(w, ".full_attention_interval", GGUF_U32, interval);
    bool is_regular = true;
    for (size_t i = 0; i < r->size[LAYERS]; i++)
        is_regular &= attends(r, i) == ((i + 1) % interval == 0);
    if (!is_regular) {
        gguf_put_array(w, ".attention.recurrent_layers", GGUF_BOOL, blocks);
        for (size_t i = 0; i < blocks; i++)
            gguf_item_integer(w, GGUF_BOOL, !attends(r, i));
    }
    if (has(r, STREAMS)) {
        gguf_put_array(w, ".attention.compress_ratios", GGUF_I32, blocks);
        for (size_t i = 0; i < blocks; i++)
            gguf_item_integer(w, GGUF_I32, attends(r, i) ? r->size[BLOCK_TOKENS] : 0);
    }
}
