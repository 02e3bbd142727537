/* options.h - the options of every front end, and the table that declares each once.
 *
 * The parser, --help, the manual page, the shell's completion and docs/options.md all read its
 * rows. After a change, run `build/hearth reference markdown > docs/options.md`. */
#pragma once
#include "base/disk.h"

/* Bits, so that an option can name the commands that take it. */
typedef enum {
    CMD_RUN = 1 << 0,
    CMD_BENCH = 1 << 1,
    CMD_INFO = 1 << 2,
    CMD_PROMPT = 1 << 3,
    CMD_CONVERT = 1 << 4,
    CMD_PULL = 1 << 5,
    CMD_SERVE = 1 << 6,
    CMD_EVAL = 1 << 7,
    CMD_PACK = 1 << 8,
    CMD_DOCTOR = 1 << 9,
    CMD_CONNECT = 1 << 10,
    CMD_REFERENCE = 1 << 11,
    CMD_LAUNCH = 1 << 12,
    CMD_CACHE = 1 << 13,
    CMD_LIST = 1 << 14,
    CMD_RM = 1 << 15,
    CMD_PS = 1 << 16,
    CMD_STOP = 1 << 17,
    LIBRARY_MODEL = 1 << 20, /* hearth_model_open */
    LIBRARY_REPLY = 1 << 21, /* hearth_generate and hearth_complete */
} command_id;

enum { MAX_OPERANDS = 2, MAX_API_KEYS = 32, AUTO = -1 };

typedef struct {
    int count, at[16];
} number_list;

typedef struct {
    size_t count;
    const char *at[32];
} text_list;

typedef struct {
    int count;
    const char *at[MAX_API_KEYS];
    const char *source; /* the option or variable that gave them */
} api_keys;

/* Where a front end shows what goes on. Each is NULL in libhearth, which never prints. */
typedef struct {
    void (*log)(const char *line); /* from any thread */
    progress_report *progress;
    void (*progress_end)(void);
} display;

/* An option with no default that was not given is NULL, false, AUTO or NaN. */
typedef struct {
    const char *operands[MAX_OPERANDS];
    int n_operands;
    char *const *agent_args; /* what `launch` passes on */
    int n_agent_args;
    bool help;
    command_id command;
    buffer notes; /* lines for the user, about what was accepted but does nothing */
    display display;
    arena memory;

    const char *config, *native;
    bool choose, yes;

    const char *device, *affinity, *cpu_kernels, *kv, *mtp, *draft_vocab;
    const char *key_type, *value_type; /* llama.cpp's, which set `kv` */
    int max_context, workers, vram_reserve_mib, kv_resident, prefill;
    number_list vram_budgets_mib, layer_split;
    const char *split, *peer_device; /* the second is Strata's, and sets the first */
    int expert_cache, adapt_swaps;
    float pcie_frac, rope_scale;
    bool resident_experts, stream_experts, prefill_borrow, no_prefill_borrow;
    float resident_budget_gib;
    int route_tail_skip;
    float miss_timeout;
    const char *io_prefetch, *expert_profile, *expert_profile_save, *dump_routing, *pack;
    const char *host_experts, *checked_handshake, *graphs, *lookahead;
    int spec;
    float spec_min_p;
    bool hc_q8;
    bool profile, json, ignore_eos;

    const char *mmproj;
    bool no_mmproj; /* llama.cpp's, which sets `mmproj` */
    int image_min_tokens, image_max_tokens;
    text_list images;

    const char *prompt, *tokens_file, *system, *server, *dump_logits, *dump_draft_logits;
    bool raw, no_think;
    const char *effort, *template_kwargs;
    int max_tokens, thinking_budget, top_k;
    float temperature, top_p, min_p, presence_penalty, frequency_penalty, repeat_penalty;
    int64_t seed;

    const char *host, *alias, *api_key, *allow_host, *allow_origin, *cache_dir, *shell;
    api_keys keys; /* from --api-key or elsewhere */
    bool no_api_key, one_model, open;
    float idle_sleep, yield_after;
    int port, parallel, queue, client_timeout, prompt_cache, cache_ram_mib, cache_disk_mib;

    number_list depths, windows, picture_tokens;
    int steps;
    float acceptance;
    const char *routing;
    bool tune, no_tuning;

    const char *save, *against;
    int most_tokens;

    const char *report, *kernels;

    const char *template_file;

    const char *type;
    bool list;
    int ram_gib;
} options;

/* Start, apply lists of words, of which the later win, and finish. `file` is the config that holds
 * the words, or NULL. The options borrow the words, and need options_free either way. */
void options_start(options *o, command_id command);
bool options_apply(options *o, int count, char *const *args, const char *file, error *err);
bool options_finish(options *o, error *err);
void options_free(options *o);

/* The name of a given option whose record would end with the engine, or NULL. */
const char *option_against_sleep(const options *o);

void options_note(options *o, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* `text`, with the home folder in place of a leading ~, as a shell would give it. NULL on failure.
 */
const char *options_expand_home(options *o, const char *text, error *err);

/* ---- The tables, in option_table.c */

typedef enum {
    OPT_FLAG,     /* bool */
    OPT_TEXT,     /* const char * */
    OPT_TEXTS,    /* text_list: each use adds one */
    OPT_CHOICE,   /* const char *, one of the words of `value` */
    OPT_DEVICE,   /* the same, an emulator, or cards as in gpu/find.h, separated by commas */
    OPT_INTEGER,  /* int; AUTO for "auto", if `value` offers that. With no limit, 8k is 8192 */
    OPT_SEED,     /* int64_t */
    OPT_REAL,     /* float; NaN for "auto" and 0 for "off", if `value` offers those */
    OPT_LIST,     /* number_list, separated by commas */
    OPT_NEEDLESS, /* no member: another program's flag, whose `help` says why it does nothing */
} option_kind;

enum {
    LOADS = CMD_RUN | CMD_BENCH | CMD_SERVE | CMD_EVAL | LIBRARY_MODEL,
    PLANS = LOADS | CMD_INFO,
    MODEL_COMMANDS = PLANS & ~LIBRARY_MODEL,
    ALL_COMMANDS = LIBRARY_MODEL - 1,
    HAS_ADDRESS = CMD_RUN | CMD_SERVE | CMD_CONNECT | CMD_LAUNCH | CMD_PS | CMD_STOP,
    SAMPLES = CMD_RUN | CMD_SERVE | LIBRARY_REPLY,
    VALUE_OPTIONAL = 1 << 28, /* the next word is its value only if it is one of those of `value` */
    UNLISTED = 1 << 29,       /* accepted, but left out of --help and the reference */
    FROM_STRATA = 1 << 30, /* MODEL_COMMANDS all accept it, if only to say that it does nothing */
};

/* A row with only `help` is a heading for those that follow. */
typedef struct {
    const char *name, *value;
    unsigned commands;
    option_kind kind;
    size_t offset;
    const char *preset;
    double low, high;
    const char *help;
} option;

/* With neither `on` nor `needless`, the variable's value is the option's. */
typedef struct {
    const char *name, *option;
    const char *on, *off; /* the option's value; for a flag, "" and NULL */
    const char *needless;
} variable;

/* Another program's names for one of our options, separated by bars. A row with `values` is for
 * those alone: they stand for `means`, or without that for our default. */
typedef struct {
    const char *theirs, *ours;
    const char *values, *means;
} counterpart;

extern const option option_table[];
extern const variable variable_table[];
extern const counterpart counterpart_table[];
extern const size_t option_count, variable_count, counterpart_count;

#define EACH_OPTION(it, command)                                                  \
    for (const option *it = option_table; it < option_table + option_count; it++) \
        if (it->commands & (command))

/* The row that `word` names up to any "=", as we or others do. Otherwise NULL, with the nearest
 * name in `err`. */
const option *option_find(const char *word, unsigned commands, error *err);
bool is_one_of(const char *word, const char *words); /* separated by bars */

/* A NULL text marks the option as not given. `o` borrows the text. */
bool option_set(options *o, const option *opt, const char *text, error *err);
bool option_is_changed(const options *o, const option *opt); /* from what options_start gives */
