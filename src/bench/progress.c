#include "bench/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "base/terminal.h"

static const double TERMINAL_SECONDS = 0.2, LOG_SECONDS = 10;

static struct {
    const char *what; /* NULL between stages */
    bool in_tokens;
    double started, shown;
    uint64_t first, done, total;
} stage;

static void print_bytes(double rate)
{
    bool is_large = stage.total >= 1000000000;
    double unit = is_large ? 1e9 : 1e6;
    fprintf(stderr, "%.2f of %.2f %s", (double)stage.done / unit, (double)stage.total / unit,
            is_large ? "GB" : "MB");
    if (rate > 0)
        fprintf(stderr, ", %.1f MB/s", rate / 1e6);
}

static void print_tokens(double rate)
{
    fprintf(stderr, "%" PRIu64 " of %" PRIu64 " tokens", stage.done, stage.total);
    if (rate > 0)
        fprintf(stderr, ", %.0f a second", rate);
}

static void print_line(double now)
{
    bool is_terminal = stream_is_terminal(stderr);
    double moved = (double)stage.done - (double)stage.first;
    double rate = now > stage.started ? moved / (now - stage.started) : 0;
    fprintf(stderr, "%s%s ", is_terminal ? "\r" : "", stage.what);
    (stage.in_tokens ? print_tokens : print_bytes)(rate);
    if (rate > 0 && stage.done < stage.total)
        fprintf(stderr, ", %.0f min left", (double)(stage.total - stage.done) / rate / 60 + 0.5);
    fputs(is_terminal ? "\033[K" : "\n", stderr);
    stage.shown = now;
}

static void advance(const char *what, bool in_tokens, uint64_t done, uint64_t total)
{
    double now = clock_seconds();
    if (!stage.what || strcmp(what, stage.what) != 0 || total != stage.total) {
        progress_end();
        stage.what = what;
        stage.in_tokens = in_tokens;
        stage.started = stage.shown = now;
        stage.first = done;
        stage.total = total;
    }
    stage.done = done;
    if (now - stage.shown >= (stream_is_terminal(stderr) ? TERMINAL_SECONDS : LOG_SECONDS))
        print_line(now);
}

void progress_show(const char *what, uint64_t bytes_done, uint64_t bytes_in_all)
{
    advance(what, false, bytes_done, bytes_in_all);
}

void progress_tokens(const char *what, uint64_t done, uint64_t in_all)
{
    advance(what, true, done, in_all);
}

/* A stage too short to have been shown ends in silence. */
void progress_end(void)
{
    if (stage.what && stage.shown > stage.started) {
        print_line(clock_seconds());
        if (stream_is_terminal(stderr))
            fputc('\n', stderr);
    }
    stage.what = NULL;
}

void progress_log(const char *line)
{
    progress_end();
    fprintf(stderr, "%s\n", line);
}
