/* stage.c - predicted misses, from pinned RAM to VRAM, until the layer's plan closes the list.
 *
 * It runs on a branch of the graph, beside the dense kernels, and waits for nothing. Bound by PCIe.
 */
#include "gpu/moe/lookahead.h"

KERNEL(stage, staging, STAGE_THREADS, 8)
{
    piece p = first_piece();
    while (find_piece(a, &p) && stage_piece(a, &p))
        continue;
}
