#include "bench/saved_run.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/private.h"

enum { VERSION = 1 };

typedef struct {
    char magic[8];
    uint64_t version;
    run_subject subject;
} header;

_Static_assert(sizeof(header) == 48 && sizeof(prediction) == 24 && sizeof(candidate) == 8,
               "these are stored as they lie in memory");

#define MAGIC_TEXT "hearthev"
static const char MAGIC[8] = MAGIC_TEXT;

run_subject run_subject_of(const tokenizer *t, int vocabulary, const token_list *text)
{
    uint64_t sum = 0;
    for (int32_t id = 0; id < vocabulary; id++) {
        slice piece = tokenizer_piece(t, id);
        sum = XXH3_64bits_withSeed(piece.data, piece.length, sum);
    }
    return (run_subject){(uint64_t)vocabulary, sum, text->count,
                         XXH3_64bits(text->ids, text->count * sizeof *text->ids)};
}

static bool has_magic(mapping file)
{
    return file.bytes >= sizeof MAGIC && !memcmp(file.data, MAGIC, sizeof MAGIC);
}

/* ---- Writing */

/* Each piece's checksum seeds the next. */
static bool append(run_writer *w, const void *piece, size_t bytes, error *err)
{
    w->sum = XXH3_64bits_withSeed(piece, bytes, w->sum);
    return temp_file_append(&w->file, piece, bytes, err);
}

bool run_writer_open(run_writer *w, const char *path, run_subject subject, error *err)
{
    char working[PATH_BYTES];
    header h = {.version = VERSION, .subject = subject};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    *w = (run_writer){.path = path};
    return file_may_replace(path, (file_kind){.name = "a saved run", .start = MAGIC_TEXT}, err) &&
           path_format(working, err, "%s" UNFINISHED_SUFFIX, path) &&
           temp_file_open(&w->file, working, err) && temp_file_empty(&w->file, err) &&
           append(w, &h, sizeof h, err);
}

bool run_writer_add(run_writer *w, const prediction *p, error *err)
{
    return append(w, p, prediction_bytes(p->count), err);
}

bool run_writer_commit(run_writer *w, error *err)
{
    return temp_file_append(&w->file, &w->sum, sizeof w->sum, err) &&
           temp_file_commit(&w->file, w->path, err);
}

void run_writer_close(run_writer *w)
{
    temp_file_discard(&w->file);
}

/* ---- Reading */

static bool is_sound(const prediction *p, size_t room, uint64_t vocabulary)
{
    if (room < sizeof *p || p->count < 0 || room < prediction_bytes(p->count))
        return false;
    for (int i = 0; i < p->count; i++)
        if ((uint64_t)likely_tokens(p)[i].token >= vocabulary)
            return false;
    return true;
}

static bool is_whole(mapping file)
{
    const header *h = (const header *)file.data;
    uint64_t sum = XXH3_64bits_withSeed(h, sizeof *h, 0);
    size_t at = sizeof *h;
    for (uint64_t position = 1; position < h->subject.tokens; position++) {
        const prediction *p = (const prediction *)(file.data + at);
        if (!is_sound(p, file.bytes - at, h->subject.vocabulary))
            return false;
        sum = XXH3_64bits_withSeed(p, prediction_bytes(p->count), sum);
        at += prediction_bytes(p->count);
    }
    return file.bytes - at == sizeof sum && !memcmp(file.data + at, &sum, sizeof sum);
}

static bool check(mapping file, run_subject ours, error *err)
{
    const header *h = (const header *)file.data;
    if (!has_magic(file))
        return error_set(err, "not a run that `hearth eval --save` wrote");
    if (file.bytes >= sizeof *h && h->version != VERSION)
        return error_set(err, "its format is version %" PRIu64 ", and this hearth reads %d",
                         h->version, VERSION);
    if (file.bytes < sizeof *h || !is_whole(file))
        return error_set(err, "the file is damaged or cut short; save the run again");
    if (h->subject.vocabulary != ours.vocabulary ||
        h->subject.vocabulary_sum != ours.vocabulary_sum)
        return error_set(err, "saved from a model with another vocabulary");
    if (h->subject.tokens != ours.tokens)
        return error_set(err,
                         "saved from %" PRIu64 " tokens, but this run has %" PRIu64
                         "; give the same text and --most-tokens",
                         h->subject.tokens, ours.tokens);
    return h->subject.tokens_sum == ours.tokens_sum || error_set(err, "saved from another text");
}

bool run_reader_open(run_reader *r, const char *path, run_subject subject, error *err)
{
    r->at = sizeof(header);
    return file_map(&r->file, path, err) &&
           (check(r->file, subject, err) || error_prefix(err, "%s", path));
}

const prediction *run_reader_next(run_reader *r)
{
    const prediction *p = (const prediction *)(r->file.data + r->at);
    r->at += prediction_bytes(p->count);
    return p;
}

void run_reader_close(run_reader *r)
{
    file_unmap(&r->file);
}
