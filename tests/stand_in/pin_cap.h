/* pin_cap.h - a driver that pins only so much, as on Windows, in front of a real runtime. */
#pragma once
#include "gpu/runtime.h"

/* Replaces the runtime's calls that take or free pinned RAM. There is one cap in a process. Unless
 * `pins_files`, read-only pages are refused. */
void pin_cap_apply(gpu_runtime *runtime, size_t cap, bool pins_files);

bool pin_cap_holds(const void *byte); /* is it pinned now? */
