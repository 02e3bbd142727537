/* doctor.c - `hearth doctor`: what this machine has, whether each device computes rightly, and a
 * report of both.
 *
 * The report is saved after every line, since a faulty card may take the process with it. The
 * kernel checker is a program of its own for the same reason. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "base/machine.h"
#include "base/process.h"
#include "base/system.h"
#include "cli/cli.h"
#include "cpu/cpu.h"
#include "device/card_defaults.h"
#include "gpu/find.h"
#include "gpu/gpu.h"
#include "instance/options.h"

typedef struct {
    const options *o;
    pool *workers;
    FILE *report;
    int failures;
} doctor;

__attribute__((format(printf, 3, 4))) static void say(doctor *dr, const char *label,
                                                      const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    FILE *outs[] = {stdout, dr->report};
    for (size_t i = 0; i < COUNT_OF(outs); i++) {
        fprintf(outs[i], "%-*s%s\n", *text ? 11 : 0, label, text);
        fflush(outs[i]);
    }
}

static void fail(doctor *dr, const char *label, const error *why)
{
    say(dr, label, "FAILED: %s", why->text);
    dr->failures++;
}

/* ---- The kernel checker */

static void relay(void *context, const char *line)
{
    say(context, "kernels", "%s", line);
}

/* Its cases are named "cpu/..." and "gpu/...". */
static void check_kernels(doctor *dr, const char *group, const char *module)
{
    char file[PATH_BYTES], program[PATH_BYTES], cases[PATH_BYTES];
    const char *only = dr->o->kernels ? dr->o->kernels : "";
    const char *arguments[] = {program, cases, module ? "--device" : NULL, module, NULL};
    error why;
    if (module && !*only)
        fputs("checking the kernels takes a few minutes; --kernels none leaves it out\n", stderr);
    if (!strcmp(only, "none"))
        say(dr, "kernels", "not checked");
    else if (!path_format(file, &why, "checker%s", PROGRAM_SUFFIX) ||
             !installed_path(file, program, &why) ||
             !path_format(cases, &why, "%s/%s", group, module ? only : "") ||
             !process_run(arguments, relay, dr, &why))
        fail(dr, "kernels", &why);
}

/* ---- The host */

static bool examine_host(doctor *dr, error *err)
{
    machine_facts facts = machine_describe();
    device *cpu = cpu_device_new(dr->workers, NULL, err);
    if (!cpu)
        return false;
    say(dr, "hearth", "%s", HEARTH_VERSION);
    say(dr, "system", "%s %s", system_name(), facts.kernel);
    say(dr, "processor", "%s; %d cores, %d threads", facts.processor, facts.cores, facts.threads);
    say(dr, "RAM", "%zu MiB, of which %zu are available", facts.ram_bytes / MIB,
        ram_available() / MIB);
    if (commit_available() != SIZE_MAX)
        say(dr, "commit", "%zu MiB are left of RAM and page file together; VRAM counts too",
            commit_available() / MIB);
    say(dr, "", "%s", "");
    say(dr, "cpu", "%s", cpu->about.name);
    say(dr, "rates", "memory %.1f GB/s", cpu_read_rate(dr->workers) * 1e-9);
    cpu->ops->free(cpu);
    if (is_one_of(dr->o->device, "auto|cpu"))
        check_kernels(dr, "cpu", NULL);
    return true;
}

/* ---- A card */

static const char *on_or_off(bool on)
{
    return on ? "on" : "off";
}

static void describe_allowance(doctor *dr, card_allowance allowed)
{
    if (allowed.pinned == SIZE_MAX)
        return;
    if (allowed.vram_left == SIZE_MAX)
        say(dr, "budgets", "not told; %zu MiB of pinned RAM are assumed", allowed.pinned / MIB);
    else
        say(dr, "budgets", "%zu MiB more of VRAM, and %zu MiB of pinned RAM",
            allowed.vram_left / MIB, allowed.pinned / MIB);
    say(dr, "scheduling", "by the card's hardware (HAGS): %s",
        allowed.hardware_scheduling ? allowed.hardware_scheduling : "not told");
}

static void describe_card(doctor *dr, const device *d, const card_defaults *row)
{
    say(dr, "driver", "%s; architecture %s", d->about.driver, d->about.architecture);
    say(dr, "VRAM", "hearth could have %zu MiB%s%s", d->about.vram_budget / MIB,
        d->about.integrated ? " of the system's RAM" : "",
        d->about.drives_screen ? "; the card drives a screen" : "");
    describe_allowance(dr, gpu_allowance(d));
    say(dr, "prompts", "--prefill %d (%s)", row->prompt.chunk, row->prompt.source);
    say(dr, "windows", "--graphs %s --lookahead %s --host-experts %s --checked-handshake %s (%s)",
        on_or_off(row->decode.graphs), on_or_off(row->decode.lookahead),
        on_or_off(row->decode.host_experts), on_or_off(row->decode.checked_handshake),
        row->decode.source);
}

static void test_rates(doctor *dr, device *d)
{
    device_rates rates;
    error why;
    if (gpu_test_rates(d, &rates, &why))
        say(dr, "rates", "memory %.1f GB/s, link %.1f GB/s", rates.memory * 1e-9,
            rates.pcie * 1e-9);
    else
        fail(dr, "rates", &why);
}

/* Only a graph waits for the CPU on the card, so without graphs a fault here is no failure. */
static void test_handshake(doctor *dr, device *d, const card_defaults *row)
{
    double seconds;
    error why;
    d->about.checked_handshake = row->decode.checked_handshake;
    if (gpu_test_handshake(d, &seconds, &why)) {
        say(dr, "handshake", "sound; %.1f us a ring", seconds * 1e6);
    } else if (row->decode.graphs) {
        fail(dr, "handshake", &why);
        say(dr, "", "run with --graphs off, with which no kernel waits");
    } else {
        say(dr, "handshake", "unsound, and not used by default: %s", why.text);
    }
}

static void report_unusable(doctor *dr, const char *label, const error *why, bool required)
{
    if (required)
        fail(dr, label, why);
    else
        say(dr, label, "not usable: %s", why->text);
}

static void examine_card(doctor *dr, const char *id, bool required)
{
    error why;
    device *d = gpu_device_new(id, NULL, 0, RESERVE_AUTO, &why);
    if (!d) {
        report_unusable(dr, id, &why, required);
        return;
    }
    const card_defaults *row = card_defaults_for(d->about.architecture, system_name());
    say(dr, id, "%s", d->about.name);
    describe_card(dr, d, row);
    test_rates(dr, d);
    test_handshake(dr, d, row);
    d->ops->free(d);
    check_kernels(dr, "gpu", id);
}

/* `wanted` is a module, or one of its cards. */
static void examine_cards(doctor *dr, const char *wanted, bool required)
{
    found_card cards[MAX_CARDS];
    error why;
    int count = cards_find(wanted, cards, &why);
    for (int i = 0; i < MAX(count, 1); i++) {
        say(dr, "", "%s", "");
        if (count)
            examine_card(dr, cards[i].id, required && !i);
        else
            report_unusable(dr, wanted, &why, required);
    }
}

static bool examine(doctor *dr, error *err)
{
    const char *chosen = dr->o->device;
    if (!examine_host(dr, err))
        return false;
    for (int i = 0; i < CARD_MODULES && !strcmp(chosen, "auto"); i++)
        examine_cards(dr, card_modules[i], false);
    EACH_PART(name, chosen, ',') {
        char one[32];
        snprintf(one, sizeof one, "%.*s", (int)name.length, name.data);
        if (!is_one_of(one, "auto|cpu"))
            examine_cards(dr, one, true);
    }
    say(dr, "", "%s", "");
    say(dr, "result", "%s", dr->failures ? "FAILED" : "every test passed");
    return true;
}

bool command_doctor(const options *o, error *err)
{
    const file_kind report = {.name = "a report", .start = "hearth     "};
    error why;
    doctor dr = {.o = o, .report = file_create(o->report, report, &why)};
    if (!dr.report)
        return error_set(err, "%s; --report names another file", why.text);
    dr.workers = pool_new(0, AFFINITY_AUTO, err);
    bool ok = dr.workers && examine(&dr, err);
    pool_free(dr.workers);
    bool written = !ferror(dr.report);
    if (fclose(dr.report) || !written)
        return error_set(err, "cannot write %s", o->report);
    if (ok && dr.failures)
        return error_set(err, "%d of the tests failed; please send us %s", dr.failures, o->report);
    if (ok)
        fprintf(stderr, "the report is in %s\n", o->report);
    return ok;
}
