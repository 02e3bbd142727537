/* handshake_test.c - the card posts words, and the CPU answers with their complements: at once,
 * late, torn or not at all. */
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "device/mailbox.h"
#include "gpu/internal.h"

enum { MOST_WORDS = 5 * PACKET_WORDS + 1, ROOM = MOST_WORDS + 3, UNTOUCHED = 0 };

static const double TIMEOUT = 1, SHORT_TIMEOUT = 0.02;

typedef enum {
    AT_ONCE,
    LATE,      /* the flag comes first */
    TORN,      /* half of the words come last */
    LOST_WORD, /* one never comes */
    LOST_CHECKSUMS,
    SILENT
} manner;

typedef struct {
    routing_state state;
    uint32_t miss_request[ROOM], reply[ROOM];
} card_side;

typedef struct {
    mailbox_head head;
    uint32_t checksums[2][ROOM / PACKET_WORDS + 2];
    _Alignas(8) uint32_t miss_request[ROOM], reply[ROOM];
    card_side copy;
} pinned_side;

typedef struct {
    gpu_device *g;
    work_queue *host;
    card_side *card;
    pinned_side *shared;

    uint32_t number;
    manner manner;
    checked_message miss_request, reply;
    bool arrived;
    int trailed; /* requests that were not whole when their flag was up */
} rig;

static uint32_t word_of(const rig *r, int index)
{
    return checksum_term(r->number, index) & ~1u;
}

static void write_reply(rig *r, int first, int end)
{
    for (int i = first; i < end; i++)
        r->reply.shared[i] = ~r->miss_request.shared[i];
}

static bool await_request(rig *r)
{
    bool trailed = false;
    for (double start = clock_seconds(); clock_seconds() - start < TIMEOUT; thread_yield()) {
        if (__atomic_load_n(&r->shared->head.asked, __ATOMIC_ACQUIRE) != r->number)
            continue;
        if (message_is_whole(&r->miss_request, r->number)) {
            r->trailed += trailed;
            return true;
        }
        trailed = true;
    }
    return false;
}

static void reply(void *context)
{
    const double DELAY_SECONDS = 0.002;
    rig *r = context;
    int words = r->reply.words, half = words / 2;
    r->arrived = await_request(r);
    if (!r->arrived || r->manner == SILENT)
        return;
    write_reply(r, 0, r->manner == LATE ? 0 : words);
    message_add_checksums(
        &r->reply, r->manner == LATE || r->manner == LOST_CHECKSUMS ? r->number - 1 : r->number);
    if (r->manner == TORN || r->manner == LOST_WORD)
        memset(r->reply.shared + half, 0,
               (size_t)(r->manner == TORN ? words - half : 1) * sizeof(uint32_t));
    mailbox_reply(&r->shared->head, r->number);
    if (r->manner == LATE || r->manner == TORN) {
        thread_sleep(DELAY_SECONDS);
        write_reply(r, 0, words);
    }
    if (r->manner == LATE)
        message_add_checksums(&r->reply, r->number);
}

/* Returns the seconds that it took. */
static double exchange(rig *r)
{
    gpu_device *g = r->g;
    card_side *card = r->card, *copy = &r->shared->copy;
    mailbox_head *head = &r->shared->head;
    double timeout = r->manner < LOST_WORD ? TIMEOUT : SHORT_TIMEOUT;
    post_args post = {.from = {card->miss_request},
                      .messages = {r->miss_request},
                      .state = &card->state,
                      .head = head};
    collect_args collect = {
        .reply = r->reply,
        .to = card->reply,
        .adds = false,
        .wait = {.state = &card->state, .head = head, .timeout_ns = (uint64_t)(timeout * 1e9)}};
    queued_task task = {.run = reply, .context = r};

    g->runtime->copy(g->card, QUEUE_MAIN, card, copy, sizeof *card);
    g->runtime->wait(g->card, QUEUE_MAIN);
    work_queue_add(r->host, &task);
    double start = clock_seconds();
    gpu_launch_kernel(g, KERNEL_post, (grid){.x = message_packets(&r->miss_request)}, PACKET_PAIRS,
                      0, &post);
    gpu_launch_kernel(g, KERNEL_collect, (grid){.x = message_packets(&r->reply)}, PACKET_PAIRS, 0,
                      &collect);
    g->runtime->wait(g->card, QUEUE_MAIN);
    double seconds = clock_seconds() - start;
    work_queue_wait(r->host);
    g->runtime->copy(g->card, QUEUE_MAIN, copy, card, sizeof *card);
    g->runtime->wait(g->card, QUEUE_MAIN);
    return seconds;
}

static bool judge(const rig *r, error *err)
{
    mail_fault fault = r->shared->head.fault;
    int words = r->reply.words;
    if (!r->arrived)
        return error_set(err, "a request of %d words did not reach the CPU whole", words);
    if (r->manner < LOST_WORD && fault != MAIL_SOUND)
        return error_set(err, "a reply of %d words did not reach the card whole", words);
    if (r->manner >= LOST_WORD && fault == MAIL_SOUND)
        return error_set(err, "the card did not notice that a reply was missing");
    for (int i = 0; i < ROOM; i++) {
        uint32_t got = r->shared->copy.reply[i];
        bool may_lack = i >= words || fault != MAIL_SOUND;
        if (!(i < words && got == ~word_of(r, i)) && !(may_lack && got == UNTOUCHED))
            return error_set(err, "word %d of a reply of %d was wrong", i, words);
    }
    return true;
}

/* `shifts` has a bit for each message that is not to be aligned. */
static bool try_exchange(rig *r, int words, int shifts, manner how, double *seconds, error *err)
{
    pinned_side *shared = r->shared;
    r->manner = how;
    r->miss_request =
        (checked_message){shared->miss_request + shifts % 2, shared->checksums[0], words};
    r->reply = (checked_message){shared->reply + shifts / 2, shared->checksums[1], words};
    shared->head.fault = MAIL_SOUND;
    shared->copy = (card_side){.state = {.asked = ++r->number, .waiting = 1}};
    for (int i = 0; i < words; i++)
        shared->copy.miss_request[i] = word_of(r, i);
    *seconds += exchange(r);
    return gpu_finish(&r->g->base, err) && judge(r, err);
}

static bool try_all(rig *r, double *seconds_a_ring, error *err)
{
    enum { REPEATS = 200 };
    static const int sizes[] = {1,         2, 3, PACKET_WORDS - 1, PACKET_WORDS, PACKET_WORDS + 1,
                                MOST_WORDS};
    double untimed = 0, timed = 0;
    for (int i = 0; i < 4 * (int)COUNT_OF(sizes); i++)
        for (manner how = AT_ONCE; how <= (i % 5 ? TORN : SILENT); how++)
            if (!try_exchange(r, sizes[i / 4], i % 4, how, &untimed, err))
                return false;
    for (int i = 0; i < REPEATS; i++)
        if (!try_exchange(r, PACKET_WORDS, 0, AT_ONCE, &timed, err))
            return false;
    *seconds_a_ring = timed / REPEATS;
    return !r->trailed || r->g->base.about.checked_handshake ||
           error_set(err,
                     "%d of %u requests came later than their flags, so this card needs "
                     "--checked-handshake on",
                     r->trailed, r->number);
}

bool gpu_test_handshake(device *d, double *seconds_a_ring, error *err)
{
    rig r = {.g = (gpu_device *)d};
    r.card = d->ops->alloc(d, MEMORY_DEVICE, sizeof *r.card, "a test", err);
    r.shared = r.card ? d->ops->alloc(d, MEMORY_PINNED, sizeof *r.shared, "a test", err) : NULL;
    r.host = r.shared ? work_queue_new(1, err) : NULL;
    bool sound = r.host && try_all(&r, seconds_a_ring, err);
    work_queue_free(r.host);
    return sound;
}
