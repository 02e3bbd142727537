/* reader.c - overlapped reads, each on a thread that waits for it.
 *
 * A completion port would not do: a file can join only one, for good, and a model's files outlive
 * their readers. A read from the cache would also be copied by the thread that starts it. */
#include "base/reader.h"

#include <assert.h>
#include <stdlib.h>

#include "base/os/windows/win32.h"

struct reader {
    work_queue *threads;
};

int read_and_wait(disk_read *read)
{
    /* Windows refuses any other read, but Wine does not. */
    assert(((uintptr_t)read->to | read->offset | read->bytes) % DISK_PAGE == 0);
    HANDLE file = handle_of(read->descriptor);
    OVERLAPPED place = {.Offset = (DWORD)read->offset,
                        .OffsetHigh = (DWORD)(read->offset >> 32),
                        .hEvent = CreateEventW(NULL, true, false, NULL)};
    DWORD got = 0;
    bool ok = place.hEvent &&
              (ReadFile(file, read->to, (DWORD)read->bytes, NULL, &place) ||
               GetLastError() == ERROR_IO_PENDING) &&
              GetOverlappedResult(file, &place, &got, true);
    DWORD failure = ok || GetLastError() == ERROR_HANDLE_EOF ? 0 : GetLastError();
    if (place.hEvent)
        CloseHandle(place.hEvent);
    return failure ? (int)failure : got < read->needed ? READ_CUT_SHORT : 0;
}

static void read_by_thread(void *context)
{
    disk_read *read = context;
    read->done(read->context, read_and_wait(read));
}

reader *reader_new(bool may_use_ring, error *err)
{
    (void)may_use_ring;
    reader *r = calloc(1, sizeof *r);
    if (!r)
        error_write(err, "out of memory");
    else if ((r->threads = work_queue_new(WORK_QUEUE_MAX_THREADS, err)))
        return r;
    free(r);
    return NULL;
}

void reader_free(reader *r)
{
    if (r)
        work_queue_free(r->threads);
    free(r);
}

void reader_start(reader *r, disk_read *read)
{
    read->work = (queued_task){.run = read_by_thread, .context = read};
    work_queue_add(r->threads, &read->work);
}

void reader_poll(reader *r)
{
    (void)r;
    thread_yield(); /* a reading thread may be waiting for this processor */
}

const char *reader_failure_text(int failure)
{
    return failure == READ_CUT_SHORT ? "the file ends too soon" : failure_text((DWORD)failure);
}
