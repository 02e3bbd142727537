/* disk.h - what each system provides for base/disk.c. */
#pragma once
#include "base/disk.h"

bool temp_file_flush(temp_file *f, error *err);
bool disk_free_bytes(const char *path, uint64_t *bytes, error *err);
bool folder_create_one(const char *path, error *err); /* it may exist */
int folder_lock(const char *path, error *err);        /* folder_claim, once it does */

/* For each user_folder: a variable that names a folder, and hearth's folder within that. */
typedef struct {
    const char *variable, *below;
} usual_folder;

extern const usual_folder usual_folders[];
