/* served.h - what requests need to know of the model. Threads share it: only the store
 * and the known pictures change, and those have locks. */
#pragma once
#include "instance/instance.h"
#include "server/pictures.h"
#include "server/response_store.h"
#include "text/grammar.h"

/* The tokens for filling in the middle of a file. Any may be -1. */
typedef struct {
    int32_t prefix, suffix, middle, next_file;
} fill_markers;

typedef struct {
    const char *name;
    const options *options; /* what a request leaves open, they decide */
    int context, vocabulary;
    const tokenizer *tokenizer;
    buffer template_source;
    chat_template *template;
    error no_template; /* why, if that is NULL */
    token_index *index;

    reply_style style; /* the instance's, as the template has it */
    reply_settings defaults[REPLY_MODES];
    int32_t think, tool_call; /* the opening tags, or -1 */
    fill_markers fill;

    const tower *tower; /* NULL unless the model has one, and the template shows pictures */
    known_pictures *known_pictures;

    response_store *responses;
} served_model;

/* Borrows all that it is given, but never the instance's engine. `m` starts zeroed and needs
 * served_close either way. */
bool served_open(served_model *m, const instance *inst, const char *name, response_store *responses,
                 error *err);
void served_close(served_model *m);

static inline bool can_fill(const served_model *m)
{
    return m->fill.prefix >= 0 && m->fill.suffix >= 0 && m->fill.middle >= 0;
}
