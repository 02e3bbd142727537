#include "device/checked_message.h"

#include "base/common.h"

static uint32_t checksum_of(const checked_message *p, int packet, uint32_t ring)
{
    uint32_t checksum = number_term(ring);
    int start = packet_start(p, packet);
    for (int i = MAX(start, 0); i < MIN(start + PACKET_WORDS, p->words); i++)
        checksum += checksum_term(p->shared[i], i);
    return checksum;
}

void message_add_checksums(const checked_message *p, uint32_t ring)
{
    for (int packet = 0; packet < message_packets(p); packet++)
        __atomic_store_n(&p->checksums[packet], checksum_of(p, packet, ring), __ATOMIC_RELEASE);
}

bool message_is_whole(const checked_message *p, uint32_t ring)
{
    for (int packet = 0; packet < message_packets(p); packet++)
        if (__atomic_load_n(&p->checksums[packet], __ATOMIC_ACQUIRE) !=
            checksum_of(p, packet, ring))
            return false;
    return true;
}
