#include "server/fields.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "text/json_text.h"
#include "text/utf8.h"

const char *refusal_type(const refusal *r)
{
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
        {429, "rate_limit_error"},     {500, "api_error"},        {503, "overloaded_error"}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].status == r->status)
            return types[i].type;
    return "invalid_request_error";
}

void refuse(field_reader *r, const char *key, const char *format, ...)
{
    refusal *f = &r->refusal;
    if (f->status)
        return;
    va_list args;
    va_start(args, format);
    error_write_list(&f->why, format, args);
    va_end(args);
    f->status = 400;
    snprintf(f->param, sizeof f->param, "%s", *r->place ? r->place : key);
    error_prepend(&f->why, "%s%s%s", r->place, *r->place && *key ? ": " : "", key);
}

/* json-c takes hundreds of bytes for a value, so they are counted before it sees them. */
static size_t count_values(slice text)
{
    size_t count = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        i += in_string && c == '\\';
        in_string ^= c == '"';
        count += !in_string && (c == ',' || c == '[' || c == '{');
    }
    return count;
}

static bool check_object(field_reader *r, slice text, error *err)
{
    json_scanner scanner = {0};
    if (!text.length || text.data[0] != '{')
        return error_set(err, "must be a JSON object");
    for (size_t i = 0; i < text.length; i++)
        if (!json_scan(&scanner, text.data[i]))
            return scanner.depth >= JSON_MAX_DEPTH
                       ? error_set(err, "nested more than %d deep", JSON_MAX_DEPTH)
                       : error_set(err, "invalid JSON at byte %zu", i);
    if (!json_scan_complete(&scanner))
        return error_set(err, "the JSON is cut short after %zu bytes", text.length);
    r->values += count_values(text);
    return r->values <= MAX_JSON_VALUES || error_set(err, "more than %d values", MAX_JSON_VALUES);
}

slice without_bom(slice text)
{
    size_t mark = slice_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    return (slice){text.data + mark, text.length - mark};
}

json_object *parse_object(field_reader *r, slice text, error *err)
{
    text = json_trim(without_bom(text));
    if (!check_object(r, text, err))
        return NULL;
    buffer valid = {0};
    utf8_append_valid(&valid, text);
    json_tokener *parser = valid.failed ? NULL : json_tokener_new_ex(JSON_MAX_DEPTH + 1);
    json_object *object = NULL;
    if (parser) {
        object = json_tokener_parse_ex(parser, valid.data, (int)valid.length);
        json_tokener_free(parser);
    }
    buffer_free(&valid);
    if (!object)
        error_write(err, "out of memory");
    return object;
}

static json_object *field_of_type(field_reader *r, json_object *from, const char *key,
                                  json_type type, const char *wanted)
{
    json_object *value = member_of(from, key);
    if (!value || json_object_is_type(value, type))
        return value;
    refuse(r, key, "must be %s", wanted);
    return NULL;
}

json_object *field_object(field_reader *r, json_object *from, const char *key)
{
    return field_of_type(r, from, key, json_type_object, "an object");
}

json_object *field_array(field_reader *r, json_object *from, const char *key)
{
    return field_of_type(r, from, key, json_type_array, "an array");
}

slice field_text(field_reader *r, json_object *from, const char *key)
{
    return slice_of_string(field_of_type(r, from, key, json_type_string, "a string"));
}

const char *field_label(field_reader *r, json_object *from, const char *key)
{
    slice label = field_text(r, from, key);
    if (label.length <= MAX_NAME_BYTES)
        return label.data;
    refuse(r, key, "is longer than %d bytes", MAX_NAME_BYTES);
    return "";
}

const char *field_name(field_reader *r, json_object *from, const char *key)
{
    const char *name = field_label(r, from, key);
    if (!*name)
        refuse(r, key, "is required");
    return name;
}

bool field_flag(field_reader *r, json_object *from, const char *key, bool otherwise)
{
    json_object *value = field_of_type(r, from, key, json_type_boolean, "true or false");
    return value ? json_object_get_boolean(value) : otherwise;
}

double field_real(field_reader *r, json_object *from, const char *key, double low, double high,
                  double otherwise)
{
    json_object *value = member_of(from, key);
    double number;
    if (number_from(value, &number) && number >= low && number <= high)
        return number;
    if (value)
        refuse(r, key, "must be a number from %g to %g", low, high);
    return otherwise;
}

int field_count(field_reader *r, json_object *from, const char *key, int low, int high,
                int otherwise)
{
    json_object *value = member_of(from, key);
    double number;
    if (number_from(value, &number) && number == floor(number) && number >= low &&
        fmin(number, INT_MAX) <= high)
        return (int)fmin(number, INT_MAX);
    if (value && high == INT_MAX)
        refuse(r, key, "must be a whole number, %d or more", low);
    else if (value && low == high)
        refuse(r, key, "must be %d", low);
    else if (value)
        refuse(r, key, "must be a whole number from %d to %d", low, high);
    return otherwise;
}

static bool is_set(json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return first_member(value) != NULL;
    return items_in(value) || json_object_get_boolean(value);
}

void refuse_unsupported(field_reader *r, json_object *from, const unsupported_field *fields)
{
    for (; fields->key; fields++)
        if (is_set(member_of(from, fields->key)))
            refuse(r, fields->key, "is not supported: %s", fields->advice);
}

size_t text_bytes(json_object *value)
{
    size_t bytes = 1 + slice_of_string(value).length;
    for (size_t i = 0; i < items_in(value); i++)
        bytes += text_bytes(item_of(value, i));
    for (const member_link *m = first_member(value); m; m = m->next)
        bytes += strlen(member_key(m)) + text_bytes(member_value(m));
    return bytes;
}

bool has_string(const json_object *array, const char *text)
{
    for (size_t i = 0; i < items_in(array); i++)
        if (slice_is(slice_of_string(item_of(array, i)), text))
            return true;
    return false;
}

void each_object(field_reader *r, json_object *from, const char *key, object_visitor *visit,
                 void *context)
{
    json_object *array = field_array(r, from, key);
    bool is_outermost = !*r->place;
    for (size_t i = 0; i < items_in(array) && !r->refusal.status; i++) {
        if (is_outermost)
            snprintf(r->place, sizeof r->place, "%s[%zu]", key, i);
        if (json_object_is_type(item_of(array, i), json_type_object))
            visit(context, item_of(array, i));
        else
            refuse(r, is_outermost ? "" : key, "must %s",
                   is_outermost ? "be an object" : "hold objects");
    }
    if (is_outermost)
        *r->place = 0;
}
