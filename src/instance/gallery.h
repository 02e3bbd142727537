/* gallery.h - the pictures of one prompt, for any front end.
 *
 * A template writes one pad token for each picture, and the gallery widens it to a span. It keeps
 * the files and not their pixels, since most pictures of a conversation have been read before. */
#pragma once
#include "engine/prompt.h"
#include "image/image.h"
#include "model/tower.h"

/* A zeroed one is empty. */
typedef struct {
    media_span spans[MAX_PICTURES];
    int count;
    arena memory;
} gallery;

/* Copies the file, whose size image_measure has found. */
bool gallery_add(gallery *g, const tower *t, slice file, image_size size, error *err);
void gallery_free(gallery *g); /* leaves it empty */

/* Fails unless the prompt has a pad for each picture. With no pictures, a pad is any token. */
bool gallery_check_pads(const gallery *g, const tower *t, const token_list *prompt, error *err);
bool gallery_widen(gallery *g, const tower *t, token_list *prompt, error *err); /* checks too */

/* Borrows from both. */
static inline engine_prompt gallery_prompt(const gallery *g, const token_list *widened)
{
    engine_prompt prompt = text_prompt(widened);
    prompt.spans = g->spans;
    prompt.n_spans = g->count;
    return prompt;
}
