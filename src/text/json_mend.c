#include "text/json_mend.h"

#include <ctype.h>

#include "text/tags.h"

typedef struct {
    json_mender *mender;
    slice text;
    bool whole; /* no more text will come */
    size_t *at;
    buffer *out;
} mending;

/* Writes `json` for `taken` bytes of the text, if it may come next. */
static mend_result put(const mending *m, size_t taken, slice json)
{
    json_scanner scanner = m->mender->scanner;
    for (size_t i = 0; i < json.length; i++)
        if (!json_scan(&scanner, json.data[i]))
            return MEND_STOPPED;
    m->mender->scanner = scanner;
    buffer_append(m->out, json.data, json.length);
    *m->at += taken;
    return MEND_STEPPED;
}

static mend_result put_quote(const mending *m, char quote)
{
    mend_result result = put(m, 1, slice_of("\""));
    if (result == MEND_STEPPED)
        m->mender->quote = quote;
    return result;
}

static mend_result step_in_string(const mending *m)
{
    const char *next = m->text.data + *m->at;
    char escape[JSON_ESCAPE_BYTES];
    if (*next == m->mender->quote)
        return put_quote(m, 0);
    if (*next != '\\')
        return put(m, 1, json_escape_of(*next, escape) ? slice_of(escape) : (slice){next, 1});
    if (*m->at + 1 == m->text.length)
        return MEND_WAITS;
    return put(m, 2, next[1] == '\'' ? slice_of("'") : (slice){next, 2});
}

static bool is_in_word(char c)
{
    return isalnum((uint8_t)c) || c == '_' || c == '$';
}

static mend_result step_word(const mending *m)
{
    static const char *const words[][2] = {
        {"true", "true"}, {"false", "false"}, {"null", "null"}, {"none", "null"}};
    slice word = {m->text.data + *m->at, 0};
    size_t left = m->text.length - *m->at;
    while (word.length < MIN(left, MAX_LABEL) && is_in_word(word.data[word.length]))
        word.length++;
    size_t next = past_spaces(m->text, *m->at + word.length);
    if (next == m->text.length && !m->whole)
        return MEND_WAITS;
    if (next < m->text.length && m->text.data[next] == ':') {
        char key[MAX_LABEL + 2] = "\"";
        memcpy(key + 1, word.data, word.length);
        key[word.length + 1] = '"';
        return put(m, word.length, (slice){key, word.length + 2});
    }
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (word.length == strlen(words[i][0]) && slice_starts_with_nocase(word, words[i][0]))
            return put(m, word.length, slice_of(words[i][1]));
    return MEND_STOPPED;
}

static mend_result step_comma(const mending *m)
{
    json_scanner trial = m->mender->scanner;
    size_t next = past_spaces(m->text, *m->at + 1);
    if (!json_scan(&trial, ','))
        return MEND_STOPPED;
    if (next == m->text.length)
        return MEND_WAITS;
    bool is_last = m->text.data[next] == ']' || m->text.data[next] == '}';
    return put(m, 1, slice_of(is_last ? "" : ","));
}

static mend_result step(const mending *m)
{
    if (*m->at == m->text.length)
        return MEND_WAITS;
    const char *next = m->text.data + *m->at;
    if (m->mender->quote)
        return step_in_string(m);
    if (*next == '"' || *next == '\'')
        return put_quote(m, *next);
    if (*next == ',')
        return step_comma(m);
    bool in_number = *m->at && isdigit((uint8_t)next[-1]);
    if (is_in_word(*next) && !isdigit((uint8_t)*next) && !in_number)
        return step_word(m);
    return put(m, 1, (slice){next, 1});
}

mend_result json_mend_step(json_mender *m, slice text, size_t *at, buffer *out)
{
    return step(&(mending){.mender = m, .text = text, .at = at, .out = out});
}

bool json_mend(slice text, buffer *out)
{
    json_mender mender = {0};
    size_t at = 0;
    mending m = {.mender = &mender, .text = json_trim(text), .whole = true, .at = &at, .out = out};
    buffer_truncate(out, 0);
    while (step(&m) == MEND_STEPPED)
        continue;
    return at == m.text.length && json_scan_complete(&mender.scanner) && !out->failed;
}
