/* private.h - a folder and files that only this user may read. Every error names the path. */
#pragma once
#include "base/disk.h"

/* Creates the folder if need be, and locks it against other processes until folder_release.
 * Returns the claim, or -1. */
int folder_claim(const char *path, error *err);
void folder_release(int claim); /* accepts -1 */

#define UNFINISHED_SUFFIX ".unfinished"

/* Writes the pieces one after another. The file takes its name only once it is whole and on the
 * disk; a crash may leave one whose name ends in UNFINISHED_SUFFIX. */
bool private_write(const char *path, const slice *pieces, int count, error *err);
