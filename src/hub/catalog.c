#include "hub/catalog.h"

#include "base/buffer.h"

#define ISTA "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
#define ISTA_CODER "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-Coder-GGUF"
#define UNSLOTH "unsloth/Qwen3.8-Flash-Next-GGUF"

/* The "shared" kind borrows the model's embedding and head, which saves 1.35 GB. */
const draft_source flash_next_draft = {UNSLOTH, "MTP/mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf",
                                       2.79};

/* Unsloth's sizes are those of its version 3.1, as Strata's installer lists them. The experts of
 * UD-IQ1_S are estimated from its shard. */
/* clang-format off */
const catalog_entry catalog[] = {
    {"starter", "ibm-granite/granite-3.1-1b-a400m-instruct", NULL, NULL, 2.67, 1.42,
     "Granite 3.1: 1.3B weights, 400M of them active"},
    {"tiny", "HuggingFaceTB/SmolLM2-135M-Instruct", NULL, NULL, 0.27, 0.14,
     "SmolLM2 135M, for trying things out"},
    {"flash-next-q2_0", ISTA, "q2_0", &flash_next_draft, 66.42, 33.97,
     "Qwen3.8-Flash-Next, ISTA's Q2_0"},
    {"flash-next-iq2_xs", ISTA, "iq2_xs", &flash_next_draft, 68.03, 35.45,
     "Qwen3.8-Flash-Next, ISTA's IQ2_XS"},
    {"flash-next-iq3_xxs", ISTA, "iq3_xxs", &flash_next_draft, 75.84, 42.91,
     "Qwen3.8-Flash-Next, ISTA's IQ3_XXS"},
    {"flash-next-iq3_s", ISTA, "iq3_s", &flash_next_draft, 83.62, 50.29,
     "Qwen3.8-Flash-Next, ISTA's IQ3_S"},
    {"flash-next-coder", ISTA_CODER, "iq1_m", &flash_next_draft, 58.41, 25.15,
     "ISTA's Coder: IQ3_S with half the experts"},
    {"flash-next-ud-iq1_s", UNSLOTH, "ud-iq1_s", &flash_next_draft, 66.38, 33.2,
     "Qwen3.8-Flash-Next, Unsloth's UD-IQ1_S"},
    {"flash-next-ud-iq1_m", UNSLOTH, "ud-iq1_m", &flash_next_draft, 68.01, 34.8,
     "Qwen3.8-Flash-Next, Unsloth's UD-IQ1_M"},
    {"flash-next-ud-q2_0", UNSLOTH, "ud-q2_0", &flash_next_draft, 70.55, 37.4,
     "Qwen3.8-Flash-Next, Unsloth's UD-Q2_0"},
    {"flash-next-ud-iq2_xs", UNSLOTH, "ud-iq2_xs", &flash_next_draft, 75.83, 42.3,
     "Qwen3.8-Flash-Next, Unsloth's UD-IQ2_XS"},
    {"flash-next-ud-q2_k_xl", UNSLOTH, "ud-q2_k_xl", &flash_next_draft, 79.58, 46.0,
     "Qwen3.8-Flash-Next, Unsloth's UD-Q2_K_XL"},
    {"flash-next-ud-iq3_xxs", UNSLOTH, "ud-iq3_xxs", &flash_next_draft, 83.63, 50.3,
     "Qwen3.8-Flash-Next, Unsloth's UD-IQ3_XXS"},
    {"flash-next-ud-q3_k_xl", UNSLOTH, "ud-q3_k_xl", &flash_next_draft, 89.46, 56.2,
     "Qwen3.8-Flash-Next, Unsloth's UD-Q3_K_XL"},
    {"flash-next-ud-iq4_xs", UNSLOTH, "ud-iq4_xs", &flash_next_draft, 93.67, 60.4,
     "Qwen3.8-Flash-Next, Unsloth's UD-IQ4_XS"},
    {"flash-next-ud-q4_k_xl", UNSLOTH, "ud-q4_k_xl", &flash_next_draft, 111.33, 77.02,
     "Qwen3.8-Flash-Next, Unsloth's UD-Q4_K_XL"},
};
/* clang-format on */

const size_t catalog_count = COUNT_OF(catalog);
const catalog_entry *const catalog_starter = &catalog[0];

/* Beside its routed experts, Flash-Next needs about 4.5 GB of other weights, 2.8 GB for the draft
 * layer, and the rest for its state, a context of 32,768 tokens and buffers. */
static const double FLASH_NEXT_OTHER_GIGABYTES = 10;

/* With less of its experts in memory than this, a model is too slow to recommend. */
static const double LEAST_SHARE = 0.5;

const catalog_entry *catalog_find(const char *name)
{
    for (size_t i = 0; i < catalog_count; i++)
        if (text_is_nocase(name, catalog[i].name))
            return &catalog[i];
    return NULL;
}

double catalog_gigabytes(const catalog_entry *entry)
{
    return entry->download_gigabytes + (entry->draft ? entry->draft->gigabytes : 0);
}

double catalog_memory(const catalog_entry *entry)
{
    return entry->ram_gigabytes + (entry->draft ? FLASH_NEXT_OTHER_GIGABYTES : 0);
}

double catalog_share_held(const catalog_entry *entry, double gigabytes)
{
    double lacking = MAX(catalog_memory(entry) - gigabytes, 0);
    return MAX(1 - lacking / entry->ram_gigabytes, 0);
}

const catalog_entry *catalog_recommend(double gigabytes)
{
    static const char *const best_first[] = {"flash-next-ud-q4_k_xl", "flash-next-iq3_s",
                                             "flash-next-iq3_xxs", "flash-next-iq2_xs",
                                             "flash-next-q2_0"};
    const catalog_entry *entry = NULL;
    for (size_t i = 0; i < COUNT_OF(best_first); i++) {
        entry = catalog_find(best_first[i]);
        if (catalog_memory(entry) <= gigabytes)
            return entry;
    }
    return catalog_share_held(entry, gigabytes) >= LEAST_SHARE ? entry : catalog_starter;
}
