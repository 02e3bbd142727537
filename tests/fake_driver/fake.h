/* fake.h - NVIDIA's driver library, over the emulator, as strict as the real one is under Windows.
 * Work waits until someone asks after it, and a call that breaks a rule stops the program.
 *
 *   FAKE_CARDS         each card's MiB, as in "8192,4096"; or 0 for none
 *   FAKE_ARCHITECTURE  such as 86. The images have no code for one below 75
 *   FAKE_VERSION       such as 13000, for CUDA 13.0
 *   FAKE_PIN_KIB       it pins only so much, and no read-only page
 *   FAKE_WATCHDOG_MS   a kernel that takes longer ends its context's work
 *   FAKE_FAILS         the name of a call that always fails
 *   FAKE_LOG           a file that gets, at the end, a line of counts for each card's last context
 */
#pragma once
#include "gpu/runtime/driver_api.h"
#include "gpu/runtime/emu_fibres.h"

#define EXPORT __attribute__((visibility("default")))
#define DECLARE_COMMON(name, cuda, hip, parameters) EXPORT driver_status cuda parameters;
#define DECLARE_OWN(result, name, parameters) EXPORT result name parameters;
COMMON_CALLS(DECLARE_COMMON)
CUDA_CALLS(DECLARE_OWN)

enum {
    STATUS_INVALID_VALUE = 1,
    STATUS_NO_MEMORY = 2,
    STATUS_TIMEOUT = 702,
    STATUS_NOT_SUPPORTED = 801,
    STATUS_UNKNOWN = 999,
};

enum { STREAMS = QUEUE_COUNT + 1 }; /* made in the order of the queues, and then for a branch */

struct driver_function_ {
    driver_context context;
    kernel_id kernel;
    int most_smem_bytes;
    bool has_run;
};

struct driver_context_ {
    int card, users;
    int objects; /* modules, streams, events, graphs and memory */
    size_t vram_used;
    emu_machine *machine;
    driver_status fault; /* which lasts */
    driver_stream streams[STREAMS], unflushed;
    struct driver_function_ functions[KERNEL_COUNT];
    long launches, early_launches, branched, replays, side_copies;
};

/* cards.c */
double setting(const char *name, double otherwise);
size_t card_bytes(int card);
int smem_bytes(void);
void require(bool rule, const char *otherwise);
void *new_object(size_t bytes); /* zeroed, and counted for the current context */
void free_object(void *object);
driver_context current_context(void);
driver_status enter(const char *call); /* what any call with a context does first */
#define ENTER()                                \
    do {                                       \
        driver_status fault = enter(__func__); \
        if (fault)                             \
            return fault;                      \
    } while (0)

/* memory.c */
typedef enum { PAGEABLE, PINNED, SECOND_ADDRESS, OWN_VRAM, OTHERS_VRAM } address_kind;
address_kind kind_of(const void *start, size_t bytes);

/* streams.c */
void finish_all(driver_context context);

/* Makes the pages appear at another address too, where the system can. */
uint8_t *second_address_open(uint8_t *pages, size_t bytes, bool writable);
void second_address_close(uint8_t *second, uint8_t *pages, size_t bytes, bool writable);
