/* streams.c - the fake driver's streams, events and graphs. Work is done as late as a real driver
 * may do it: when someone waits for it, or has asked twice. A graph runs at the first asking. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fake.h"

#define DECLARE(name, needs) extern const emu_kernel kernel_##name;
#define ADDRESS(name, needs) &kernel_##name,
KERNELS(DECLARE)
static const emu_kernel *const kernels[] = {KERNELS(ADDRESS)};

static const size_t FIRST_LAUNCH_BYTES = 64 << 10; /* of VRAM, for each kernel */

struct driver_event_ {
    driver_context context;
    driver_stream stream;
    long commands; /* that it held when the event was recorded */
};

typedef struct command {
    struct command *next;
    enum { LAUNCH, COPY, FILL, WAIT } kind;
    gpu_launch launch;
    struct driver_event_ event;
    void *to;
    const void *from; /* or NULL, for `payload` */
    size_t bytes, payload_bytes;
    _Alignas(16) char payload[];
} command;

typedef struct {
    command *first, *last;
} command_list;

struct driver_graph_ {
    command_list commands;
    driver_stream branch; /* that has yet to be joined */
};

struct driver_executable_ {
    driver_context context;
    command_list commands;
};

struct driver_stream_ {
    driver_context context;
    command_list waiting;
    long added, done;
    bool was_asked;
    driver_graph capture;
};

static void append(command_list *list, const command *model, const void *payload)
{
    command *c = malloc(sizeof *c + model->payload_bytes);
    require(c, "out of memory");
    *c = *model;
    c->next = NULL;
    if (payload)
        memcpy(c->payload, payload, c->payload_bytes);
    *(list->first ? &list->last->next : &list->first) = c;
    list->last = c;
}

static void forget_first(command_list *list)
{
    command *c = list->first;
    list->first = c->next;
    free(c);
}

static void check_stream(driver_stream stream)
{
    require(stream && stream->context == current_context(), "a stream of another context");
}

static void add(driver_stream stream, const command *c, const void *payload)
{
    check_stream(stream);
    require(!stream->capture || c->kind == LAUNCH, "only launches are captured");
    append(stream->capture ? &stream->capture->commands : &stream->waiting, c, payload);
    stream->added += !stream->capture;
    stream->was_asked = false;
}

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static void run_kernel(driver_context context, command *c)
{
    double start = milliseconds();
    c->launch.args = c->payload;
    emu_run(context->machine, kernels[c->launch.kernel], &c->launch);
    if (milliseconds() - start > setting("FAKE_WATCHDOG_MS", INFINITY))
        context->fault = STATUS_TIMEOUT;
}

static void run_until(driver_stream stream, long commands)
{
    for (; stream->done < commands; stream->done++, forget_first(&stream->waiting)) {
        command *c = stream->waiting.first;
        if (stream->context->fault)
            continue;
        if (c->kind == LAUNCH)
            run_kernel(stream->context, c);
        else if (c->kind == COPY)
            memcpy(c->to, c->from ? c->from : c->payload, c->bytes);
        else if (c->kind == FILL)
            memset(c->to, c->payload[0], c->bytes);
        else
            run_until(c->event.stream, c->event.commands);
    }
}

void finish_all(driver_context context)
{
    for (int i = 0; i < STREAMS; i++)
        if (context->streams[i])
            run_until(context->streams[i], context->streams[i]->added);
}

/* ---- Streams and events */

static driver_stream *place_of(driver_context context, driver_stream stream)
{
    driver_stream *place = context->streams;
    while (*place != stream)
        require(++place < context->streams + STREAMS, "a fourth stream");
    return place;
}

driver_status cuStreamCreate(driver_stream *stream, unsigned flags)
{
    ENTER();
    driver_context context = current_context();
    require(flags == STREAM_NON_BLOCKING, "a stream that waits for the default one");
    *stream = new_object(sizeof **stream);
    (*stream)->context = context;
    *place_of(context, NULL) = *stream;
    return 0;
}

driver_status cuStreamDestroy_v2(driver_stream stream)
{
    check_stream(stream);
    finish_all(stream->context);
    *place_of(stream->context, stream) = NULL;
    free_object(stream);
    return 0;
}

driver_status cuStreamSynchronize(driver_stream stream)
{
    ENTER();
    check_stream(stream);
    require(!stream->capture, "waiting for a stream that is being captured");
    run_until(stream, stream->added);
    return stream->context->fault;
}

driver_status cuStreamQuery(driver_stream stream)
{
    check_stream(stream);
    if (stream->context->unflushed == stream)
        stream->context->unflushed = NULL;
    ENTER();
    require(!stream->capture, "asking after a stream that is being captured");
    if (stream->was_asked)
        run_until(stream, stream->added);
    stream->was_asked = true;
    return stream->waiting.first ? STATUS_NOT_READY : stream->context->fault;
}

driver_status cuEventCreate(driver_event *event, unsigned flags)
{
    ENTER();
    require(flags == EVENT_WITHOUT_TIME, "an event that takes the time");
    *event = new_object(sizeof **event);
    (*event)->context = current_context();
    return 0;
}

driver_status cuEventDestroy_v2(driver_event event)
{
    require(event->context == current_context(), "an event of another context");
    free_object(event);
    return 0;
}

driver_status cuEventRecord(driver_event event, driver_stream stream)
{
    ENTER();
    check_stream(stream);
    require(event->context == stream->context, "an event of another context");
    event->stream = stream;
    event->commands = stream->added;
    return 0;
}

/* A branch's launches go into the graph's one list, which is an order that they may run in. */
static void wait_in_capture(driver_stream follower, driver_stream leader)
{
    driver_graph graph = leader->capture;
    check_stream(follower);
    require(!follower->capture || follower->capture == graph, "a wait for another capture");
    if (leader == graph->branch) {
        graph->branch->capture = NULL;
        graph->branch = NULL;
    } else {
        graph->branch = follower;
        follower->capture = graph;
    }
}

driver_status cuStreamWaitEvent(driver_stream stream, driver_event event, unsigned flags)
{
    ENTER();
    if (event->stream && event->stream->capture)
        wait_in_capture(stream, event->stream);
    else if (event->stream)
        add(stream, &(command){.kind = WAIT, .event = *event}, NULL);
    return flags ? STATUS_INVALID_VALUE : 0;
}

/* ---- Copies */

static void add_copy(driver_stream stream, void *to, const void *from, size_t bytes, bool at_once)
{
    command c = {.kind = COPY, .to = to, .from = at_once ? NULL : from, .bytes = bytes};
    c.payload_bytes = at_once ? bytes : 0;
    add(stream, &c, at_once ? from : NULL);
    if (stream == stream->context->streams[QUEUE_SIDE]) {
        stream->context->unflushed = stream;
        stream->context->side_copies++;
    }
}

/* Pageable RAM is read before the call returns. */
driver_status cuMemcpyHtoDAsync_v2(card_address to, copy_source from, size_t bytes,
                                   driver_stream stream)
{
    ENTER();
    address_kind source = kind_of(from, bytes);
    require(kind_of(to, bytes) == OWN_VRAM && source <= PINNED, "a copy in another direction");
    add_copy(stream, to, from, bytes, source == PAGEABLE);
    return 0;
}

/* And it is written before the call returns. */
driver_status cuMemcpyDtoHAsync_v2(void *to, card_address from, size_t bytes, driver_stream stream)
{
    ENTER();
    address_kind target = kind_of(to, bytes);
    require(kind_of(from, bytes) == OWN_VRAM && target <= PINNED, "a copy in another direction");
    add_copy(stream, to, from, bytes, false);
    if (target == PAGEABLE)
        run_until(stream, stream->added);
    return 0;
}

driver_status cuMemcpyDtoDAsync_v2(card_address to, card_address from, size_t bytes,
                                   driver_stream stream)
{
    ENTER();
    require(kind_of(to, bytes) == OWN_VRAM && kind_of(from, bytes) == OWN_VRAM,
            "a copy in another direction");
    add_copy(stream, to, from, bytes, false);
    return 0;
}

driver_status cuMemsetD8Async(card_address memory, unsigned char value, size_t bytes,
                              driver_stream stream)
{
    ENTER();
    address_kind kind = kind_of(memory, bytes);
    require(kind != PAGEABLE && kind != OTHERS_VRAM, "filling what the card cannot reach");
    add(stream, &(command){.kind = FILL, .to = memory, .bytes = bytes, .payload_bytes = 1}, &value);
    return 0;
}

/* ---- Launches and graphs */

driver_status cuLaunchKernelEx(const cuda_launch_config *config, driver_function function,
                               void **arguments, void **extra)
{
    ENTER();
    driver_context context = current_context();
    require(function->context == context && !extra, "a kernel of another context");
    if ((int)config->smem_bytes > function->most_smem_bytes)
        return STATUS_INVALID_VALUE;
    context->vram_used += function->has_run ? 0 : FIRST_LAUNCH_BYTES;
    function->has_run = true;
    if (config->threads[2] > 1) /* see cuda_kernel.h */
        return 0;
    context->launches++;
    context->branched += config->stream == context->streams[QUEUE_COUNT];
    context->early_launches += config->n_attributes == 1 &&
                               config->attributes->id == CUDA_START_EARLY &&
                               config->attributes->value.allowed;
    command c = {.kind = LAUNCH, .payload_bytes = kernels[function->kernel]->args_bytes};
    c.launch = (gpu_launch){
        .kernel = function->kernel,
        .groups = {(int)config->groups[0], (int)config->groups[1], (int)config->groups[2]},
        .threads = (int)(config->threads[0] * config->threads[1]),
        .smem_bytes = (int)config->smem_bytes,
        .stamp = *(uint64_t **)arguments[1]};
    add(config->stream, &c, arguments[0]);
    return 0;
}

driver_status cuStreamBeginCapture_v2(driver_stream stream, capture_mode mode)
{
    ENTER();
    check_stream(stream);
    require(!stream->capture && mode == CAPTURE_RELAXED, "a capture within a capture");
    stream->capture = new_object(sizeof *stream->capture);
    return 0;
}

driver_status cuStreamEndCapture(driver_stream stream, driver_graph *graph)
{
    check_stream(stream);
    *graph = stream->capture;
    require(!*graph || !(*graph)->branch || stream->context->fault || getenv("FAKE_FAILS"),
            "a branch was not joined");
    stream->capture = NULL;
    driver_status status = *graph ? enter(__func__) : STATUS_INVALID_VALUE;
    if (status && *graph)
        cuGraphDestroy(*graph);
    return status;
}

driver_status cuGraphDestroy(driver_graph graph)
{
    while (graph->commands.first)
        forget_first(&graph->commands);
    free_object(graph);
    return 0;
}

driver_status cuGraphInstantiateWithFlags(driver_executable *executable, driver_graph graph,
                                          unsigned long long flags)
{
    ENTER();
    require(!flags, "a graph with flags");
    *executable = new_object(sizeof **executable);
    (*executable)->context = current_context();
    for (const command *c = graph->commands.first; c; c = c->next)
        append(&(*executable)->commands, c, c->payload);
    return 0;
}

driver_status cuGraphLaunch(driver_executable executable, driver_stream stream)
{
    ENTER();
    require(executable->context == current_context(), "a graph of another context");
    for (const command *c = executable->commands.first; c; c = c->next)
        add(stream, c, c->payload);
    stream->was_asked = true;
    stream->context->unflushed = stream;
    stream->context->replays++;
    return 0;
}

driver_status cuGraphExecDestroy(driver_executable executable)
{
    require(executable->context == current_context(), "a graph of another context");
    while (executable->commands.first)
        forget_first(&executable->commands);
    free_object(executable);
    return 0;
}
