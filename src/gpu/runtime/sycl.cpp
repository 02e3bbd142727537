/* sycl.cpp - the GPU runtime on SYCL, for Intel cards. Its exceptions become the kept fault. */
#include <chrono>
#include <optional>
#include <unordered_map>

#include "gpu/runtime/sycl_kernel.h"

namespace oneapi = sycl::ext::oneapi::experimental;
namespace about = sycl::info::device;

#define ADDRESS(name, needs) COMPILES(needs) ? &kernel_##name : nullptr,
static const sycl_kernel *const kernels[] = {KERNELS(ADDRESS)};

struct recorded_launch {
    gpu_launch launch;
    std::vector<char> args;
};

struct gpu_graph {
    std::vector<recorded_launch> launches;
    std::optional<oneapi::command_graph<oneapi::graph_state::executable>> whole;
};

struct gpu {
    sycl::device card;
    std::vector<sycl::queue> queues;
    std::unordered_map<void *, size_t> held; /* on the card */
    std::vector<std::pair<uint64_t *, sycl::event>> stamps_due;
    std::unique_ptr<gpu_graph> recording;
    uint32_t poll_ns;
    std::string fault;
};

template <typename Work> static bool guarded(gpu *g, Work work)
{
    try {
        if (g->fault.empty())
            work();
    } catch (const std::exception &fault) {
        g->fault = fault.what();
    }
    return g->fault.empty();
}

/* ---- Opening */

static sycl::queue new_queue(const gpu *g, bool timed)
{
    auto rethrow = [](const sycl::exception_list &faults) {
        for (const std::exception_ptr &fault : faults)
            std::rethrow_exception(fault);
    };
    sycl::property::queue::in_order in_order;
    if (timed)
        return sycl::queue(g->card, rethrow, {in_order, sycl::property::queue::enable_profiling()});
    return sycl::queue(g->card, rethrow, {in_order});
}

/* Level Zero's cards, or else OpenCL's, which are the same ones again; or any devices that the user
 * has named. */
static std::vector<sycl::device> all_cards()
{
    /* The experts' slots are one block, and without this a block ends at 4 GB. */
    setenv("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "1", false);
    setenv("ZES_ENABLE_SYSMAN", "1", false); /* or the driver does not tell its free memory */
    if (getenv("ONEAPI_DEVICE_SELECTOR"))
        return sycl::device::get_devices();
    std::vector<sycl::device> cards = sycl::device::get_devices(sycl::info::device_type::gpu), best;
    std::copy_if(cards.begin(), cards.end(), std::back_inserter(best),
                 [](const sycl::device &card) {
                     return card.get_backend() == sycl::backend::ext_oneapi_level_zero;
                 });
    return best.empty() ? cards : best;
}

static int sycl_list(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes)
{
    snprintf(why, why_bytes, "no Intel card was found; is its Level Zero driver installed?");
    try {
        std::vector<sycl::device> all = all_cards();
        int count = MIN((int)all.size(), (int)MODULE_MAX_CARDS);
        for (int i = 0; i < count; i++) {
            snprintf(cards[i].name, sizeof cards[i].name, "%s",
                     all[i].get_info<about::name>().c_str());
            cards[i].vram_bytes = all[i].get_info<about::global_mem_size>();
#pragma clang diagnostic push /* no aspect has taken its place */
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
            cards[i].integrated = all[i].get_info<about::host_unified_memory>();
#pragma clang diagnostic pop
        }
        return count;
    } catch (const std::exception &fault) {
        snprintf(why, why_bytes, "%s", fault.what());
        return 0;
    }
}

static void check_card(const sycl::device &card)
{
    auto require = [&](bool has, const std::string &what) {
        if (!has)
            throw std::runtime_error(card.get_info<about::name>() + " lacks " + what);
    };
    auto widths = card.get_info<about::sub_group_sizes>();
    require(std::count(widths.begin(), widths.end(), LANES),
            "sub-groups of " + std::to_string(LANES));
    require(card.get_info<about::max_work_group_size>() >= WIDE_THREADS, "large work-groups");
    require(card.get_info<about::local_mem_size>() >= 64 << 10, "64 KiB of shared memory");
    require(card.has(sycl::aspect::fp16), "16-bit floats");
    require(card.has(sycl::aspect::atomic64), "64-bit atomics");
    require(card.has(sycl::aspect::usm_host_allocations), "access to the host's memory");
}

/* Intel's cards are numbered by their generation, from bit 30 up. */
static const char *architecture_of(const sycl::device &card)
{
    if (!card.is_gpu())
        return "sycl_cpu";
    uint64_t generation = (uint64_t)card.get_info<oneapi::info::device::architecture>() >> 30;
    return generation == 30 ? "xe3" : generation == 20 ? "xe2" : "xe";
}

static void describe(const sycl::device &card, gpu_facts *facts)
{
    namespace intel = sycl::ext::intel::info::device;
    int units = (int)card.get_info<about::max_compute_units>();
    bool grouped = card.is_gpu() && card.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice);
    *facts = {};
    facts->lanes = LANES;
    facts->features = SYCL_FEATURES;
    facts->processors =
        grouped ? units / (int)card.get_info<intel::gpu_eu_count_per_subslice>() : units;
    facts->smem_bytes =
        (int)MIN(card.get_info<about::local_mem_size>(), 128 << 10) - (int)sizeof(smem_line);
    if (card.has(sycl::aspect::ext_intel_pci_address))
        snprintf(facts->pci_address, sizeof facts->pci_address, "%s",
                 card.get_info<intel::pci_address>().c_str());
    snprintf(facts->name, sizeof facts->name, "%.70s (SYCL, %d lanes)",
             card.get_info<about::name>().c_str(), LANES);
    snprintf(facts->architecture, sizeof facts->architecture, "%s", architecture_of(card));
    snprintf(facts->driver, sizeof facts->driver, "%s %s",
             card.get_platform().get_info<sycl::info::platform::name>().c_str(),
             card.get_info<about::driver_version>().c_str());
}

/* The shortest of a few rounds, so that a deadline errs on the late side. */
static uint32_t time_poll(sycl::queue &queue)
{
    const uint64_t polls = 20000;
    uint32_t *flag = sycl::malloc_host<uint32_t>(1, queue);
    if (!flag)
        throw std::bad_alloc();
    *flag = 0;
    auto best = std::chrono::steady_clock::duration::max();
    for (int round = 0; round < 3; round++) {
        auto start = std::chrono::steady_clock::now();
        queue.parallel_for<class hearth_poll>(
            sycl::nd_range<3>({1, 1, 1}, {1, 1, 1}), [=](sycl::nd_item<3>) {
                launched()->poll_ns = 1;
                for (uint64_t first = poll_clock_ns();
                     !load_acquire(flag) && poll_clock_ns() - first < polls;)
                    continue;
            });
        queue.wait_and_throw();
        best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    sycl::free(flag, queue);
    return (uint32_t)MAX(std::chrono::nanoseconds(best).count() / polls, 1);
}

static gpu *sycl_open(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    try {
        auto g = std::unique_ptr<gpu>(new gpu{all_cards().at(index)});
        check_card(g->card);
        if (g->card.get_backend() == sycl::backend::ext_oneapi_level_zero)
            setenv("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS",
                   "-ze-opt-greater-than-4GB-buffer-required "
                   "-ze-intel-enable-auto-large-GRF-mode", /* the GEMMs need the registers */
                   false);
        describe(g->card, facts);
        g->queues = {new_queue(g.get(), false), new_queue(g.get(), false)};
        g->poll_ns = time_poll(g->queues[QUEUE_MAIN]);
        return g.release();
    } catch (const std::exception &fault) {
        snprintf(why, why_bytes, "%s", fault.what());
        return NULL;
    }
}

static void sycl_close(gpu *g, bool)
{
    delete g;
}

static const char *sycl_fault(gpu *g)
{
    return g->fault.empty() ? NULL : g->fault.c_str();
}

/* ---- Queues */

static void sycl_copy(gpu *g, device_queue queue, void *to, const void *from, size_t bytes)
{
    guarded(g, [&] { g->queues[queue].memcpy(to, from, bytes); });
}

static void sycl_clear(gpu *g, void *memory, size_t bytes)
{
    guarded(g, [&] { g->queues[QUEUE_MAIN].memset(memory, 0, bytes); });
}

static void sycl_follow(gpu *g, device_queue queue)
{
    guarded(g, [&] {
        g->queues[queue].ext_oneapi_submit_barrier({g->queues[!queue].ext_oneapi_submit_barrier()});
    });
}

static bool sycl_idle(gpu *g, device_queue queue)
{
    bool idle = false;
    return guarded(g, [&] { idle = g->queues[queue].ext_oneapi_empty(); }) && idle;
}

static void sycl_wait(gpu *g, device_queue queue)
{
    guarded(g, [&] {
        g->queues[queue].wait_and_throw();
        if (queue != QUEUE_MAIN)
            return;
        for (const auto &[stamp, event] : std::exchange(g->stamps_due, {})) {
            uint64_t start = event.get_profiling_info<sycl::info::event_profiling::command_start>();
            g->queues[queue].copy(&start, stamp, 1).wait_and_throw();
        }
    });
}

static sycl::event submit(gpu *g, const gpu_launch &l)
{
    return g->queues[QUEUE_MAIN].submit(
        [&](sycl::handler &handler) { kernels[l.kernel]->submit(handler, l, g->poll_ns); });
}

/* Timing slows a queue, so it begins with the first stamp. */
static void submit_stamped(gpu *g, const gpu_launch &l)
{
    sycl::queue &queue = g->queues[QUEUE_MAIN];
    if (!queue.has_property<sycl::property::queue::enable_profiling>()) {
        queue.wait_and_throw();
        queue = new_queue(g, true);
    }
    g->stamps_due.emplace_back(l.stamp, submit(g, l));
}

static void sycl_launch(gpu *g, const gpu_launch *l)
{
    guarded(g, [&] {
        const char *args = (const char *)l->args;
        if (g->recording) {
            g->recording->launches.push_back({*l, {args, args + kernels[l->kernel]->args_bytes}});
            recorded_launch &kept = g->recording->launches.back();
            kept.launch.args = kept.args.data();
        } else if (l->stamp) {
            submit_stamped(g, *l);
        } else {
            submit(g, *l);
        }
    });
}

/* ---- Graphs. Where a device has none, or each kernel's event is wanted, the list is replayed. */

static void sycl_record(gpu *g)
{
    guarded(g, [&] { g->recording = std::make_unique<gpu_graph>(); });
}

static gpu_graph *sycl_end_record(gpu *g)
{
    std::unique_ptr<gpu_graph> graph = std::move(g->recording);
    guarded(g, [&] {
        if (!g->card.has(sycl::aspect::ext_oneapi_limited_graph) || graph->launches.empty() ||
            graph->launches[0].launch.stamp)
            return;
        oneapi::command_graph growing(g->queues[QUEUE_MAIN]);
        growing.begin_recording(g->queues[QUEUE_MAIN]);
        for (const recorded_launch &kept : graph->launches)
            submit(g, kept.launch);
        growing.end_recording();
        graph->whole = growing.finalize();
    });
    return graph.release();
}

static void sycl_replay(gpu *g, gpu_graph *graph)
{
    if (graph->whole)
        guarded(g, [&] { g->queues[QUEUE_MAIN].ext_oneapi_graph(*graph->whole); });
    else
        for (const recorded_launch &kept : graph->launches)
            sycl_launch(g, &kept.launch);
}

static void sycl_drop(gpu *, gpu_graph *graph)
{
    delete graph;
}

/* ---- Memory */

static void sycl_memory(gpu *g, size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = 0;
    guarded(g, [&] {
        *free_bytes = *total_bytes = g->card.get_info<about::global_mem_size>();
        for (const auto &[memory, bytes] : g->held)
            *free_bytes -= MIN(bytes, *free_bytes);
        if (g->card.has(sycl::aspect::ext_intel_free_memory))
            *free_bytes = std::min<size_t>(
                *free_bytes, g->card.get_info<sycl::ext::intel::info::device::free_memory>());
    });
}

static void *sycl_alloc(gpu *g, size_t bytes, bool pinned)
{
    void *memory = NULL;
    guarded(g, [&] {
        memory = sycl::aligned_alloc(sizeof(smem_line), bytes, g->queues[QUEUE_MAIN],
                                     pinned ? sycl::usm::alloc::host : sycl::usm::alloc::device);
        if (!memory)
            return;
        g->held[memory] = pinned ? 0 : bytes;
        g->queues[QUEUE_MAIN].memset(memory, 0, bytes).wait_and_throw();
    });
    return memory;
}

static void sycl_release(gpu *g, void *memory, bool)
{
    g->held.erase(memory);
    guarded(g, [&] { sycl::free(memory, g->queues[QUEUE_MAIN]); });
}

/* SYCL cannot pin pages that it did not allocate. Its CPU device reads any. */
static const uint8_t *sycl_pin(gpu *g, const uint8_t *pages, size_t, bool)
{
    return g->card.is_cpu() ? pages : NULL;
}

static void sycl_unpin(gpu *, const uint8_t *)
{
}

extern "C" __attribute__((visibility("default"))) const gpu_runtime hearth_gpu_runtime = {
    GPU_RUNTIME_VERSION, sycl_list,   sycl_open,       sycl_close,  sycl_fault,
    sycl_memory,         sycl_alloc,  sycl_release,    sycl_pin,    sycl_unpin,
    sycl_copy,           sycl_clear,  sycl_launch,     sycl_follow, sycl_idle,
    sycl_wait,           sycl_record, sycl_end_record, sycl_replay, sycl_drop};
