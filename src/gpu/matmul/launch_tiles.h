/* launch_tiles.h - the threads and shared memory of a GEMV, dense or of experts: see row_tiles.h
 * and gemv_q.h. No result depends on them. */
#pragma once
#include "gpu/internal.h"
#include "gpu/matmul/args.h"

typedef struct {
    int tokens, matrices, threads;
    bool streams;    /* a work-group takes several tiles */
    int other_bytes; /* of shared memory, that the launch wants besides */
    int resident;    /* work-groups on a processor; it falls with each gpu_fit_rows */
    int smem_bytes;  /* it grows with each gpu_lay_out_rows */
} smem_layout;

/* For `matrices` of `cols` columns, whose rows a work-group takes together. */
smem_layout gpu_smem_layout(const gpu_device *g, const gpu_variant *v, int cols, int matrices);

/* `w` is one or two matrices of one shape, of whose rows a work-group should get about
 * `group_rows`. All that are fitted must be before any is laid out. */
void gpu_fit_rows(const gpu_device *g, smem_layout *l, const matrix *w, int group_rows);
void gpu_lay_out_rows(const gpu_device *g, smem_layout *l, smem_matrix *out, const matrix *w,
                      int group_rows);

static inline int book_bytes(codebook book)
{
    return book.count * (int)sizeof *book.words;
}
