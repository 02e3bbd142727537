/* tokenizer.c - encoding: split out the markers, normalise, cut into words, merge each word.
 *
 * A word starts as a linked list of bytes, and a heap holds the merges that neighbours allow, so
 * a word of n bytes takes n log n time however long it is. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/vocabulary.h"

/* utf8proc sorts a run of combining marks in quadratic time, so longer runs go in parts. */
enum { MAX_MARKS = 64 };

typedef struct {
    int32_t id; /* -1 once merged into its left neighbour */
    int32_t previous, next;
} symbol;

typedef struct {
    const tokenizer *t;
    token_list *out;
    error *err;
    pcre2_match_data *match;
    buffer valid, normal;
    symbol *symbols; /* [capacity] */
    uint64_t *heap;  /* [3 * capacity] rank << 32 | left symbol, so that the leftmost wins a tie */
    size_t capacity, heap_count;
} encoder;

bool token_list_add(token_list *list, int32_t id, error *err)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        int32_t *ids = realloc(list->ids, capacity * sizeof *ids);
        if (!ids)
            return error_set(err, "out of memory after %zu tokens", list->count);
        list->ids = ids;
        list->capacity = capacity;
    }
    list->ids[list->count++] = id;
    return true;
}

void token_list_free(token_list *list)
{
    free(list->ids);
    *list = (token_list){0};
}

static void heap_push(encoder *e, uint64_t key)
{
    size_t at = e->heap_count++;
    for (; at && e->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        e->heap[at] = e->heap[(at - 1) / 2];
    e->heap[at] = key;
}

static uint64_t heap_pop(encoder *e)
{
    uint64_t least = e->heap[0], key = e->heap[--e->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < e->heap_count; child = 2 * at + 1) {
        child += child + 1 < e->heap_count && e->heap[child + 1] < e->heap[child];
        if (key <= e->heap[child])
            break;
        e->heap[at] = e->heap[child];
        at = child;
    }
    e->heap[at] = key;
    return least;
}

/* The merge of a symbol with its right neighbour, or NULL. */
static const merge *merge_at(const encoder *e, int32_t at)
{
    if (at < 0 || e->symbols[at].id < 0 || e->symbols[at].next < 0)
        return NULL;
    return vocabulary_merge(e->t, e->symbols[at].id, e->symbols[e->symbols[at].next].id);
}

static void offer_merge(encoder *e, int32_t at)
{
    const merge *m = merge_at(e, at);
    if (m)
        heap_push(e, (uint64_t)m->rank << 32 | (uint32_t)at);
}

static void merge_all(encoder *e, int32_t count)
{
    for (int32_t at = 0; at < count; at++)
        offer_merge(e, at);
    while (e->heap_count) {
        uint64_t key = heap_pop(e);
        int32_t at = (int32_t)(key & INT32_MAX);
        const merge *m = merge_at(e, at);
        if (!m || (uint64_t)m->rank != key >> 32)
            continue; /* one of the pair has since merged with another */
        symbol *left = &e->symbols[at], *right = &e->symbols[left->next];
        left->id = m->result;
        left->next = right->next;
        right->id = -1;
        if (left->next >= 0)
            e->symbols[left->next].previous = at;
        offer_merge(e, left->previous);
        offer_merge(e, at);
    }
}

static bool reserve_word(encoder *e, size_t bytes)
{
    if (bytes < e->capacity)
        return true;
    free(e->symbols);
    free(e->heap);
    e->capacity = bytes + 256;
    e->symbols = malloc(e->capacity * sizeof *e->symbols);
    e->heap = malloc(3 * e->capacity * sizeof *e->heap);
    return (e->symbols && e->heap && bytes < INT32_MAX) ||
           error_set(e->err, "out of memory for a word of %zu bytes", bytes);
}

static bool encode_word(encoder *e, slice word)
{
    int32_t whole = e->t->pre->whole_words ? vocabulary_find(e->t, word) : -1, count = 0;
    if (whole >= 0)
        return token_list_add(e->out, whole, e->err);
    if (!reserve_word(e, word.length))
        return false;
    for (size_t i = 0; i < word.length; i++) {
        int32_t id = e->t->byte_tokens[(uint8_t)word.data[i]];
        if (id < 0)
            continue; /* SmolLM's vocabulary lacks some bytes, and its own tokenizer drops them */
        e->symbols[count] = (symbol){id, count - 1, count + 1};
        count++;
    }
    if (!count)
        return true;
    e->symbols[count - 1].next = -1;
    merge_all(e, count);
    for (int32_t at = 0; at >= 0; at = e->symbols[at].next)
        if (!token_list_add(e->out, e->symbols[at].id, e->err))
            return false;
    return true;
}

/* The bytes at the start of valid text that normalisation takes together: up to the next ASCII
 * character, which never joins what precedes it. */
static size_t cluster_length(slice text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = bytes[0] < 0x80;
    for (int marks = 0; at < text.length && bytes[at] >= 0x80 && marks < MAX_MARKS;) {
        int32_t c;
        at += (size_t)utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.length - at), &c);
        utf8proc_category_t category = utf8proc_category(c);
        marks =
            category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ? marks + 1 : 0;
    }
    return at;
}

static void append_nfc(buffer *out, slice text)
{
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        while (at + 1 < text.length && !((text.data[at] | text.data[at + 1]) & 0x80))
            at++;
        buffer_append(out, text.data + start, at - start);

        size_t length = cluster_length((slice){text.data + at, text.length - at});
        uint8_t *composed = NULL;
        utf8proc_ssize_t bytes =
            utf8proc_map((const uint8_t *)text.data + at, (utf8proc_ssize_t)length, &composed,
                         UTF8PROC_STABLE | UTF8PROC_COMPOSE);
        out->failed |= bytes < 0;
        buffer_append(out, composed, (size_t)MAX(bytes, 0));
        free(composed);
        at += length;
    }
}

static bool encode_plain(encoder *e, slice text)
{
    buffer_truncate(&e->valid, 0);
    buffer_truncate(&e->normal, 0);
    utf8_append_valid(&e->valid, text);
    if (e->t->pre->nfc)
        append_nfc(&e->normal, buffer_slice(&e->valid));
    if (!buffer_ok(&e->valid, e->err) || !buffer_ok(&e->normal, e->err))
        return false;
    text = buffer_slice(e->t->pre->nfc ? &e->normal : &e->valid);
    for (size_t at = 0; at < text.length;) {
        int status = pcre2_match(e->t->words, (PCRE2_SPTR)text.data, text.length, at,
                                 PCRE2_NO_UTF_CHECK, e->match, e->t->limits);
        if (status < 0)
            return error_set(e->err, "cannot cut the text into words: PCRE2 error %d", status);
        size_t end = pcre2_get_ovector_pointer(e->match)[1];
        if (!encode_word(e, (slice){text.data + at, end - at}))
            return false;
        at = end;
    }
    return true;
}

/* The longest marker at `at` that its bytes' origins allow, or -1. */
static int32_t marker_at(const tokenizer *t, slice text, const uint8_t *origins, size_t at)
{
    if (!t->starts_marker[(uint8_t)text.data[at]] || (origins && origins[at] == ORIGIN_USER))
        return -1;
    for (int i = 0; i < t->n_markers; i++) {
        int32_t id = t->markers[i];
        slice marker = t->pieces[id];
        if (marker.length > text.length - at ||
            memcmp(text.data + at, marker.data, marker.length) != 0)
            continue;
        bool is_control = t->flags[id] & (TOKEN_IS_CONTROL | TOKEN_IS_STOP);
        if (!origins || !(memchr(origins + at, ORIGIN_USER, marker.length) ||
                          (is_control && memchr(origins + at, ORIGIN_MODEL, marker.length))))
            return id;
    }
    return -1;
}

static bool encode_marked(encoder *e, slice text, const uint8_t *origins)
{
    size_t start = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t id = marker_at(e->t, text, origins, at);
        if (id < 0) {
            at++;
            continue;
        }
        if (!encode_plain(e, (slice){text.data + start, at - start}) ||
            !token_list_add(e->out, id, e->err))
            return false;
        at += e->t->pieces[id].length;
        start = at;
    }
    return start == text.length || encode_plain(e, (slice){text.data + start, text.length - start});
}

static bool encode(const tokenizer *t, slice text, bool markers, const uint8_t *origins,
                   token_list *out, error *err)
{
    encoder e = {.t = t, .out = out, .err = err, .match = pcre2_match_data_create(1, NULL)};
    if (!e.match)
        return error_set(err, "out of memory");
    bool ok = markers ? encode_marked(&e, text, origins) : encode_plain(&e, text);
    pcre2_match_data_free(e.match);
    buffer_free(&e.valid);
    buffer_free(&e.normal);
    free(e.symbols);
    free(e.heap);
    return ok;
}

bool tokenizer_encode(const tokenizer *t, slice text, bool parse_special, token_list *out,
                      error *err)
{
    return encode(t, text, parse_special, NULL, out, err);
}

bool tokenizer_encode_prompt(const tokenizer *t, slice text, const uint8_t *origins,
                             token_list *out, error *err)
{
    return encode(t, text, true, origins, out, err);
}
