/* checkpoint_files.h - the prefix cache's folder: a file for each part of each checkpoint.
 *
 * A file is a header, for cells the keys, and then the bytes that the sequence gave. It suits
 * engines with the numerics_key of the one that wrote it. Its date is that of its last use. Any
 * thread may write or read. */
#pragma once
#include "base/file.h"
#include "base/thread.h"
#include "engine/sequence.h"

enum { CACHE_LIFE_SECONDS = 30 * 24 * 3600 }; /* of a checkpoint that is not used */

typedef enum { PART_CELLS, PART_RECURRENT, PARTS } part_kind;

/* What a file says about its checkpoint. */
typedef struct {
    uint64_t id, parent; /* 0 is no parent */
    uint64_t used;
    int32_t from, to, kind, part;
} file_label;

/* What checkpoints need to know of the engine that makes them. It holds for every later engine with
 * the same model, device and options, whatever its memory plan. */
typedef struct {
    uint64_t identity; /* the numerics_key */
    int longest;       /* the model's own context */
    size_t recurrent_bytes;
    size_t position_bytes, block_bytes; /* of cells: for each position, and each block that ends */
    int block;
} checkpoint_form;

checkpoint_form checkpoint_form_of(const engine *e);

typedef struct checkpoint_files checkpoint_files;

/* Claims the folder. */
checkpoint_files *checkpoint_files_open(const char *folder, const checkpoint_form *form,
                                        error *err);
void checkpoint_files_close(checkpoint_files *f); /* accepts NULL */

/* Visits the files that suit this form: cells in the order of their positions, then the carried
 * parts. `keys` are good during the call. A file that the visitor declines is removed, like those
 * that are torn or have expired. Files with another key stay, as strays. If any file cannot be
 * read, none is visited, since those that depend on it would be declined. */
typedef bool file_visitor(void *context, const file_label *label, const int32_t *keys,
                          time_t last_use);
bool checkpoint_files_scan(checkpoint_files *f, file_visitor *visit, void *context, error *err);

/* Removes strays, the longest unused first, until they fit `room` and none has expired. */
void checkpoint_files_limit_strays(checkpoint_files *f, size_t room);
size_t checkpoint_files_stray_bytes(const checkpoint_files *f);

size_t checkpoint_file_bytes(const checkpoint_form *form,
                             const file_label *label); /* of the whole file */
size_t checkpoint_part_bytes(const checkpoint_form *form,
                             const file_label *label); /* of its payload */

bool checkpoint_file_write(const checkpoint_files *f, const file_label *label, const int32_t *keys,
                           const void *payload, error *err);
void checkpoint_file_remove(const checkpoint_files *f, const file_label *label);
void checkpoint_file_touch(const checkpoint_files *f, const file_label *label); /* notes a use */

typedef enum {
    LOADED,
    LOAD_DAMAGED, /* or gone */
    LOAD_FAILED,  /* for a reason that may pass, such as a lack of memory */
} load_result;

/* A file on its way into memory. The caller fills in the label, and it must then not move. */
typedef struct {
    file_label label;
    load_result result;
    const void *payload; /* of which every byte has been checked */
    error fault;

    const checkpoint_files *files;
    mapping file;
    queued_task task;
    semaphore done;
} file_read;

/* Several are read at once, on other threads. Each must be awaited, once, and then ended. */
void checkpoint_read_start(const checkpoint_files *f, file_read *r);
void checkpoint_read_await(file_read *r);
void checkpoint_read_end(file_read *r);

/* Removes every checkpoint of any model, and counts the bytes. Fails if the folder is in use. */
bool cache_folder_clear(const char *folder, size_t *bytes, error *err);
