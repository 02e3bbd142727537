/* failing_parts.c - in `hearth-scripted`, the part that TEST_FAILS names fails after a few rings of
 * the checked handshake:
 *
 *   ring       io_uring is forbidden, from the start
 *   read       the disk reports an error
 *   disk       a read never ends
 *   worker     the CPU takes a minute to answer
 *   question   the card's question never arrives whole
 *   answer     nor does the CPU's answer
 *   file       the file TEST_CUT loses its second half */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/reader.h"
#include "device/checked_message.h"
#include "wrap.h"

enum { SOUND_RINGS = 3 };

static atomic_int rings;

static bool is_named(const char *part)
{
    const char *named = getenv("TEST_FAILS");
    return named && !strcmp(named, part);
}

static bool fails(const char *part)
{
    return is_named(part) && rings >= SOUND_RINGS;
}

WRAP(reader *, reader_new, bool may_use_ring, error *err)
{
    return __real_reader_new(may_use_ring && !is_named("ring"), err);
}

WRAP(void, reader_start, reader *r, disk_read *read)
{
    if (fails("read"))
        read->descriptor = -1;
    if (!fails("disk"))
        __real_reader_start(r, read);
}

/* As the process exits, a driver frees its pinned memory, and the mailbox with it. */
static atomic_bool mailbox_is_gone;

static void end_driver(void)
{
    mailbox_is_gone = true;
    thread_sleep(0.05);
}

__attribute__((constructor)) static void start_driver(void)
{
    if (is_named("question"))
        atexit(end_driver);
}

WRAP(bool, message_is_whole, const checked_message *p, uint32_t ring)
{
    if (mailbox_is_gone)
        abort();
    return !fails("question") && __real_message_is_whole(p, ring);
}

WRAP(void, message_add_checksums, const checked_message *p, uint32_t ring)
{
    const char *path = getenv("TEST_CUT");
    struct stat file;
    if (++rings == SOUND_RINGS && is_named("file") && path && !stat(path, &file) &&
        truncate(path, file.st_size / 2))
        abort();
    if (fails("worker"))
        thread_sleep(60);
    __real_message_add_checksums(p, ring);
    if (fails("answer"))
        p->shared[0] ^= 1;
}
