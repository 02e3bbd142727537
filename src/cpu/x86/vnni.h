/* vnni.h - dot_quads, as avx2.c describes it, where one instruction adds four products. */
#pragma once

INLINE void dot_quads(layout form, ints dots[][2], const tile_group *w, int tiles,
                      const input_group *const *x, int g, int n, int h)
{
    const int count = form.halves ? QUADS / 2 : QUADS;
    EACH(t, n)
        EACH(i, tiles)
            dots[t][i] = (ints){0} + (form.bias ? x[t][g].start[h] : 0);
    EACH(j, count)
        EACH(t, n) {
            words q = (words)((ints){0} + x[t][g].quads[h * count + j]);
            EACH(i, tiles)
                dots[t][i] = add_dots(dots[t][i], w[i].quads[h * count + j], q);
        }
}
