/* receipt.h - the proof that `hearth pull` has put a file where it is.
 *
 * FILE.pulled is one line: the format's version, the file's size and date, and its source, which is
 * the hub's hash of it, or a sum of those of a converted checkpoint. A file that has been changed
 * or replaced since no longer matches, and counts as the user's. */
#pragma once
#include "base/disk.h"

bool receipt_write(const char *path, const char *source, error *err);
bool receipt_matches(const char *path, const char *source); /* with NULL, any source will do */

/* Renames a file with its receipt, in the place of any other. */
bool receipt_move(const char *from, const char *to, error *err);

/* Removes a file with its receipt and its pack, if it matches that receipt. */
void receipt_remove(const char *path);

/* Removes the folder's files that match their receipts, and unfinished ones. The folder goes too
 * if that empties it. Fails while another process is writing one of them. */
bool receipt_clear_folder(const char *folder, error *err);
