#include "bench/npy.h"

#include <errno.h>
#include <string.h>

#include "base/disk.h"

/* The header has a fixed size, so that it can be written again once the rows are counted. */
static void write_header(const npy_file *f)
{
    enum { TEXT_BYTES = 118 };
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }",
             f->rows, f->cols);
    fprintf(f->file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, TEXT_BYTES, 0, TEXT_BYTES - 1, text);
}

bool npy_open(npy_file *f, const char *path, int cols, error *err)
{
    const file_kind array = {.name = "a .npy file", .start = "\x93NUMPY"};
    *f = (npy_file){.file = file_create(path, array, err), .path = path, .cols = cols};
    if (!f->file)
        return false;
    write_header(f);
    return true;
}

void npy_append(npy_file *f, const float *row)
{
    fwrite(row, sizeof *row, (size_t)f->cols, f->file);
    f->rows++;
}

bool npy_close(npy_file *f, error *err)
{
    if (!f->file)
        return true;
    bool ok = !fseek(f->file, 0, SEEK_SET);
    if (ok)
        write_header(f);
    ok = !ferror(f->file) && ok;
    ok = !fclose(f->file) && ok;
    f->file = NULL;
    return ok || error_set(err, "%s: %s", f->path, strerror(errno));
}
