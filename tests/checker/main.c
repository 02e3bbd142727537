/* main.c - the kernel checker: compares every kernel with its plain twin, or times it. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/process.h"
#include "base/system.h"
#include "checker.h"
#include "format/half.h"

static const struct {
    suite *check, *time;
} suites[] = {
    {check_cpu, time_cpu},
    {check_cpu_lanewise, NULL},
    {check_gpu_matmul, time_gpu_matmul},
    {check_gpu_experts, time_gpu_experts},
    {check_gpu_rows, NULL},
    {check_gpu_state, time_gpu_state},
    {check_gpu_vision, NULL},
    {check_gpu_variants, NULL},
};

static check_options options = {.filter = "", .threads = 1};
static char case_name[128], outer_name[128]; /* the second is empty, but for run_within_case */
static const char *inner_filter;
static bool case_failed;
static int cases, failures;

bool case_begin(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(case_name, sizeof case_name, format, arguments);
    va_end(arguments);
    if (!strstr(case_name, inner_filter ? inner_filter : options.filter))
        return false;
    uint64_t seed = 0;
    for (const char *c = case_name; *c; c++)
        seed = seed * 131 + (uint8_t)*c;
    random_restart(seed);
    case_failed = false;
    cases++;
    return true;
}

bool checked_device_is_emulated(void)
{
    return !strncmp(options.device, "emu", 3);
}

void run_within_case(suite *run, const check_options *given, const char *filter)
{
    memcpy(outer_name, case_name, sizeof outer_name);
    inner_filter = filter;
    run(given);
    inner_filter = NULL;
    memcpy(case_name, outer_name, sizeof case_name);
    outer_name[0] = 0;
    case_failed = false;
}

static void print_line(const char *label, const char *format, va_list arguments)
{
    printf("%s%s%s%-36s ", label, outer_name, outer_name[0] ? ": " : "", case_name);
    vprintf(format, arguments);
    printf("\n");
    fflush(stdout);
}

void case_fail(const char *format, ...)
{
    if (case_failed)
        return;
    case_failed = true;
    failures++;
    va_list arguments;
    va_start(arguments, format);
    print_line("FAILED ", format, arguments);
    va_end(arguments);
}

void case_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

bool expect_floats(const char *what, const float *got, const float *want, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (bits_of(got[i]) != bits_of(want[i]) && !(isnan(got[i]) && isnan(want[i]))) {
            case_fail("%s: value %zu is %a, not %a", what, i, got[i], want[i]);
            return false;
        }
    }
    return true;
}

bool expect_sums(const char *what, const int64_t *got, const int64_t *want, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (got[i] != want[i]) {
            case_fail("%s: sum %zu is %" PRId64 ", not %" PRId64, what, i, got[i], want[i]);
            return false;
        }
    }
    return true;
}

static bool read_options(char **argv)
{
    const char *device = environment("HEARTH_TEST_DEVICE");
    options.device = device ? device : "emu";
    bool small = false;
    for (; *argv; argv++) {
        if (!strcmp(*argv, "--time"))
            options.time = true;
        else if (!strcmp(*argv, "--full"))
            options.full = true;
        else if (!strcmp(*argv, "--small"))
            small = true;
        else if (!strcmp(*argv, "--device") && argv[1])
            options.device = *++argv;
        else if (!strcmp(*argv, "--threads") && argv[1])
            options.threads = (int)strtol(*++argv, NULL, 10);
        else if (**argv != '-' && !*options.filter)
            options.filter = *argv;
        else
            return false;
    }
    options.full = options.full || (!small && !checked_device_is_emulated());
    return options.threads > 0;
}

int main(int argc, char **argv)
{
    process_start();
    if (argc < 1 || !read_options(argv + 1)) {
        fprintf(stderr, "usage: checker [--time] [--full | --small] [--device NAME] [--threads N] "
                        "[PART-OF-A-NAME]\n");
        return 2;
    }
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (!options.time || suites[i].time)
            (options.time ? suites[i].time : suites[i].check)(&options);
    printf("%d cases, %d failed\n", cases, failures);
    return failures || !cases;
}
