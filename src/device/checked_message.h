/* checked_message.h - words that cross memory which may deliver them late, or out of order.
 *
 * A message is cut into packets, each with a checksum: the sum of a term for each word and one for
 * the ring's number. The reader looks again until the checksum fits, so a flag is only a hint. A
 * packet is made of pairs of words that are aligned in the shared memory, so the first pair and the
 * last may hold only one. */
#pragma once
#include "device/expert_math.h"
#include "device/routing.h"

enum { PACKET_PAIRS = 256, PACKET_WORDS = 2 * PACKET_PAIRS };

/* The index of a packet's first word, which may be -1. */
MATH_FN int packet_start(const checked_message *p, int packet)
{
    return packet * PACKET_WORDS - (int)((uintptr_t)p->shared / sizeof(uint32_t) % 2);
}

MATH_FN int message_packets(const checked_message *p)
{
    return (p->words - packet_start(p, 0) + PACKET_WORDS - 1) / PACKET_WORDS;
}

/* One to one for each index, so that any one wrong word shows. The mix is MurmurHash3's. */
MATH_FN uint32_t checksum_term(uint32_t word, int index)
{
    uint32_t h = word + 0x9e3779b9u * (uint32_t)(index + 2);
    h = (h ^ h >> 16) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h ^ h >> 16;
}

MATH_FN uint32_t number_term(uint32_t ring)
{
    return checksum_term(ring, -1);
}

/* The host's side, in checked_message.c. */
void message_add_checksums(const checked_message *p, uint32_t ring);
bool message_is_whole(const checked_message *p, uint32_t ring);
