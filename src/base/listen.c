#include "base/listen.h"

#include <event2/util.h>
#include <stdio.h>

#include "base/os/socket.h"

static int bound_port(evutil_socket_t descriptor)
{
    struct sockaddr_in6 address = {0}; /* IPv4 has its port in the same place */
    getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin6_port);
}

socket_handle listen_on(const char *host, int *port, error *err)
{
    char service[16];
    snprintf(service, sizeof service, "%d", *port);
    struct addrinfo *found;
    int failure =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure) {
        error_write(err, "cannot find the address of %s: %s", host, gai_strerror(failure));
        return -1;
    }
    evutil_socket_t descriptor = (evutil_socket_t)socket(found->ai_family, SOCK_STREAM, 0);
    if (descriptor < 0 || !socket_prepare_to_listen(descriptor) ||
        evutil_make_socket_nonblocking(descriptor) ||
        bind(descriptor, found->ai_addr, found->ai_addrlen) || listen(descriptor, SOMAXCONN)) {
        error_write(err, "cannot listen on %s port %d: %s", host, *port, socket_failure());
        if (descriptor >= 0)
            evutil_closesocket(descriptor);
        descriptor = -1;
    } else {
        *port = bound_port(descriptor);
    }
    freeaddrinfo(found);
    return descriptor;
}

static bool is_loopback(const struct addrinfo *found)
{
    if (found->ai_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr) >> 24 == 127;
    const struct in6_addr *address = &((const struct sockaddr_in6 *)found->ai_addr)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == 127);
}

bool host_is_loopback(const char *host)
{
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return false;
    bool all = true;
    for (const struct addrinfo *one = found; one; one = one->ai_next)
        all = all && is_loopback(one);
    freeaddrinfo(found);
    return all;
}

void address_text(const struct sockaddr *address, int length, char *text, size_t size)
{
    if (getnameinfo(address, (socklen_t)length, text, (socklen_t)size, NULL, 0, NI_NUMERICHOST))
        snprintf(text, size, "-");
}
