/* binder.h - takes tensors from a file by name, checks their shapes, and notices those left over.
 *
 * The first fault is kept and later calls return absent matrices, so a run of calls needs one
 * check, binder_finish. Names are given without the prefix and without ".weight". */
#pragma once
#include "format/gguf.h"
#include "model/shape.h"

typedef struct {
    const gguf *file;
    arena *memory;
    error *err;
    bool failed;
    bool *taken;
    char prefix[32];
} binder;

void binder_start(binder *b, const gguf *file, arena *memory, error *err);
void binder_enter(binder *b, int block); /* -1 for the tensors outside any block */
bool binder_finish(binder *b);           /* errors name the file */

const gguf_tensor *binder_peek(const binder *b, const char *name); /* or NULL */
void binder_ignore(binder *b, const char *prefix); /* every tensor whose full name starts so */

matrix bind_matrix(binder *b, const char *name, int cols, int rows);

/* A stack of `count` matrices, of which the first is returned. */
matrix bind_stack(binder *b, const char *name, int cols, int rows, int count);

/* Two matrices that the file may hold as one, the rows of the first and then of the second. */
typedef struct {
    const char *merged, *first, *second;
    int cols, first_rows, second_rows;
} matrix_pair;

void bind_pair(binder *b, matrix_pair pair, matrix *first, matrix *second);

/* A copy in which each row of `left` is followed by that of `right`. Both have `cols` columns. */
matrix bind_side_by_side(binder *b, const char *left, const char *right, int cols, int rows);

/* `count` values of any shape and type, as F32. They are zeros if the file is only heads. */
matrix bind_vector(binder *b, const char *name, int count);
matrix bind_optional_vector(binder *b, const char *name, int count);
