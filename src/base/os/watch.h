/* watch.h - what each system provides for base/watch.c. */
#pragma once
#include "base/watch.h"

/* Opens a file for reads that bypass the page cache, where the file system can. */
bool file_open_direct(int *descriptor, const char *path, error *err);

/* Readies a mapped file. From now on, a fault in a file that `find` returns gives zeros. */
typedef watched_file *watch_finder(const void *byte); /* or NULL; safe in a signal handler */
void watch_begin(const watched_file *w, watch_finder *find);
