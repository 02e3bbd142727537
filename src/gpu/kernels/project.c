/* project.c - dense matrices times a few rows. A work-group starts fetching its rows while the
 * kernel before it still runs, and each weight is read once for all the rows of a window. */
#include "gpu/kernels/terms.h"

/* FLOAT_TILE_ROWS rows times up to `most` inputs. Thread i < 4 * most returns row i % 4, token i
 * / 4. */
FN float float_rows(weight_type type, int most, const matrix *w, int first, const float *x, int n)
{
    float *table = (float *)local_memory();
    int count = most * FLOAT_TILE_ROWS;
    float sums[TEAM] = {0};
    for (int col = thread_id() * STRIP; col < w->cols; col += thread_count() * STRIP) {
        float inputs[MAX_TOKENS][STRIP], weights[STRIP];
        UNROLL
        for (int t = 0; t < most; t++)
            strip_load(inputs[t], x + (MIN(t, n - 1) * w->cols + col));
        UNROLL
        for (int r = 0; r < FLOAT_TILE_ROWS; r++) {
            strip_of_weights(weights, type,
                             w->data + (size_t)MIN(first + r, w->rows - 1) * w->row_bytes, col);
            UNROLL
            for (int t = 0; t < most; t++)
                sums[t * FLOAT_TILE_ROWS + r] =
                    strip_dot(weights, inputs[t], sums[t * FLOAT_TILE_ROWS + r]);
        }
    }
    float sum = team_sums(sums, count);
    barrier();
    parts_of(table, MAX_TEAMS, thread_id() % TEAM * count / TEAM)[thread_id() / TEAM] = sum;
    barrier();
    return thread_id() < count ? sum_of_parts(table, MAX_TEAMS, thread_id()) : 0;
}

FN void project_floats(int most, const project_args *a, const dense_product *p, row_range rows,
                       uint64_t *stamp)
{
    const matrix *w = &p->m.weights;
    int first = rows.first, end = rows.end, t = thread_id() / FLOAT_TILE_ROWS;
    prefetch_all(w->data + (size_t)first * w->row_bytes, (end - first) * w->row_bytes);
    clear_absent_parts((float *)local_memory(), MAX_TEAMS, thread_count() / TEAM, 1);
    ROLLED
    for (int from = 0; from < a->rows; from += most) {
        ROLLED
        for (int row = first; row < end; row += FLOAT_TILE_ROWS) {
            const float *x = a->in.x + (size_t)from * w->cols;
            int n = MIN(most, a->rows - from), r = row + thread_id() % FLOAT_TILE_ROWS;
            if (!from && row == first)
                AWAIT_INPUTS();
            float y = w->type == TYPE_BF16 ? float_rows(TYPE_BF16, most, w, row, x, n)
                                           : float_rows(w->type, most, w, row, x, n);
            if (t < n && r < end)
                send(&p->out, address_of(&p->out, from + t, w->rows, r), w->rows,
                     p->bias ? y + p->bias[r] : y);
        }
    }
}

FN void project(int most, const project_args *a, uint64_t *stamp)
{
    const dense_product *p = product_of_group(a);
    const streamed_matrix *m = &p->m;
    int height = m->weights.rows;
    row_range rows = share_of(group_x() - p->first_group, p->n_groups, m);
    if (TYPE_IS_FLOAT(m->weights.type)) {
        project_floats(most, a, p, rows, stamp);
        return;
    }
    row_stream s = new_stream(m, 1, most, a->terms_at);
    held_groups held = {{{0}}, {0}};
    s.weights = &m->weights.data;
    s.rest = rows;
    staging_open();
    start_stream(&s, a->rows);
    ROLLED
    for (; s.rest.first < s.rest.end; next_tile(&s)) {
        ROLLED
        for (int from = 0; from < a->rows; from += most) {
            token_set tokens = tokens_from(&s, a->in, from, a->rows);
            UNROLL
            for (int t = 0; t < most; t++)
                tokens.starts[t] = MIN(from + t, a->rows - 1) * m->groups;
            if (!s.steps)
                AWAIT_ALONE();
            make_terms(&s, &held, &tokens, false);
            start_next_kernel();
            term_owner slot = my_slot(&s, &tokens);
            int row = s.rest.first + slot.row;
            address to = {{0}, NULL};
            if (slot.filled)
                to = address_of(&p->out, from + slot.token, height, row);
            end_terms(&s, &tokens);
            if (slot.filled) {
                float y = fold_terms(&s, slot);
                send(&p->out, to, height, p->bias ? y + p->bias[row] : y);
            }
        }
    }
}

KERNEL(project1, project_args, WIDE_THREADS, 2)
{
    project(1, a, stamp);
}

KERNEL(project4, project_args, STREAM_THREADS, 2)
{
    project(4, a, stamp);
}
