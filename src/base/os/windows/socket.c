#include "base/os/socket.h"

#include <event2/thread.h>
#include <event2/util.h>

#include "base/os/windows/win32.h"

bool events_use_threads(void)
{
    return !evthread_use_windows_threads();
}

/* SO_REUSEADDR would let another program take the port while it is in use. */
bool socket_prepare_to_listen(socket_handle socket)
{
    const int on = 1;
    return SetHandleInformation(handle_of((int)socket), HANDLE_FLAG_INHERIT, 0) &&
           !setsockopt((SOCKET)socket, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, (char *)&on, sizeof on) &&
           !setsockopt((SOCKET)socket, IPPROTO_TCP, TCP_NODELAY, (char *)&on, sizeof on);
}

const char *socket_failure(void)
{
    return last_failure();
}

void socket_end_output(socket_handle socket)
{
    shutdown((SOCKET)socket, SD_SEND);
}

size_t descriptor_limit(void)
{
    return SIZE_MAX;
}
