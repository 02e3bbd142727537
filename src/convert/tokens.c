#include "convert/tokens.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/text_input.h"
#include "text/chat.h"

#define KEY(name) "tokenizer.ggml." name

#define GPT4_SPLIT(word, number, other)                                                           \
    "Split (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" word "+|" number "| ?[^\\s" other \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+ Isolated;ByteLevel;"

/* A GGUF names its pre-tokenizer; tokenizer.json describes it. See describe_steps for the form. */
static const struct {
    const char *name, *steps;
} pre_tokenizers[] = {
    {"qwen35", GPT4_SPLIT("[\\p{L}\\p{M}]", "\\p{N}", "\\p{L}\\p{M}")},
    {"qwen2", GPT4_SPLIT("\\p{L}", "\\p{N}", "\\p{L}")},
    {"llama-bpe", GPT4_SPLIT("\\p{L}", "\\p{N}{1,3}", "\\p{L}")},
    {"smollm", "Digits individual_digits;ByteLevel use_regex;"},
    {"gpt-2", "ByteLevel use_regex;"},
};

static const struct {
    const char *key, *setting;
} sampling_keys[] = {{"general.sampling.temp", "temperature"},
                     {"general.sampling.top_p", "top_p"},
                     {"general.sampling.min_p", "min_p"},
                     {"general.sampling.penalty_repeat", "repetition_penalty"}};

typedef struct {
    const char *text; /* NULL if unused */
    int type;
} token;

typedef struct {
    json_object *tokenizer, *settings, *generation; /* the last two may be NULL */
    token *tokens;
    size_t n_tokens;
} vocabulary;

/* ---- tokenizer.json */

/* Each step as its type, its pattern and behaviour, and the switches that are on. */
static void describe_steps(const json_object *pre_tokenizer, buffer *out)
{
    static const char *const switches[] = {"invert", "individual_digits", "add_prefix_space"};
    const json_object *steps = member_of(pre_tokenizer, "pretokenizers");
    for (size_t i = 0; i < (steps ? items_in(steps) : 1); i++) {
        const json_object *step = steps ? item_of(steps, i) : pre_tokenizer;
        const char *type = member_text(step, "type");
        buffer_text(out, type);
        if (member_of(step, "pattern"))
            buffer_printf(out, " %s %s", member_text(member_of(step, "pattern"), "Regex"),
                          member_text(step, "behavior"));
        for (size_t s = 0; s < COUNT_OF(switches); s++)
            if (member_is_true(step, switches[s]))
                buffer_printf(out, " %s", switches[s]);
        if (!strcmp(type, "ByteLevel") &&
            (member_is_true(step, "use_regex") || !member_of(step, "use_regex")))
            buffer_text(out, " use_regex");
        buffer_text(out, ";");
    }
}

static bool put_pre_tokenizer(const json_object *file, gguf_writer *w, error *err)
{
    const json_object *model = member_of(file, "model");
    const json_object *normalizer = member_of(file, "normalizer");
    if (!member_of(model, "merges") || member_is_true(model, "byte_fallback"))
        return error_set(err, "not a byte-level BPE tokenizer, the only kind that hearth reads");
    if (normalizer && strcmp(member_text(normalizer, "type"), "NFC") != 0)
        return error_set(err, "hearth does not know the normalizer \"%.40s\"",
                         member_text(normalizer, "type"));
    buffer steps = {0};
    const char *name = NULL;
    describe_steps(member_of(file, "pre_tokenizer"), &steps);
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
        if (slice_is(buffer_slice(&steps), pre_tokenizers[i].steps))
            name = pre_tokenizers[i].name;
    if (name) {
        gguf_put_text(w, KEY("model"), slice_of("gpt2"));
        gguf_put_text(w, KEY("pre"), slice_of(name));
    } else {
        error_write(err, "hearth does not know the pre-tokenizer %s", buffer_slice(&steps).data);
    }
    buffer_free(&steps);
    return name;
}

/* Markers of the form <|name|> are control tokens even where the file does not call them special.
 */
static token added_token(const json_object *entry)
{
    const char *text = member_text(entry, "content");
    size_t length = strlen(text);
    bool is_marker = length > 4 && !strncmp(text, "<|", 2) && !strcmp(text + length - 2, "|>");
    bool is_control = is_marker || member_is_true(entry, "special");
    return (token){text, is_control ? GGUF_CONTROL : GGUF_USER_DEFINED};
}

static bool set_token(vocabulary *v, const json_object *id, token t, error *err)
{
    uint64_t index;
    if (!*t.text)
        return error_set(err, "a token is empty");
    if (!count_from(id, v->n_tokens - 1, &index))
        return error_set(err, "token \"%.40s\" has no id below config.json's vocab_size of %zu",
                         t.text, v->n_tokens);
    v->tokens[index] = t;
    return true;
}

static bool read_tokens(vocabulary *v, error *err)
{
    const json_object *added = member_of(v->tokenizer, "added_tokens");
    const member_link *m = first_member(member_of(member_of(v->tokenizer, "model"), "vocab"));
    if (!m)
        return error_set(err, "the vocabulary is empty");
    for (; m; m = m->next)
        if (!set_token(v, member_value(m), (token){member_key(m), GGUF_NORMAL}, err))
            return false;
    for (size_t i = 0; i < items_in(added); i++)
        if (!set_token(v, member_of(item_of(added, i), "id"), added_token(item_of(added, i)), err))
            return false;
    /* Some tokens are listed in tokenizer_config.json alone. */
    for (m = first_member(member_of(v->settings, "added_tokens_decoder")); m; m = m->next) {
        size_t id = strtoull(member_key(m), NULL, 10);
        token t = added_token(member_value(m));
        if (id < v->n_tokens && !v->tokens[id].text && *t.text)
            v->tokens[id] = t;
    }
    return true;
}

static void put_tokens(const vocabulary *v, gguf_writer *w)
{
    gguf_put_array(w, KEY("tokens"), GGUF_STRING, v->n_tokens);
    for (size_t i = 0; i < v->n_tokens; i++) {
        char filler[32];
        snprintf(filler, sizeof filler, "[PAD%zu]", i);
        gguf_item_text(w, slice_of(v->tokens[i].text ? v->tokens[i].text : filler));
    }
    gguf_put_array(w, KEY("token_type"), GGUF_I32, v->n_tokens);
    for (size_t i = 0; i < v->n_tokens; i++)
        gguf_item_integer(w, GGUF_I32, v->tokens[i].text ? v->tokens[i].type : GGUF_UNUSED);
}

/* A merge is "left right", or ["left", "right"] in newer files. */
static bool put_merges(const vocabulary *v, gguf_writer *w, error *err)
{
    const json_object *merges = member_of(member_of(v->tokenizer, "model"), "merges");
    buffer pair = {0};
    bool ok = true;
    gguf_put_array(w, KEY("merges"), GGUF_STRING, items_in(merges));
    for (size_t i = 0; ok && i < items_in(merges); i++) {
        json_object *merge = item_of(merges, i);
        buffer_truncate(&pair, 0);
        if (items_in(merge) == 2)
            buffer_printf(&pair, "%s %s", text_of(item_of(merge, 0)), text_of(item_of(merge, 1)));
        else
            buffer_text(&pair, text_of(merge));
        const char *text = buffer_slice(&pair).data, *space = strchr(text, ' ');
        ok = buffer_ok(&pair, err) &&
             ((space && space != text && space[1] && !strchr(space + 1, ' ')) ||
              error_set(err, "merge %zu is not a pair of tokens", i));
        gguf_item_text(w, buffer_slice(&pair));
    }
    buffer_free(&pair);
    return ok;
}

/* ---- Special tokens and defaults */

/* The token that tokenizer_config.json names for `role`, or else config.json's id for it. */
static bool find_special(const vocabulary *v, const recipe *r, const char *role, uint64_t *id)
{
    const json_object *named = member_of(v->settings, role);
    const char *text = *text_of(named) ? text_of(named) : member_text(named, "content");
    for (*id = 0; *id < v->n_tokens; ++*id)
        if (v->tokens[*id].text && !strcmp(v->tokens[*id].text, text))
            return true;
    char setting[32];
    snprintf(setting, sizeof setting, "%s_id", role);
    const json_object *ids = recipe_setting(r, setting);
    return count_from(items_in(ids) ? item_of(ids, 0) : ids, v->n_tokens - 1, id);
}

/* Whether the post-processor, or one of its steps, puts a special token before the text. */
static bool starts_with_special(const json_object *processor)
{
    const json_object *steps = member_of(processor, "processors");
    for (size_t i = 0; i < (steps ? items_in(steps) : 1); i++) {
        const json_object *pieces = member_of(steps ? item_of(steps, i) : processor, "single");
        if (member_of(item_of(pieces, 0), "SpecialToken"))
            return true;
    }
    return false;
}

/* A GGUF has three keys for tokens that end a reply. generation_config.json may fill the others. */
static void put_stop_tokens(const vocabulary *v, const recipe *r, gguf_writer *w)
{
    static const char *const keys[] = {KEY("eos_token_id"), KEY("eot_token_id"),
                                       KEY("eom_token_id")};
    const json_object *listed = member_of(v->generation, "eos_token_id");
    uint64_t ids[COUNT_OF(keys)];
    size_t count = find_special(v, r, "eos_token", &ids[0]);
    for (size_t i = 0; i < MAX(items_in(listed), 1) && count < COUNT_OF(keys); i++)
        if (count_from(items_in(listed) ? item_of(listed, i) : listed, v->n_tokens - 1,
                       &ids[count]))
            count += !count || ids[count] != ids[0];
    for (size_t i = 0; i < count; i++)
        gguf_put_integer(w, keys[i], GGUF_U32, ids[i]);
}

static void put_defaults(const vocabulary *v, const recipe *r, gguf_writer *w)
{
    uint64_t id, top_k;
    double value;
    put_stop_tokens(v, r, w);
    if (find_special(v, r, "pad_token", &id))
        gguf_put_integer(w, KEY("padding_token_id"), GGUF_U32, id);
    bool has_bos = find_special(v, r, "bos_token", &id);
    if (has_bos)
        gguf_put_integer(w, KEY("bos_token_id"), GGUF_U32, id);
    bool adds_bos = member_is_true(v->settings, "add_bos_token") ||
                    starts_with_special(member_of(v->tokenizer, "post_processor"));
    gguf_put_integer(w, KEY("add_bos_token"), GGUF_BOOL, has_bos && adds_bos);

    if (count_from(member_of(v->generation, "top_k"), INT32_MAX, &top_k))
        gguf_put_integer(w, "general.sampling.top_k", GGUF_I32, top_k);
    for (size_t i = 0; i < COUNT_OF(sampling_keys); i++)
        if (number_from(member_of(v->generation, sampling_keys[i].setting), &value))
            gguf_put_float(w, sampling_keys[i].key, value);
}

/* ---- The files */

static bool read_optional(const char *folder, const char *name, json_object **out, error *err)
{
    char path[PATH_BYTES];
    if (!path_format(path, err, "%s/%s", folder, name))
        return false;
    if (!file_exists(path))
        return true;
    *out = document_read(path, err);
    return *out;
}

/* The setting is one template, or a list of named ones. */
static const char *template_in(const json_object *settings)
{
    const json_object *templates = member_of(settings, "chat_template");
    for (size_t i = 0; i < items_in(templates); i++)
        if (!strcmp(member_text(item_of(templates, i), "name"), "default"))
            return member_text(item_of(templates, i), "template");
    return text_of(templates);
}

static bool put_chat_template(const vocabulary *v, const char *folder, gguf_writer *w, error *err)
{
    char path[PATH_BYTES];
    buffer text = {0};
    json_object *separate = NULL;
    bool ok = path_format(path, err, "%s/chat_template.jinja", folder);
    if (ok && file_exists(path)) {
        ok = text_read_file(path, CHAT_TEMPLATE_LIMIT, &text, err);
    } else if (ok) {
        ok = read_optional(folder, "chat_template.json", &separate, err);
        buffer_text(&text, template_in(*template_in(v->settings) ? v->settings : separate));
    }
    if (text.length)
        gguf_put_text(w, "tokenizer.chat_template", buffer_slice(&text));
    ok = ok && buffer_ok(&text, err);
    json_object_put(separate);
    buffer_free(&text);
    return ok;
}

static bool put_vocabulary(vocabulary *v, const char *folder, gguf_writer *w, error *err)
{
    char path[PATH_BYTES];
    if (!path_format(path, err, "%s/tokenizer.json", folder))
        return false;
    v->tokenizer = document_read(path, err);
    if (!v->tokenizer)
        return false;
    if (!put_pre_tokenizer(v->tokenizer, w, err) || !read_tokens(v, err) || !put_merges(v, w, err))
        return error_prefix(err, "%s", path);
    put_tokens(v, w);
    return true;
}

bool put_tokenizer(const recipe *r, const char *folder, gguf_writer *w, error *err)
{
    arena memory = {0};
    vocabulary v = {.n_tokens = r->size[VOCABULARY]};
    v.tokens = ARENA_NEW(&memory, token, v.n_tokens, err);
    bool ok = v.tokens && read_optional(folder, "tokenizer_config.json", &v.settings, err) &&
              read_optional(folder, "generation_config.json", &v.generation, err) &&
              put_vocabulary(&v, folder, w, err) && put_chat_template(&v, folder, w, err);
    if (ok)
        put_defaults(&v, r, w);
    json_object_put(v.tokenizer);
    json_object_put(v.settings);
    json_object_put(v.generation);
    arena_free(&memory);
    return ok;
}
