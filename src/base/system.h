/* system.h - the clock, the environment, memory and loadable modules. */
#pragma once
#include "base/file.h"

double clock_seconds(void); /* monotonic */
uint64_t random_seed(void);

/* The only reader of the environment. NULL if the variable is unset or empty. */
const char *environment(const char *name);
char *const *environment_entries(void); /* NAME=VALUE, ended by NULL */
/* Call it before any thread runs. A NULL value unsets the variable. */
bool environment_set(const char *name, const char *value, error *err);

enum { LARGEST_PAGE = 64 << 10 }; /* a multiple of every system's page size */

/* Zeroed pages that take RAM only once touched. `what` names them in the error. */
void *pages_alloc(size_t bytes, const char *what, error *err);

/* As pages_alloc, for a range of which little may ever be used. A part needs ACCESS_WRITE before it
 * is touched, and again after ACCESS_DONE; until then it costs nothing, even on Windows. */
void *pages_reserve(size_t bytes, const char *what, error *err);
bool pages_forbid(void *pages, size_t bytes); /* touching these will end the process */
void pages_free(void *pages, size_t bytes);   /* accepts NULL */

size_t ram_installed(void);
size_t ram_available(void);  /* free or reclaimable, within this process's limit */
size_t ram_lock_limit(void); /* SIZE_MAX if there is none */
size_t ram_peak(void);       /* the most that this process has held */

/* What is left of Windows' limit on RAM and page file together, against which VRAM counts too.
 * SIZE_MAX on a system with no such limit. */
size_t commit_available(void);

/* The RAM to plan with, beside up to so much VRAM. That gets at most half of the commit limit,
 * since a small model leaves VRAM unused, and Windows usually lets the page file grow. */
static inline size_t ram_available_beside(size_t vram_bytes)
{
    size_t ram = ram_available(), commit = commit_available();
    return MIN(ram, commit - MIN(vram_bytes, commit / 2));
}

uint64_t disk_activity(void); /* grows whenever this process has a disk read something */

/* One of hearth's own files. They lie beside the program or libhearth, whichever holds this code,
 * or in ../lib/hearth from there. */
bool installed_path(const char *name, char path[PATH_BYTES], error *err);

/* What such a file has after its name, such as .so or .exe. */
extern const char MODULE_SUFFIX[], PROGRAM_SUFFIX[];

/* A symbol of the module `name`, which is such a file. The module stays loaded. */
const void *module_symbol(const char *name, const char *symbol, error *err);

/* The library of a card's driver, which stays loaded; or NULL if it is not installed. These two
 * need nothing else of base/, since a GPU module has its own copy of them. */
typedef enum { DRIVER_CUDA, DRIVER_HIP } driver_kind;
void *driver_library(driver_kind kind);
void *driver_symbol(void *library, const char *name); /* or NULL */
