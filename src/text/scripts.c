/* scripts.c - sorts tokens by the Unicode scripts of their characters. */
#include "text/scripts.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Digits, punctuation, symbols and combining marks are shared by all scripts. */
#define OUTSIDE(letters) "[^[:ascii:]\\p{Common}\\p{Inherited}" letters "]"

typedef struct {
    const char *name;
    const char *foreign; /* matches a character that does not belong */
    bool fragments;      /* whether tokens that hold part of a character belong */
} script;

static const script scripts[] = {
    {"en", "[^[:ascii:]\\x{2000}-\\x{206f}]", false}, /* with dashes and curly quotes */
    {"latin", OUTSIDE("\\p{Latin}"), true},
    {"cyrillic", OUTSIDE("\\p{Cyrillic}"), true},
    {"greek", OUTSIDE("\\p{Greek}"), true},
    {"arabic", OUTSIDE("\\p{Arabic}"), true},
    {"hebrew", OUTSIDE("\\p{Hebrew}"), true},
    {"devanagari", OUTSIDE("\\p{Devanagari}"), true},
    {"thai", OUTSIDE("\\p{Thai}"), true},
    {"cjk", OUTSIDE("\\p{Han}\\p{Hiragana}\\p{Katakana}\\p{Hangul}\\p{Bopomofo}"), true},
};

static const script *find_script(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        if (!strcmp(scripts[i].name, name))
            return &scripts[i];
    return NULL;
}

static bool belongs(const script *s, const pcre2_code *foreign, pcre2_match_data *match,
                    slice piece)
{
    int found = pcre2_match(foreign, (PCRE2_SPTR)piece.data, piece.length, 0, 0, match, NULL);
    bool is_fragment = found <= PCRE2_ERROR_UTF8_ERR1 && found >= PCRE2_ERROR_UTF8_ERR21;
    return is_fragment ? s->fragments : found == PCRE2_ERROR_NOMATCH;
}

int script_tokens(const tokenizer *t, const char *name, int limit, int32_t *ids, error *err)
{
    const script *s = find_script(name);
    if (!s) {
        error_write(err, "unknown script \"%s\"; there are " SCRIPT_NAMES, name);
        return -1;
    }
    int status, count = 0;
    PCRE2_SIZE offset;
    pcre2_code *foreign = pcre2_compile((PCRE2_SPTR)s->foreign, PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                                        &status, &offset, NULL);
    pcre2_match_data *match = foreign ? pcre2_match_data_create(1, NULL) : NULL;
    if (!match) {
        pcre2_code_free(foreign);
        error_write(err, "cannot compile the pattern of the script %s", name);
        return -1;
    }
    for (int32_t id = 0; id < limit; id++)
        if (!tokenizer_is_unused(t, id) &&
            (tokenizer_is_marker(t, id) || belongs(s, foreign, match, tokenizer_piece(t, id))))
            ids[count++] = id;
    pcre2_match_data_free(match);
    pcre2_code_free(foreign);
    return count;
}

/* A capture for each group from GROUP_LATIN on. */
static const char FIRST_LETTER[] =
    "(\\p{Latin})|(\\p{Han}|[\\x{3000}-\\x{303f}\\x{ff00}-\\x{ff20}])|(\\p{Cyrillic})|"
    "(\\p{Arabic})|(\\p{Thai})|(\\p{Hangul})|(\\p{Hiragana}|\\p{Katakana})|"
    "(\\p{Greek})|(\\p{Hebrew})|(\\p{Devanagari})|(\\p{Bengali})|(\\p{L})";

static bool is_ascii(slice piece)
{
    for (size_t i = 0; i < piece.length; i++)
        if (piece.data[i] & 0x80)
            return false;
    return piece.length;
}

/* A multilingual vocabulary is an English one with others appended. So a long run without ASCII
 * ends the English words. */
bool token_groups(const tokenizer *t, int count, uint8_t *groups, error *err)
{
    enum { LONG_RUN = 1024 };
    int status;
    PCRE2_SIZE offset;
    pcre2_code *letter = pcre2_compile((PCRE2_SPTR)FIRST_LETTER, PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                                       &status, &offset, NULL);
    pcre2_match_data *match = letter ? pcre2_match_data_create_from_pattern(letter, NULL) : NULL;
    if (!match) {
        pcre2_code_free(letter);
        return error_set(err, "cannot compile the pattern of the scripts");
    }
    for (int32_t id = 0, english_end = 0; id < count; id++) {
        slice piece = tokenizer_piece(t, id);
        if (tokenizer_is_marker(t, id)) {
            groups[id] = GROUP_MARKERS;
        } else if (is_ascii(piece)) {
            bool english = id - english_end < LONG_RUN;
            english_end = english ? id : english_end;
            groups[id] = english ? GROUP_ASCII : GROUP_LATIN;
        } else { /* a match gives the number of its last capture, plus one */
            int found =
                pcre2_match(letter, (PCRE2_SPTR)piece.data, piece.length, 0, 0, match, NULL);
            groups[id] = (uint8_t)(found > 1 ? GROUP_LATIN + found - 2 : GROUP_OTHER);
        }
    }
    pcre2_match_data_free(match);
    pcre2_code_free(letter);
    return true;
}
