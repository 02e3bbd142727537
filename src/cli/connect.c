/* connect.c - points a coding agent at a server: `hearth connect` prints the settings, and
 * `hearth launch` starts the agent with them. A key is never printed, nor put on a command line;
 * the settings take it from a variable. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/process.h"
#include "base/system.h"
#include "cli/cli.h"
#include "cli/client.h"

enum { AMPLE_CONTEXT = 65536 };

typedef struct {
    char url[PATH_BYTES];
    const char *key;          /* or NULL */
    const char *key_variable; /* where the agent finds it */
    int context;
} target;

/* ---- The settings */

/* Lines of TOML, each of which Codex also takes after -c. */
static void write_for_codex(buffer *out, const target *t)
{
    buffer_printf(out,
                  "model = \"hearth\"\n"
                  "model_provider = \"hearth\"\n"
                  "model_context_window = %d\n"
                  "model_providers.hearth.name = \"hearth\"\n"
                  "model_providers.hearth.base_url = \"%s/v1\"\n"
                  "model_providers.hearth.wire_api = \"responses\"\n",
                  t->context, t->url);
    if (t->key)
        buffer_printf(out, "model_providers.hearth.env_key = \"%s\"\n", t->key_variable);
}

/* OpenCode keeps the output limit free of history, so that is only a part of the context. Its small
 * model, which writes titles, would otherwise be another provider's. */
static void write_for_opencode(buffer *out, const target *t, const char *more)
{
    char key[32] = "none";
    if (t->key)
        snprintf(key, sizeof key, "{env:%s}", t->key_variable);
    buffer_printf(out,
                  "{\n%s"
                  "  \"model\": \"hearth/hearth\",\n"
                  "  \"small_model\": \"hearth/hearth\",\n"
                  "  \"provider\": {\n"
                  "    \"hearth\": {\n"
                  "      \"npm\": \"@ai-sdk/openai-compatible\",\n"
                  "      \"options\": {\"baseURL\": \"%s/v1\", \"apiKey\": \"%s\"},\n"
                  "      \"models\": {\"hearth\": {\"limit\": {\"context\": %d, \"output\": %d}}}\n"
                  "    }\n"
                  "  }\n"
                  "}\n",
                  more, t->url, key, t->context, DIV_UP(t->context, 4));
}

/* Each of these would send Claude Code to a cloud, or a cloud's key to the server. */
static const char *const claude_unset[] = {
    "ANTHROPIC_API_KEY",       "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE",  "CLAUDE_CODE_USE_ANTHROPIC_AWS"};

/* Without this, an address in Claude Code's settings.json beats the environment's. */
#define CLAUDE_OBEY_ENVIRONMENT "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"

/* A word for the shell. The variable may hold more than the key, such as a CR. */
static void write_key_word(buffer *out, const target *t)
{
    const char *held = environment(t->key_variable);
    const char *start = held && t->key ? strstr(held, t->key) : NULL;
    if (!t->key)
        buffer_text(out, "none");
    else if (!start || !strcmp(held, t->key))
        buffer_printf(out, "\"$%s\"", t->key_variable);
    else
        buffer_printf(out, "\"$(printf %%s \"$%s\" | tail -c +%td | head -c %zu)\"",
                      t->key_variable, start - held + 1, strlen(t->key));
}

static void write_for_claude(buffer *out, const target *t)
{
    for (size_t i = 0; i < COUNT_OF(claude_unset); i++)
        buffer_printf(out, "unset %s\n", claude_unset[i]);
    buffer_printf(out, "export ANTHROPIC_BASE_URL='%s'\nexport ANTHROPIC_AUTH_TOKEN=", t->url);
    write_key_word(out, t);
    buffer_printf(out,
                  "\nexport ANTHROPIC_MODEL=hearth\n"
                  "export CLAUDE_CODE_MAX_CONTEXT_TOKENS=%d\n"
                  "export " CLAUDE_OBEY_ENVIRONMENT "=1\n",
                  t->context);
}

/* With AIDER_ before them, these beat the OpenAI variables of a project's .env. Aider knows no
 * context for the model, so it is told how much history to keep, and not to warn. */
static const char *const aider_settings[][2] = {{"AIDER_MODEL", "openai/hearth"},
                                                {"AIDER_WEAK_MODEL", "openai/hearth"},
                                                {"AIDER_EDITOR_MODEL", "openai/hearth"},
                                                {"AIDER_SHOW_MODEL_WARNINGS", "false"}};

#define AIDER_ADDRESS "AIDER_OPENAI_API_BASE"
#define AIDER_KEY "AIDER_OPENAI_API_KEY"
#define AIDER_HISTORY "AIDER_MAX_CHAT_HISTORY_TOKENS"
#define BEATS_AIDERS_ADDRESS "OPENAI_BASE_URL"

static void write_for_aider(buffer *out, const target *t)
{
    buffer_printf(out,
                  "export " AIDER_ADDRESS "='%s/v1'\nexport " BEATS_AIDERS_ADDRESS "='%s/v1'\n"
                  "export " AIDER_KEY "=",
                  t->url, t->url);
    write_key_word(out, t);
    buffer_printf(out, "\nexport " AIDER_HISTORY "=%d\n", DIV_UP(t->context, 4));
    for (size_t i = 0; i < COUNT_OF(aider_settings); i++)
        buffer_printf(out, "export %s=%s\n", aider_settings[i][0], aider_settings[i][1]);
}

/* ---- The server */

static bool ask_for_context(target *t, const options *o, error *err)
{
    uint64_t context = 0;
    json_object *model = client_get(o, "/v1/models/hearth", err);
    bool ok = model && (count_from(member_of(model, "max_input_tokens"), INT_MAX / 2, &context) ||
                        client_met_stranger(o, err));
    t->context = (int)context;
    json_object_put(model);
    return ok;
}

static bool find_server(target *t, const options *o, error *err)
{
    bool is_stratas = o->keys.count && !strcmp(o->keys.source, "STRATA_API_KEY");
    *t = (target){.key = o->keys.at[0],
                  .key_variable = is_stratas ? "STRATA_API_KEY" : "HEARTH_API_KEY",
                  .context = MIN(o->max_context, INT_MAX / 2)};
    if (!client_address(o, t->url, err) || (t->context == AUTO && !ask_for_context(t, o, err)))
        return false;
    if (t->context < AMPLE_CONTEXT)
        fprintf(stderr, "note     %d tokens are few for an agent; see the server's --max-context\n",
                t->context);
    return true;
}

/* ---- connect */

bool command_connect(const options *o, error *err)
{
    target t;
    buffer settings = {0};
    if (!find_server(&t, o, err))
        return false;
    const char *held = environment(t.key_variable);
    bool is_for_shell = is_one_of(o->operands[0], "claude|aider");
    if (t.key && (!held || (is_for_shell ? !strstr(held, t.key) : strcmp(held, t.key) != 0)))
        fprintf(stderr, "note     the agent will send %s, which must hold the key and no more\n",
                t.key_variable);
    if (is_for_shell) {
        fprintf(stderr, "Run this in the shell that starts %s:\n", o->operands[0]);
        (strcmp(o->operands[0], "aider") ? write_for_claude : write_for_aider)(&settings, &t);
    } else if (!strcmp(o->operands[0], "codex")) {
        fputs("Put this at the top of ~/.codex/config.toml:\n", stderr);
        write_for_codex(&settings, &t);
    } else {
        fputs("Put this in opencode.json:\n", stderr);
        write_for_opencode(&settings, &t, "");
    }
    bool ok = buffer_ok(&settings, err);
    if (ok)
        fputs(settings.data, stdout);
    buffer_free(&settings);
    return ok;
}

/* ---- launch */

static bool export_for_claude(const target *t, error *err)
{
    char context[16];
    snprintf(context, sizeof context, "%d", t->context);
    for (size_t i = 0; i < COUNT_OF(claude_unset); i++)
        if (!environment_set(claude_unset[i], NULL, err))
            return false;
    return environment_set("ANTHROPIC_BASE_URL", t->url, err) &&
           environment_set("ANTHROPIC_AUTH_TOKEN", t->key ? t->key : "none", err) &&
           environment_set("ANTHROPIC_MODEL", "hearth", err) &&
           environment_set("CLAUDE_CODE_MAX_CONTEXT_TOKENS", context, err) &&
           environment_set(CLAUDE_OBEY_ENVIRONMENT, "1", err);
}

static bool export_for_aider(const target *t, error *err)
{
    char address[PATH_BYTES], history[16];
    snprintf(history, sizeof history, "%d", DIV_UP(t->context, 4));
    for (size_t i = 0; i < COUNT_OF(aider_settings); i++)
        if (!environment_set(aider_settings[i][0], aider_settings[i][1], err))
            return false;
    return path_format(address, err, "%s/v1", t->url) &&
           environment_set(AIDER_ADDRESS, address, err) &&
           environment_set(BEATS_AIDERS_ADDRESS, address, err) &&
           environment_set(AIDER_KEY, t->key ? t->key : "none", err) &&
           environment_set(AIDER_HISTORY, history, err);
}

/* The server was found without a proxy, and a proxy would see the user's code. */
static bool export_no_proxy(const char *host, error *err)
{
    const char *others = environment(environment("no_proxy") ? "no_proxy" : "NO_PROXY");
    if (others && !strcmp(others, "*"))
        return true;
    buffer list = {0};
    buffer_printf(&list, "%s%s%s", others ? others : "", others ? "," : "", host);
    bool ok = buffer_ok(&list, err) && environment_set("no_proxy", list.data, err) &&
              environment_set("NO_PROXY", list.data, err);
    buffer_free(&list);
    return ok;
}

/* Each line of `overrides` goes after a -c, and before the user's arguments. */
static bool start_agent(const options *o, buffer *overrides, error *err)
{
    size_t lines = 0, count = 0;
    for (size_t i = 0; i < overrides->length; i++)
        lines += overrides->data[i] == '\n';
    const char **words = calloc(2 * lines + (size_t)o->n_agent_args + 2, sizeof *words);
    if (!words)
        return error_set(err, "out of memory");
    words[count++] = o->operands[0];
    for (char *line = overrides->data; lines--; line += strlen(line) + 1) {
        line[strcspn(line, "\n")] = 0;
        words[count++] = "-c";
        words[count++] = line;
    }
    for (int i = 0; i < o->n_agent_args; i++)
        words[count++] = o->agent_args[i];
    bool ok = process_replace(words, err);
    free(words);
    return ok;
}

bool command_launch(const options *o, error *err)
{
    target t;
    buffer overrides = {0}, config = {0};
    if (!find_server(&t, o, err) || !export_no_proxy(o->host, err))
        return false;
    t.key_variable = "HEARTH_API_KEY";
    bool ok = !t.key || environment_set(t.key_variable, t.key, err);
    if (!strcmp(o->operands[0], "claude")) {
        ok = ok && export_for_claude(&t, err);
    } else if (!strcmp(o->operands[0], "aider")) {
        ok = ok && export_for_aider(&t, err);
    } else if (!strcmp(o->operands[0], "codex")) {
        write_for_codex(&overrides, &t);
    } else {
        write_for_opencode(&config, &t, "  \"enabled_providers\": [\"hearth\"],\n");
        ok = ok && buffer_ok(&config, err) &&
             environment_set("OPENCODE_CONFIG_CONTENT", config.data, err);
    }
    ok = ok && buffer_ok(&overrides, err) && start_agent(o, &overrides, err);
    buffer_free(&overrides);
    buffer_free(&config);
    return ok;
}
