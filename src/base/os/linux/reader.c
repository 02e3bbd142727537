#include "base/reader.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS_WITHOUT_RING = 12, UNFINISHED = -2 };

struct reader {
    work_queue *threads; /* with a ring, the one that collects its results */
    bool has_ring;
    struct io_uring ring;
    mutex ring_lock;
    queued_task collecting;
};

/* Takes in what one call returned: a count of bytes, or an errno, negated. A ring cancels the reads
 * of a thread that ends. */
static int outcome_of(disk_read *read, long result)
{
    if (result < 0)
        return result == -EINTR || result == -EAGAIN || result == -ECANCELED ? UNFINISHED
                                                                             : (int)-result;
    read->got += (size_t)result;
    if (read->got >= read->needed)
        return 0;
    return !result || read->got % DISK_PAGE ? READ_CUT_SHORT : UNFINISHED;
}

int read_and_wait(disk_read *read)
{
    read->got = 0;
    int outcome;
    do {
        long result = pread(read->descriptor, read->to + read->got, read->bytes - read->got,
                            (off_t)(read->offset + read->got));
        outcome = outcome_of(read, result < 0 ? -errno : result);
    } while (outcome == UNFINISHED);
    return outcome;
}

static void read_by_thread(void *context)
{
    disk_read *read = context;
    read->done(read->context, read_and_wait(read));
}

/* NULL tells the collector to end. An entry that the kernel has no memory for stays in the ring. */
static void submit(reader *r, disk_read *read)
{
    mutex_lock(&r->ring_lock);
    struct io_uring_sqe *entry = io_uring_get_sqe(&r->ring);
    if (read)
        io_uring_prep_read(entry, read->descriptor, read->to + read->got,
                           (unsigned)(read->bytes - read->got), read->offset + read->got);
    else
        io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, read);
    for (int status = -EAGAIN; status == -EAGAIN || status == -EINTR;)
        status = io_uring_submit(&r->ring);
    mutex_unlock(&r->ring_lock);
}

/* False at the entry that tells the collector to end, which is left in the ring. */
static bool take_results(reader *r)
{
    for (;;) {
        struct io_uring_cqe *entry;
        mutex_lock(&r->ring_lock); /* also orders this thread after the one that submitted */
        bool found = !io_uring_peek_cqe(&r->ring, &entry);
        disk_read *read = found ? io_uring_cqe_get_data(entry) : NULL;
        long result = read ? entry->res : 0;
        if (read)
            io_uring_cqe_seen(&r->ring, entry);
        mutex_unlock(&r->ring_lock);
        if (!read)
            return !found;
        int outcome = outcome_of(read, result);
        if (outcome == UNFINISHED)
            submit(r, read);
        else
            read->done(read->context, outcome);
    }
}

static void collect(void *context)
{
    reader *r = context;
    while (take_results(r))
        poll(&(struct pollfd){r->ring.ring_fd, POLLIN, 0}, 1, -1);
}

void reader_poll(reader *r)
{
    if (r->has_ring)
        take_results(r);
}

reader *reader_new(bool may_use_ring, error *err)
{
    reader *r = calloc(1, sizeof *r);
    if (!r) {
        error_write(err, "out of memory");
        return NULL;
    }
    mutex_start(&r->ring_lock);
    r->has_ring = may_use_ring && !io_uring_queue_init(READER_DEPTH, &r->ring, 0);
    r->threads = work_queue_new(r->has_ring ? 1 : THREADS_WITHOUT_RING, err);
    if (!r->threads) {
        reader_free(r);
        return NULL;
    }
    r->collecting = (queued_task){.run = collect, .context = r};
    if (r->has_ring)
        work_queue_add(r->threads, &r->collecting);
    return r;
}

void reader_free(reader *r)
{
    if (!r)
        return;
    if (r->has_ring && r->threads)
        submit(r, NULL);
    work_queue_free(r->threads);
    if (r->has_ring)
        io_uring_queue_exit(&r->ring);
    mutex_end(&r->ring_lock);
    free(r);
}

void reader_start(reader *r, disk_read *read)
{
    read->got = 0;
    read->work = (queued_task){.run = read_by_thread, .context = read};
    if (r->has_ring)
        submit(r, read);
    else
        work_queue_add(r->threads, &read->work);
}

const char *reader_failure_text(int failure)
{
    return failure == READ_CUT_SHORT ? "the file ends too soon" : strerror(failure);
}
