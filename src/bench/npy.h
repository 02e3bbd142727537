/* npy.h - a float32 matrix in NumPy's format, written row by row. */
#pragma once
#include <stdio.h>

#include "base/error.h"

/* A zeroed one is closed. */
typedef struct {
    FILE *file;
    const char *path;
    int cols, rows;
} npy_file;

bool npy_open(npy_file *f, const char *path, int cols, error *err);
void npy_append(npy_file *f, const float *row); /* a failure shows in npy_close */
bool npy_close(npy_file *f, error *err);        /* accepts a closed one */
