/* download.h - files of a repository into a folder, each under its own name only once its hash is
 * right, and with a receipt.
 *
 * A file on its way is NAME.HASH.part, so a later run resumes it only if the hub still has the same
 * content. Before any download, a copy on this machine is looked for: in the folder, among other
 * models, and in the Hugging Face cache. */
#pragma once
#include "base/disk.h"
#include "hub/repository.h"

enum { MAX_CHOSEN_FILES = 512 };

typedef struct {
    const hub_file *files[MAX_CHOSEN_FILES];
    size_t count;
} file_choice;

typedef struct {
    const repository *source;
    const char *folder;
    const char *index;    /* a folder of links, named by hash, to the GGUFs of all models */
    uint64_t spare_bytes; /* that the disk must have free afterwards */
    progress_report *progress;
} download;

bool download_files(const download *d, const file_choice *wanted, error *err);

/* Whether `path` has the hub's content: by its receipt, or else by its hash, which earns it one. */
bool download_is_current(const char *path, const hub_file *f, progress_report *progress);

/* Refuses a file with an unsafe name, no checksum or no content, as download_files does. */
bool download_check_listing(const repository *r, const hub_file *f, error *err);

/* Removes the folder's files that end in `suffix`, except those of `kept`, whole or on their way.
 */
void download_tidy(const char *folder, const char *suffix, const file_choice *kept);
