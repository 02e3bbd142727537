/* look_up.h - from the indices and signs of a group to its weights. */
#pragma once

/* Entries of eight weights, as tables.h has them. */
INLINE void look_up_eights(layout form, words quads[QUADS], const tile_group *coded)
{
    /* In IQ1 a sign does not negate: it gives 8 * level - 1 in place of 8 * level + 1. */
    __m128i levels = form.book.family == BOOK_IQ1 ? BY_NIBBLE(-7, 1, 9, -9, -1, 7)
                                                  : BY_NIBBLE(8, 25, 43, -8, -25, -43);
    levels = _mm_add_epi8(levels, _mm_set1_epi8((char)form.bias));
    words entries[4];
    fetch_entries(entries, form.book, &coded->at[0]);
    EACH(e, 4) {
        words nibbles = entries[e] + (shuffle_bytes(coded->signs, BYTES(e)) & 0x88442211);
        EACH_HALF(h)
            quads[2 * e + h] = look_up_nibbles(levels, nibbles >> 4 * h);
    }
}

/* A variant has its own way for entries of four, and for any type that it leaves strided. */
INLINE void look_up(layout form, tile_group *w, const tile_group *coded)
{
    if (has_entries_of_four(form.book) || form.strided)
        own_look_up(form, w->quads, coded);
    else
        look_up_eights(form, w->quads, coded);
    w->scale = coded->scale;
    EACH(h, form.halves ? 2 : 0)
        w->sub[h] = coded->sub[h];
}
