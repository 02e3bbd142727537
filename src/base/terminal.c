#include "base/terminal.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool caught;

bool stream_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}

static void on_interrupt(int number)
{
    (void)number;
    caught = true;
}

void interrupt_catch(bool on)
{
    struct sigaction once = {.sa_handler = on ? on_interrupt : SIG_DFL,
                             .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    caught = false;
    sigaction(SIGINT, &once, NULL);
}

bool interrupt_was_caught(void)
{
    return caught;
}
