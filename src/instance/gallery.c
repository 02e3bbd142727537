#include "instance/gallery.h"

#include <xxhash.h>

bool gallery_add(gallery *g, const tower *t, slice file, image_size size, error *err)
{
    if (g->count == MAX_PICTURES)
        return error_set(err, "a prompt may have up to %d pictures", MAX_PICTURES);
    const char *copy = arena_text(&g->memory, file.data, file.length, err);
    if (!copy)
        return false;
    size = image_fit(size, token_side(t), t->least_tokens, t->most_tokens);
    int columns = size.width / token_side(t), rows = size.height / token_side(t);
    const uint64_t facts[] = {XXH3_64bits(file.data, file.length), t->identity, (uint64_t)columns};
    g->spans[g->count++] = (media_span){.length = rows * columns,
                                        .columns = columns,
                                        .hash = XXH3_64bits(facts, sizeof facts),
                                        .file = {.data = copy, .length = file.length}};
    return true;
}

void gallery_free(gallery *g)
{
    arena_free(&g->memory);
    g->count = 0;
}

bool gallery_check_pads(const gallery *g, const tower *t, const token_list *prompt, error *err)
{
    int pads = 0;
    for (size_t i = 0; g->count && i < prompt->count; i++)
        pads += prompt->ids[i] == t->pad;
    return pads == g->count ||
           error_set(err, "the prompt needs token %d once for each picture; it has %d for %d",
                     t->pad, pads, g->count);
}

bool gallery_widen(gallery *g, const tower *t, token_list *prompt, error *err)
{
    if (!g->count)
        return true;
    token_list widened = {0};
    media_span *next = g->spans;
    bool ok = gallery_check_pads(g, t, prompt, err);
    for (size_t i = 0; ok && i < prompt->count; i++) {
        int copies = 1;
        if (prompt->ids[i] == t->pad) {
            next->start = (int)widened.count;
            copies = next++->length;
        }
        while (ok && copies--)
            ok = token_list_add(&widened, prompt->ids[i], err);
    }
    token_list_free(prompt);
    *prompt = widened;
    return ok;
}
