/* saved_run.h - the file of `hearth eval --save`: a header, a prediction for each token of the text
 * but the last, and a checksum of all that. */
#pragma once
#include "base/disk.h"
#include "bench/prediction.h"
#include "text/tokenizer.h"

/* What two runs must share to be compared. */
typedef struct {
    uint64_t vocabulary, vocabulary_sum, tokens, tokens_sum;
} run_subject;

run_subject run_subject_of(const tokenizer *t, int vocabulary, const token_list *text);

/* A zeroed one is closed. */
typedef struct {
    temp_file file;
    const char *path;
    uint64_t sum;
} run_writer;

/* Nothing at `path` changes before run_writer_commit, and only another saved run is replaced. */
bool run_writer_open(run_writer *w, const char *path, run_subject subject, error *err);
bool run_writer_add(run_writer *w, const prediction *p, error *err);
bool run_writer_commit(run_writer *w, error *err);
void run_writer_close(run_writer *w); /* drops what was not committed */

typedef struct {
    mapping file;
    size_t at;
} run_reader;

/* Checks every byte. `r` starts zeroed, and needs run_reader_close either way. */
bool run_reader_open(run_reader *r, const char *path, run_subject subject, error *err);
const prediction *run_reader_next(run_reader *r);
void run_reader_close(run_reader *r);
