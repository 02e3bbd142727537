/* hearth.h - run a language model from C. Build with `pkg-config --cflags --libs hearth`.
 *
 * A model is a GGUF, loaded on a device. A sequence is one conversation or text in that model, with
 * the state that has read it. All text is UTF-8, and the library copies what it keeps.
 *
 * `words` are options as on the command line, ended by NULL: {"--temp", "0", NULL}. A NULL list
 * means the defaults.
 *
 * The library never prints or exits. A call that fails says why in `err`, which may be NULL.
 * One thread at a time may use a model and its sequences; models are independent.
 *
 * Later versions only add to this file: functions, options, and kinds of piece. */
#ifndef HEARTH_H
#define HEARTH_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hearth_model hearth_model;
typedef struct hearth_sequence hearth_sequence;

typedef struct {
    char text[1024]; /* one line */
} hearth_error;

const char *hearth_version(void); /* such as "0.1.0" */

/* ---- Models */

/* `name` is a GGUF, a folder that holds one, or the name of a model that `hearth pull` has fetched.
 * The options plan the memory, as "--max-context" and "--device" do. NULL on failure. */
hearth_model *hearth_model_open(const char *name, const char *const *words, hearth_error *err);
void hearth_model_close(hearth_model *model); /* accepts NULL; free its sequences first */

int hearth_model_context(const hearth_model *model); /* the tokens that a sequence can hold */

/* ---- Sequences */

/* A model has room for one sequence, or as many as "--parallel" says. NULL on failure. */
hearth_sequence *hearth_sequence_new(hearth_model *model, hearth_error *err);
void hearth_sequence_free(hearth_sequence *sequence); /* accepts NULL */

/* Adds a message to the conversation. `role` is "system", "user" or "assistant". */
bool hearth_sequence_add(hearth_sequence *sequence, const char *role, const char *text,
                         hearth_error *err);

/* Shows a picture at the start of the next user's message. `file` holds the bytes of a PNG, JPEG,
 * WebP or GIF. The model needs a vision tower: beside its file, or by "--mmproj". */
bool hearth_sequence_add_image(hearth_sequence *sequence, const void *file, size_t bytes,
                               hearth_error *err);

void hearth_sequence_clear(hearth_sequence *sequence); /* forgets the conversation */

int hearth_sequence_length(
    const hearth_sequence *sequence); /* tokens of its last prompt and reply */

/* ---- Generating */

typedef enum { HEARTH_ANSWER = 0, HEARTH_THINKING = 1 } hearth_kind;

/* Gets the reply in pieces, each of whole characters, followed by a zero byte and good only during
 * the call. Skip kinds that you do not know. Return false to cancel. It must not call the library
 * for the same model. */
typedef bool hearth_sink(void *context, hearth_kind kind, const char *text, size_t length);

typedef enum {
    HEARTH_FAILED = 0,    /* see `err`; the conversation is as it was, and the sequence usable */
    HEARTH_FINISHED = 1,  /* the model ended its reply */
    HEARTH_LIMIT = 2,     /* "-n" tokens were written, the context is full, or the reply looped */
    HEARTH_CANCELLED = 3, /* by the sink */
} hearth_outcome;

/* Writes the next reply of the conversation, and adds it there. The options are for sampling, such
 * as "-n", "--temp" and "--seed", and hold for this call. */
hearth_outcome hearth_generate(hearth_sequence *sequence, const char *const *words,
                               hearth_sink *sink, void *context, hearth_error *err);

/* Continues plain text instead, in which special tokens are parsed. Every piece is an answer, and
 * the conversation stays as it is. */
hearth_outcome hearth_complete(hearth_sequence *sequence, const char *text,
                               const char *const *words, hearth_sink *sink, void *context,
                               hearth_error *err);

#ifdef __cplusplus
}
#endif

#endif
