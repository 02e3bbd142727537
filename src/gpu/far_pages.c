/* far_pages.c - the KV cache's pages in RAM. Each has its addresses from the start, and is pinned
 * only while a sequence holds it. A driver that will not pin it gives memory of its own instead;
 * one that has reached its limit gets back what the coldest experts had. */
#include "base/system.h"
#include "gpu/internal.h"

static size_t page_step(const gpu_device *g)
{
    return ROUND_UP(g->limits.page_bytes, LARGEST_PAGE);
}

bool host_pages_prepare(gpu_device *g, error *err)
{
    size_t count = (size_t)g->limits.host_pages;
    g->host_kv.range = pages_alloc(count * page_step(g), "the KV cache", err);
    g->host_kv.pages = ARENA_NEW(&g->memory, host_page, count, err);
    return g->host_kv.range && g->host_kv.pages;
}

void host_pages_free(gpu_device *g)
{
    for (int i = 0; g->host_kv.pages && i < g->limits.host_pages; i++)
        if (g->host_kv.pages[i].on_device)
            gpu_drop_host_page(&g->base, i);
    pages_free(g->host_kv.range, (size_t)g->limits.host_pages * page_step(g));
}

uint8_t *gpu_take_host_page(device *d, int index, error *err)
{
    gpu_device *g = (gpu_device *)d;
    host_page *page = &g->host_kv.pages[index];
    host_range range = {g->host_kv.range + (size_t)index * page_step(g), .bytes = page_step(g)};
    gpu_touch_pages(g, range);
    do {
        page->on_device = (uint8_t *)g->runtime->pin(g->card, range.pages, range.bytes, true);
        page->of_driver = !page->on_device;
        if (page->of_driver)
            page->on_device = g->runtime->alloc(g->card, range.bytes, true);
    } while (!page->on_device && host_experts_spare_pin(g));
    if (page->of_driver)
        mapping_hint(range.pages, range.bytes, ACCESS_DONE);
    if (!page->on_device)
        error_write(err, "cannot have %zu MiB more of pinned RAM for the KV cache",
                    DIV_UP(range.bytes, MIB));
    return page->on_device;
}

void gpu_drop_host_page(device *d, int index)
{
    gpu_device *g = (gpu_device *)d;
    host_page *page = &g->host_kv.pages[index];
    uint8_t *ours = g->host_kv.range + (size_t)index * page_step(g);
    if (page->of_driver)
        g->runtime->release(g->card, page->on_device, true);
    else
        g->runtime->unpin(g->card, ours);
    mapping_hint(ours, page_step(g), ACCESS_DONE);
    page->on_device = NULL;
}
