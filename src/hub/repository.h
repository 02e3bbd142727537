/* repository.h - the files of a repository on the hub, as of one commit.
 *
 * Files are fetched from that commit, so an upload during a long download cannot mix versions. */
#pragma once
#include "hub/http.h"

typedef struct {
    const char *path; /* within the repository; untrusted */
    uint64_t bytes;
    const char *hash; /* in hex; empty if the hub hides it */
    bool is_large;    /* then the hash is SHA-256; otherwise it is Git's SHA-1 of the blob */
} hub_file;

typedef struct {
    const char *name; /* owner/repo, borrowed */
    hub_log *log;
    const char *commit;
    hub_file *files;
    size_t n_files;
    arena memory;
} repository;

/* `revision` is a branch, a tag or a commit. Free `r` even on failure. */
bool repository_list(repository *r, const char *name, const char *revision, hub_log *log,
                     error *err);
void repository_free(repository *r);

const hub_file *repository_find(const repository *r, const char *path); /* or NULL */
bool repository_route(const repository *r, const hub_file *f, buffer *route, error *err);
