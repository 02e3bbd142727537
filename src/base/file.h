/* file.h - reading files and folders. Every error names the path. */
#pragma once
#include <stdio.h>
#include <time.h>

#include "base/arena.h"
#include "base/buffer.h"

enum { PATH_BYTES = 4096 };

/* Prints a path, and fails if it is too long. `path` must not be among the arguments. */
bool path_format(char path[PATH_BYTES], error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

typedef enum { STREAM_READ, STREAM_WRITE } stream_mode;

/* As fopen, for bytes that pass unchanged and a file that child processes do not inherit. */
FILE *stream_open(const char *path, stream_mode mode);

/* A whole file, mapped read-only. Pages are read when touched. */
typedef struct {
    const uint8_t *data;
    size_t bytes;
} mapping;

bool file_map(mapping *m, const char *path, error *err);
bool file_map_open(mapping *m, int *descriptor, const char *path, error *err); /* leaves it open */
void file_unmap(mapping *m); /* accepts a zeroed mapping */

typedef enum {
    ACCESS_SCATTERED, /* read no more than the page that is touched */
    ACCESS_SOON,      /* start reading now, without waiting */
    ACCESS_NOW,       /* read and map every page, and wait */
    ACCESS_WRITE,     /* give every page RAM of its own, and wait */
    ACCESS_DONE,      /* this process no longer needs the pages */
} access_hint;

void mapping_hint(const void *data, size_t bytes, access_hint hint);
bool mapping_is_in_ram(const void *byte); /* or would touching it read the disk? */

/* Appends a text file or pipe to `out`, less a UTF-8 byte order mark. Refuses more than `limit`. */
bool file_read_text(const char *path, size_t limit, buffer *out, error *err);

typedef struct {
    size_t bytes;
    time_t written;
    int64_t written_ns;
} file_facts;

bool file_inspect(const char *path, file_facts *facts); /* false unless it is a regular file */
bool file_measure(int descriptor, file_facts *facts, error *err);
void file_close(int descriptor);

/* A number that changes when an open file is written to, and differs for one that replaces it, even
 * if the date of writing is put back. It also changes when the file is moved or linked to. */
uint64_t file_stamp(int descriptor);

bool file_exists(const char *path);
bool file_is_folder(const char *path);
bool file_starts_with(const char *path, slice start);

/* The paths of a folder's entries whose names end in `suffix`, sorted, in memory from `a`. */
bool folder_list(const char *folder, const char *suffix, arena *a, char ***paths, int *count,
                 error *err);

extern const char PATH_SEPARATORS[]; /* / is one on every system */

size_t path_root_length(const char *path); /* of its / or C:\, say; 0 if it is relative */
const char *path_name(const char *path);   /* what follows the last separator */
