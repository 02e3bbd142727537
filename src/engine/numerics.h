/* numerics.h - what decides the bits of a sequence's state, and so whether a saved one still holds.
 */
#pragma once
#include "engine/engine.h"

/* Raise this with any change to a bit of the logits or of a checkpoint's bytes, on any device.
 * tests/test_numerics.py notices such a change on the CPU and the emulator, but not in code that
 * only a card runs. */
enum { NUMERICS_VERSION = 6 };

/* Engines with one key compute the same state from the same tokens. It leaves out all that only
 * moves work around: the context, --kv-resident, batches, threads and the CPU's instruction set. */
uint64_t numerics_key(const engine *e);
