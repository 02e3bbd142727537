/* disk.h - writing files and folders. Every error names the path. */
#pragma once
#include "base/file.h"

/* A file that is written under a working name and takes its own only when whole. It is locked
 * against other processes while open. A zeroed one is closed. */
typedef struct {
    char path[PATH_BYTES]; /* the working name */
    uint64_t bytes;
    int descriptor;
    bool is_open;
} temp_file;

/* Creates the file, or keeps what an earlier run left in it. */
bool temp_file_open(temp_file *f, const char *working_path, error *err);
bool temp_file_append(temp_file *f, const void *data, size_t bytes, error *err);
bool temp_file_empty(temp_file *f, error *err);
bool temp_file_make_private(temp_file *f, error *err); /* only this user may read it */

/* Flushes the file to the disk, renames it to `path` and closes it. On failure it stays open. */
bool temp_file_commit(temp_file *f, const char *path, error *err);

/* Neither touches a closed file. temp_file_close keeps any content for a later run. */
void temp_file_close(temp_file *f);
void temp_file_discard(temp_file *f);

/* A kind of file that hearth writes. Only an empty file, or another of the kind, is written over.
 */
typedef struct {
    const char *name;  /* such as "a pack" */
    const char *start; /* its first bytes */
} file_kind;

bool file_may_replace(const char *path, file_kind kind, error *err);

/* Opens a stream that writes a file of the kind from its start. A pipe or a device will do too. */
FILE *file_create(const char *path, file_kind kind, error *err);

/* Fails, with the numbers, unless the file system that holds `path` has `bytes` free. */
bool disk_has_room(const char *path, uint64_t bytes, error *err);

/* From now on, a write of this thread that passes the limit on a file's size fails. Otherwise such
 * a write ends the process. */
void disk_survive_size_limit(void);

bool folder_create(const char *path, error *err);     /* and its parents; it may exist */
bool folder_create_for(const char *file, error *err); /* the one that is to hold the file */
void file_touch(const char *path);                    /* dates it now, if possible */
void folder_remove(const char *path); /* if it is empty; never a link that leads to one */

bool file_move(const char *from, const char *to, error *err); /* replaces what is there */
bool file_delete(const char *path, error *err);               /* a file or an empty folder */
void file_remove(const char *path);                           /* the same, if possible */

/* Each replaces `name`, and is false if it cannot. file_share makes it another name of the file
 * `target`, by a hard link where it can. file_point only notes where `target` is, for file_follow.
 */
bool file_share(const char *target, const char *name);
bool file_point(const char *target, const char *name);
bool file_follow(const char *name, char target[PATH_BYTES]);

/* How a long job says where it is. `what` is a verb, such as "converting". */
typedef void progress_report(const char *what, uint64_t bytes_done, uint64_t bytes_in_all);
