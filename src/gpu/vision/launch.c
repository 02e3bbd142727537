#include "gpu/vision/launch.h"

#include "gpu/internal.h"
#include "gpu/vision/args.h"

static void launch_rows(device *d, kernel_id kernel, int rows, int width, const void *args)
{
    gpu_device *g = (gpu_device *)d;
    gpu_launch_kernel(g, kernel, (grid){.x = rows}, whole_sub_groups(g, width / VEC8, THREADS), 0,
                      args);
}

void gpu_unpack(device *d, const unpack_op *op)
{
    launch_rows(d, KERNEL_unpack, op->to.rows, op->to.cols, op);
}

void gpu_layer_norm(device *d, const layer_norm_op *op)
{
    launch_rows(d, KERNEL_layer_norm, op->rows, op->width, op);
}

void gpu_gelu(device *d, const gelu_op *op)
{
    launch_rows(d, KERNEL_gelu_rows, op->rows, op->width, op);
}

static int tiles_of(patch_shape shape)
{
    return ROUND_UP(shape.patches, PATCH_QUERIES) / PATCH_KEYS;
}

size_t gpu_patch_attend_scratch(device *d, patch_shape shape)
{
    (void)d;
    return (size_t)(PATCH_PARTS * shape.heads * tiles_of(shape)) *
           sizeof(uint16_t[PATCH_TILE_VECS][VEC8]);
}

/* A large picture takes several launches, since a display driver resets a card that is busy with
 * one for two seconds. */
void gpu_patch_attend(device *d, const patch_attend_op *op)
{
    enum { MOST_PAIRS = 1 << 26 };
    gpu_device *g = (gpu_device *)d;
    int patches = op->shape.patches, heads = op->shape.heads;
    int at_once = ROUND_UP(MOST_PAIRS / patches, PATCH_QUERIES);
    patch_attend_args args = {.op = *op, .tiles = tiles_of(op->shape)};
    gpu_launch_kernel(g, KERNEL_patch_pack, (grid){.x = args.tiles, .y = heads, .z = PATCH_PARTS},
                      THREADS, 0, &args);
    for (; args.first_query < patches; args.first_query += at_once) {
        int groups = DIV_UP(MIN(at_once, patches - args.first_query), PATCH_QUERIES);
        gpu_launch_kernel(g, KERNEL_patch_attend, (grid){.x = groups, .y = heads}, THREADS,
                          sizeof(patch_tiles), &args);
    }
}
