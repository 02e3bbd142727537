/* vocabulary.h - the inside of a tokenizer: vocabulary.c fills it and tokenizer.c encodes with it.
 */
#pragma once
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "text/tokenizer.h"

enum { TOKEN_IS_MARKER = 1, TOKEN_IS_CONTROL = 2, TOKEN_IS_STOP = 4, TOKEN_IS_UNUSED = 8 };

/* How text is cut into words before merging. */
typedef struct {
    const char *name;
    const char *pattern;
    bool nfc;         /* normalise first */
    bool whole_words; /* a word that is a token needs no merges */
} pre_tokenizer;

typedef struct {
    int32_t left, right;
    int32_t result;
    int32_t rank; /* from 1, and the lowest goes first; 0 in an empty slot */
} merge;

struct tokenizer {
    const pre_tokenizer *pre;
    pcre2_code *words;
    pcre2_match_context *limits;

    int count;
    slice *pieces;  /* [count] */
    uint8_t *flags; /* [count] */
    int32_t bos;
    int32_t byte_tokens[256]; /* -1 where the vocabulary lacks one */

    int32_t *markers; /* longest first */
    int n_markers;
    bool starts_marker[256];

    /* Hash tables with linear probing, whose sizes are powers of two. */
    int32_t *by_piece; /* id + 1 of each ordinary token */
    merge *merges;
    size_t piece_slots, merge_slots;

    arena memory;
};

int32_t vocabulary_find(const tokenizer *t, slice piece); /* an ordinary token, or -1 */
const merge *vocabulary_merge(const tokenizer *t, int32_t left, int32_t right); /* or NULL */
