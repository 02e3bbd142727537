#include "base/os/socket.h"

#include <errno.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

bool events_use_threads(void)
{
    return !evthread_use_pthreads();
}

bool socket_prepare_to_listen(socket_handle socket)
{
    const int on = 1;
    (void)signal(SIGPIPE, SIG_IGN);
    return !fcntl((int)socket, F_SETFD, FD_CLOEXEC) &&
           !setsockopt((int)socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
           !setsockopt((int)socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

const char *socket_failure(void)
{
    return strerror(errno);
}

void socket_end_output(socket_handle socket)
{
    shutdown((int)socket, SHUT_WR);
}

size_t descriptor_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) ? SIZE_MAX : (size_t)limit.rlim_cur;
}
