#include "engine/draft/shortlist.h"

#include <string.h>

#include "device/ops.h"

enum {
    MOST_ROWS = 40960,
    SPARE_ROWS = 32,
    RECENT_TOKENS = 512,    /* tell which scripts are in use */
    CONTEXT_TOKENS = 32768, /* are searched for tokens to list */

    /* A group's share of the list, in parts. */
    PARTS_FOR_A_TOKEN = 8,
    PARTS_FOR_ASCII = 64,
    PARTS_FOR_MARKERS = 64,
};

int shortlist_rows(int vocabulary)
{
    int rows = MIN(vocabulary / 2, MOST_ROWS);
    return rows >= TOP_K + SPARE_ROWS ? rows : 0;
}

bool shortlist_start(shortlist *l, const tokenizer *t, int vocabulary, int32_t *tokens,
                     arena *memory, error *err)
{
    *l = (shortlist){.rows = shortlist_rows(vocabulary),
                     .vocabulary = vocabulary,
                     .groups = ARENA_NEW(memory, uint8_t, (size_t)vocabulary, err),
                     .by_group = ARENA_NEW(memory, int32_t, (size_t)vocabulary, err),
                     .listed = ARENA_NEW(memory, bool, (size_t)vocabulary, err)};
    l->tokens = tokens;
    if (!l->groups || !l->by_group || !l->listed || !token_groups(t, vocabulary, l->groups, err))
        return false;
    for (int group = 0, count = 0; group < TOKEN_GROUPS; l->group_starts[++group] = count)
        for (int32_t token = 0; token < vocabulary; token++)
            if (l->groups[token] == group)
                l->by_group[count++] = token;
    return true;
}

/* Returns the count of rows that it took: 1, or 0 for a token that is listed already. */
static int list_at(shortlist *l, int row, int32_t token)
{
    if (l->listed[token])
        return 0;
    l->listed[token] = true;
    l->tokens[row] = token;
    return 1;
}

/* Lists a text's tokens, the newest first, from `row` up to `end`. Returns the next row. */
static int list_context(shortlist *l, token_text text, int row, int end, int *parts)
{
    for (int age = 0; age < MIN(text.length, CONTEXT_TOKENS) && row < end; age++) {
        int32_t token = text.tokens[text.length - 1 - age];
        int taken = list_at(l, row, token);
        parts[l->groups[token]] += age < RECENT_TOKENS ? taken * PARTS_FOR_A_TOKEN : 0;
        row += taken;
    }
    return row;
}

/* The groups take turns, so the last rows are the least likely. Those are the spare ones. */
void shortlist_choose(shortlist *l, const token_text *texts, int count)
{
    int parts[TOKEN_GROUPS] = {
        [GROUP_MARKERS] = PARTS_FOR_MARKERS, [GROUP_ASCII] = PARTS_FOR_ASCII};
    int next[TOKEN_GROUPS], row = 0;
    memset(l->listed, 0, (size_t)l->vocabulary * sizeof *l->listed);
    for (int i = 0; i < count; i++)
        row = list_context(l, texts[i], row, row + l->rows / 4 / count, parts);
    memcpy(next, l->group_starts, sizeof next);
    while (row < l->rows)
        for (int group = 0; group < TOKEN_GROUPS; group++) {
            int end = MIN(next[group] + parts[group] + 1, l->group_starts[group + 1]);
            while (next[group] < end && row < l->rows)
                row += list_at(l, row, l->by_group[next[group]++]);
        }
    l->spare_rows = SPARE_ROWS;
    l->n_texts = count;
    l->stale_first = 0;
    l->stale_end = l->rows;
}

bool shortlist_add(shortlist *l, int32_t token)
{
    if (l->listed[token])
        return true;
    if (!l->spare_rows)
        return false;
    int row = l->rows - SPARE_ROWS + --l->spare_rows;
    l->listed[l->tokens[row]] = false;
    list_at(l, row, token);
    l->stale_first = l->stale_end ? MIN(l->stale_first, row) : row;
    l->stale_end = MAX(l->stale_end, row + 1);
    return true;
}
