/* vocabulary.c - reads a tokenizer's tokens and merges from a GGUF, and indexes them. */
#include "text/vocabulary.h"

#include "format/mistakes.h"
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define KEY(name) "tokenizer.ggml." name

enum { MAX_TOKENS = 1 << 22, MAX_MARKERS = 1 << 14 };

/* The patterns are those of the models' tokenizer.json files, with Unicode's white space spelled
 * out, since PCRE2's \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define CONTRACTION "'s|'t|'re|'ve|'m|'ll|'d"
#define SPACES_BEFORE(others) "[" SPACE "]+(?![^" SPACE others "])|[" SPACE "]+"
#define GPT2_WORDS(number, stops) \
    CONTRACTION "| ?\\p{L}+|" number "| ?[^" SPACE "\\p{L}\\p{N}]+|" SPACES_BEFORE(stops)
#define GPT4_WORDS(letter, number)                                                          \
    "(?i:" CONTRACTION ")|[^\\r\\n\\p{L}\\p{N}]?[" letter "]+|" number "| ?[^" SPACE letter \
    "\\p{N}]+[\\r\\n]*|[" SPACE "]*[\\r\\n]+|" SPACES_BEFORE("")

static const pre_tokenizer pre_tokenizers[] = {
    {"qwen35", GPT4_WORDS("\\p{L}\\p{M}", "\\p{N}"), .nfc = true},
    {"qwen2", GPT4_WORDS("\\p{L}", "\\p{N}"), .nfc = true},
    {"llama-bpe", GPT4_WORDS("\\p{L}", "\\p{N}{1,3}"), .whole_words = true},
    {"gpt-2", GPT2_WORDS(" ?\\p{N}+", ""), .nfc = false},
    {"refact", GPT2_WORDS(" ?\\p{N}+", ""), .nfc = false}, /* as Granite 3.1 has it */
    /* This cuts at each digit first, so a digit ends a run of spaces as the text's end does. */
    {"smollm", GPT2_WORDS("\\p{N}", "\\p{N}"), .nfc = false},
};

static const char *const stop_keys[] = {KEY("eos_token_id"), KEY("eot_token_id"),
                                        KEY("eom_token_id")};
static const char *const stop_markers[] = {"<|im_end|>", "<|endoftext|>", "<|end_of_text|>",
                                           "<|eot_id|>", "<|eom_id|>",    "<|end|>"};

/* The slot that holds a piece, or the empty one where it belongs. The hash is FNV-1a. */
static int32_t *piece_slot(const tokenizer *t, slice piece)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (size_t i = 0; i < piece.length; i++)
        hash = (hash ^ (uint8_t)piece.data[i]) * 0x100000001B3;
    for (hash ^= hash >> 32;; hash++) {
        int32_t *slot = &t->by_piece[hash & (t->piece_slots - 1)];
        if (!*slot || !slice_order(t->pieces[*slot - 1], piece))
            return slot;
    }
}

static merge *merge_slot(const tokenizer *t, int32_t left, int32_t right)
{
    uint64_t hash = ((uint64_t)left * MAX_TOKENS + (uint64_t)right) * 0x9E3779B97F4A7C15;
    for (hash >>= 36;; hash++) {
        merge *slot = &t->merges[hash & (t->merge_slots - 1)];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

int32_t vocabulary_find(const tokenizer *t, slice piece)
{
    return *piece_slot(t, piece) - 1;
}

const merge *vocabulary_merge(const tokenizer *t, int32_t left, int32_t right)
{
    const merge *m = merge_slot(t, left, right);
    return m->rank ? m : NULL;
}

static size_t slots_for(size_t count)
{
    size_t slots = 16;
    while (slots < 2 * count)
        slots *= 2;
    return slots;
}

/* GPT-2 spells a printable byte as itself, and the other 68, in order, from U+0100 on. */
static int spelled_byte(int32_t c)
{
    if (c < 0x100)
        return c;
    if (c <= 0x120)
        return c - 0x100;
    if (c <= 0x142)
        return c - 0x121 + 0x7F;
    return c == 0x143 ? 0xAD : -1;
}

/* Writes the bytes that `spelling` stands for, which are no more than its own. */
static slice unspell(slice spelling, char *out)
{
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        int32_t c;
        utf8proc_ssize_t used = utf8proc_iterate((const uint8_t *)spelling.data + at,
                                                 (utf8proc_ssize_t)(spelling.length - at), &c);
        int byte = used > 0 ? spelled_byte(c) : -1;
        out[length++] = byte < 0 ? spelling.data[at] : (char)byte;
        at += byte < 0 ? 1 : (size_t)used;
    }
    return (slice){out, length};
}

static const gguf_value *find_strings(const gguf *g, const char *key, error *err)
{
    const gguf_value *v = gguf_find(g, key);
    if (v && v->is_array && v->kind == GGUF_STRING && v->count <= MAX_TOKENS)
        return v;
    error_write(err, "%s is missing, or not a list of at most %d strings", key, MAX_TOKENS);
    return NULL;
}

static bool read_pre_tokenizer(tokenizer *t, const gguf *g, error *err)
{
    slice model = {"", 0}, name = {"", 0};
    gguf_text(gguf_find(g, KEY("model")), &model);
    gguf_text(gguf_find(g, KEY("pre")), &name);
    if (!slice_is(model, "gpt2"))
        return error_set(
            err,
            KEY("model") " is \"%.*s\"; hearth reads only byte-level BPE (gpt2)" OTHER_FILES_RUN,
            (int)MIN(model.length, 60), model.data);
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
        if (slice_is(name, pre_tokenizers[i].name))
            t->pre = &pre_tokenizers[i];
    if (!t->pre) {
        buffer known = {0};
        for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
            buffer_printf(&known, "%s%s", i ? ", " : "", pre_tokenizers[i].name);
        error_write(err, KEY("pre") " is \"%.*s\"; hearth knows %s" OTHER_FILES_RUN,
                    (int)MIN(name.length, 60), name.data, buffer_slice(&known).data);
        buffer_free(&known);
        return false;
    }
    int status;
    PCRE2_SIZE offset;
    t->words = pcre2_compile((PCRE2_SPTR)t->pre->pattern, PCRE2_ZERO_TERMINATED,
                             PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &status, &offset, NULL);
    t->limits = pcre2_match_context_create(NULL);
    if (!t->words || !t->limits)
        return error_set(err, "cannot compile the pattern of %s", t->pre->name);
    pcre2_jit_compile(t->words, PCRE2_JIT_COMPLETE);
    pcre2_set_match_limit(t->limits, UINT32_MAX); /* the patterns take linear time */
    return true;
}

static uint8_t flags_of_type(int64_t type)
{
    static const uint8_t flags[] = {
        [GGUF_UNKNOWN] = TOKEN_IS_MARKER | TOKEN_IS_CONTROL,
        [GGUF_CONTROL] = TOKEN_IS_MARKER | TOKEN_IS_CONTROL,
        [GGUF_USER_DEFINED] = TOKEN_IS_MARKER,
        [GGUF_UNUSED] = TOKEN_IS_UNUSED,
    };
    return (uint64_t)type < COUNT_OF(flags) ? flags[type] : 0;
}

static bool add_token(tokenizer *t, int32_t id, slice spelling, int64_t type, error *err)
{
    t->flags[id] = spelling.length ? flags_of_type(type) : TOKEN_IS_UNUSED;
    if (t->flags[id] & TOKEN_IS_UNUSED) {
        t->pieces[id] = slice_of("");
    } else if (t->flags[id] & TOKEN_IS_MARKER) {
        if (t->n_markers == MAX_MARKERS)
            return error_set(err, "more than %d special tokens", MAX_MARKERS);
        t->pieces[id] = spelling;
        t->starts_marker[(uint8_t)spelling.data[0]] = true;
        int at = t->n_markers++;
        for (; at && t->pieces[t->markers[at - 1]].length < spelling.length; at--)
            t->markers[at] = t->markers[at - 1];
        t->markers[at] = id;
    } else {
        char *bytes = arena_alloc(&t->memory, spelling.length, 1, err);
        if (!bytes)
            return false;
        t->pieces[id] = unspell(spelling, bytes);
        int32_t *slot = piece_slot(t, t->pieces[id]);
        *slot = *slot ? *slot : id + 1;
    }
    return true;
}

static bool read_tokens(tokenizer *t, const gguf *g, error *err)
{
    const gguf_value *tokens = find_strings(g, KEY("tokens"), err);
    const gguf_value *types = gguf_find(g, KEY("token_type"));
    if (!tokens)
        return false;
    t->count = (int)tokens->count;
    t->piece_slots = slots_for(tokens->count);
    t->pieces = ARENA_NEW(&t->memory, slice, tokens->count, err);
    t->flags = ARENA_NEW(&t->memory, uint8_t, tokens->count, err);
    t->markers = ARENA_NEW(&t->memory, int32_t, MAX_MARKERS, err);
    t->by_piece = ARENA_NEW(&t->memory, int32_t, t->piece_slots, err);
    if (!t->pieces || !t->flags || !t->markers || !t->by_piece)
        return false;
    const uint8_t *cursor = tokens->items;
    for (int32_t id = 0; id < t->count; id++) {
        int64_t type = GGUF_NORMAL;
        if (types && !gguf_integer(types, (size_t)id, &type))
            return error_set(err, KEY("token_type") " has no type for token %d", id);
        if (!add_token(t, id, gguf_next_text(&cursor), type, err))
            return false;
    }
    for (int byte = 0; byte < 256; byte++)
        t->byte_tokens[byte] = vocabulary_find(t, (slice){&(char){(char)byte}, 1});
    return true;
}

/* A rule is two spellings with a space between. One that involves a marker can never apply. */
static bool add_merge(tokenizer *t, slice rule, int32_t rank, char *scratch, error *err)
{
    const char *space = memchr(rule.data, ' ', rule.length);
    if (!space)
        return error_set(err, "entry %d of " KEY("merges") " is not a pair", rank - 1);
    size_t split = (size_t)(space - rule.data);
    slice left = unspell((slice){rule.data, split}, scratch);
    slice right = unspell((slice){space + 1, rule.length - split - 1}, scratch + left.length);
    merge m = {vocabulary_find(t, left), vocabulary_find(t, right),
               vocabulary_find(t, (slice){scratch, left.length + right.length}), rank};
    if (m.left >= 0 && m.right >= 0 && m.result >= 0)
        *merge_slot(t, m.left, m.right) = m;
    return true;
}

static bool read_merges(tokenizer *t, const gguf *g, error *err)
{
    const gguf_value *rules = find_strings(g, KEY("merges"), err);
    if (!rules)
        return false;
    size_t longest = 0;
    const uint8_t *cursor = rules->items;
    for (size_t i = 0; i < rules->count; i++) {
        size_t length = gguf_next_text(&cursor).length;
        longest = MAX(longest, length);
    }
    t->merge_slots = slots_for(rules->count);
    t->merges = ARENA_NEW(&t->memory, merge, t->merge_slots, err);
    char *scratch = arena_alloc(&t->memory, longest + 1, 1, err);
    if (!t->merges || !scratch)
        return false;
    cursor = rules->items;
    for (size_t i = 0; i < rules->count; i++)
        if (!add_merge(t, gguf_next_text(&cursor), (int32_t)i + 1, scratch, err))
            return false;
    return true;
}

/* -1 if the key is absent. */
static bool read_id(const tokenizer *t, const gguf *g, const char *key, int32_t *id, error *err)
{
    int64_t value = -1;
    if (gguf_integer(gguf_find(g, key), 0, &value) && (value < 0 || value >= t->count))
        return error_set(err, "%s is %lld, but there are %d tokens", key, (long long)value,
                         t->count);
    *id = (int32_t)value;
    return true;
}

static bool read_roles(tokenizer *t, const gguf *g, error *err)
{
    int32_t id;
    for (size_t i = 0; i < COUNT_OF(stop_keys); i++) {
        if (!read_id(t, g, stop_keys[i], &id, err))
            return false;
        if (id >= 0)
            t->flags[id] |= TOKEN_IS_STOP;
    }
    for (size_t i = 0; i < COUNT_OF(stop_markers); i++) {
        id = tokenizer_find(t, stop_markers[i]);
        if (id >= 0)
            t->flags[id] |= TOKEN_IS_STOP;
    }
    if (!read_id(t, g, KEY("bos_token_id"), &id, err))
        return false;
    int64_t add_bos = 0;
    gguf_integer(gguf_find(g, KEY("add_bos_token")), 0, &add_bos);
    t->bos = add_bos ? id : -1;
    return true;
}

tokenizer *tokenizer_new(const gguf *g, error *err)
{
    tokenizer *t = calloc(1, sizeof *t);
    if (!t)
        error_write(err, "out of memory");
    else if (read_pre_tokenizer(t, g, err) && read_tokens(t, g, err) && read_merges(t, g, err) &&
             read_roles(t, g, err))
        return t;
    error_prepend(err, "%s", g->path);
    tokenizer_free(t);
    return NULL;
}

void tokenizer_free(tokenizer *t)
{
    if (!t)
        return;
    pcre2_code_free(t->words);
    pcre2_match_context_free(t->limits);
    arena_free(&t->memory);
    free(t);
}

static uint8_t flags_of(const tokenizer *t, int32_t id)
{
    return id >= 0 && id < t->count ? t->flags[id] : TOKEN_IS_UNUSED;
}

int tokenizer_count(const tokenizer *t)
{
    return t->count;
}

slice tokenizer_piece(const tokenizer *t, int32_t id)
{
    return id >= 0 && id < t->count ? t->pieces[id] : slice_of("");
}

bool tokenizer_is_stop(const tokenizer *t, int32_t id)
{
    return flags_of(t, id) & TOKEN_IS_STOP;
}

bool tokenizer_is_marker(const tokenizer *t, int32_t id)
{
    return flags_of(t, id) & TOKEN_IS_MARKER;
}

bool tokenizer_is_control(const tokenizer *t, int32_t id)
{
    return flags_of(t, id) & TOKEN_IS_CONTROL;
}

bool tokenizer_is_unused(const tokenizer *t, int32_t id)
{
    return flags_of(t, id) & TOKEN_IS_UNUSED;
}

int32_t tokenizer_bos(const tokenizer *t)
{
    return t->bos;
}

int32_t tokenizer_find(const tokenizer *t, const char *text)
{
    for (int i = 0; i < t->n_markers; i++)
        if (slice_is(t->pieces[t->markers[i]], text))
            return t->markers[i];
    return -1;
}
