/* reader.h - many reads of a disk at once: through the system's queue for them (the ring), or by
 * threads where that is forbidden.
 *
 * Any thread may start a read. Starting one allocates nothing. */
#pragma once
#include "base/thread.h"

enum { DISK_PAGE = 4096, READER_DEPTH = 1024, READ_CUT_SHORT = -1 };

typedef struct reader reader;
typedef struct disk_read disk_read;

/* `to`, `offset` and `bytes` are multiples of DISK_PAGE. The file may end after `needed` bytes. */
struct disk_read {
    int descriptor;
    uint8_t *to;
    uint64_t offset;
    size_t bytes, needed;

    /* Called on a thread of the reader's or in reader_poll, with 0, READ_CUT_SHORT or the
     * system's number for an error. */
    void (*done)(void *context, int failure);
    void *context;

    size_t got; /* `got` and `work` are the reader's */
    queued_task work;
};

reader *reader_new(bool may_use_ring, error *err);
void reader_free(reader *r); /* no read may be under way; accepts NULL */

/* At most READER_DEPTH may be under way. `read` is borrowed until it is done. */
void reader_start(reader *r, disk_read *read);

/* Ends the reads that have arrived, without waiting, sooner than a thread could be woken to. */
void reader_poll(reader *r);

/* Does one read on this thread, and returns what `done` would be told. */
int read_and_wait(disk_read *read);

const char *reader_failure_text(int failure);
