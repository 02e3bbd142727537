#include "server/served.h"

#include <stdio.h>

#include "format/gguf_name.h"

bool served_open(served_model *m, const model *weights, const tokenizer *t, int context,
                 const reply_settings *defaults, error *err)
{
    slice stem = gguf_name_of(path_name(weights->file->path)).stem;
    snprintf(m->name, sizeof m->name, "%.*s", (int)stem.length, stem.data);
    m->context = context;
    m->vocabulary = weights->shape.vocabulary;
    m->tokenizer = t;
    m->template = chat_template_of(weights->file, t, &m->no_template);
    m->defaults = *defaults;
    m->think = tokenizer_find(t, "<think>");
    m->tool_call = tokenizer_find(t, "<tool_call>");
    m->index = token_index_new(t, err);
    return m->index && (m->responses = response_store_new(err)) &&
           tokenizer_encode(t, slice_of("\n</think>\n\n"), true, &m->end_of_thinking, err);
}

void served_close(served_model *m)
{
    chat_template_free(m->template);
    response_store_free(m->responses);
    token_index_free(m->index);
    token_list_free(&m->end_of_thinking);
}
