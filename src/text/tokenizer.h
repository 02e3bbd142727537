/* tokenizer.h - text to tokens and back: byte-level BPE from a GGUF's metadata.
 *
 * A marker is a token that stands for itself in text and that no merge builds. It is either a
 * control token such as <|im_end|>, or a tag that the model writes, such as <think>.
 *
 * A tokenizer never changes once made, so any number of threads may share it. To stream pieces as
 * valid text, pass them through a utf8_stream. */
#pragma once
#include "format/gguf.h"
#include "text/utf8.h"

typedef struct tokenizer tokenizer;

/* Borrows `g`, which must outlive the result. On failure: NULL, err set, nothing held. */
tokenizer *tokenizer_new(const gguf *g, error *err);
void tokenizer_free(tokenizer *t); /* accepts NULL */

/* A zeroed list is empty and ready. */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} token_list;

bool token_list_add(token_list *list, int32_t id, error *err);
void token_list_free(token_list *list); /* leaves it empty and ready */

/* Appends the tokens of `text`, adding no BOS. Invalid UTF-8 becomes U+FFFD. Without
 * `parse_special`, the text of a marker is encoded like any other text. */
bool tokenizer_encode(const tokenizer *t, slice text, bool parse_special, token_list *out,
                      error *err);

/* Who wrote a byte of a prompt, which decides the markers that it may be part of. */
typedef enum {
    ORIGIN_TEMPLATE, /* any */
    ORIGIN_MODEL,    /* tags, but no control tokens */
    ORIGIN_USER,     /* none */
} text_origin;

/* Encodes a text that has a text_origin for each byte. */
bool tokenizer_encode_prompt(const tokenizer *t, slice text, const uint8_t *origins,
                             token_list *out, error *err);

int tokenizer_count(const tokenizer *t);

/* A token's bytes, which may be part of a character. A marker gives its text; padding and ids
 * outside the vocabulary give nothing. They live as long as the tokenizer. */
slice tokenizer_piece(const tokenizer *t, int32_t id);

bool tokenizer_is_stop(const tokenizer *t, int32_t id); /* ends a turn */
bool tokenizer_is_marker(const tokenizer *t, int32_t id);
bool tokenizer_is_control(const tokenizer *t, int32_t id);
/* Padding, which is never to be sampled. So is any id outside the vocabulary. */
bool tokenizer_is_unused(const tokenizer *t, int32_t id);

int32_t tokenizer_bos(const tokenizer *t); /* -1 unless the model wants one before raw text */
int32_t tokenizer_find(const tokenizer *t, const char *text); /* a marker's id, or -1 */
