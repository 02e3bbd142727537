#include "server/pictures.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/thread.h"
#include "format/data_url.h"
#include "server/history.h"

const char NO_IMAGE[] = "[An image was left out: this model cannot see images.]";
static const char MISPLACED[] = "[An image was left out: only users and tools can show images.]";

/* ---- Sizes */

enum { KNOWN_PICTURES = 4096 };

struct known_pictures {
    mutex lock;
    struct {
        uint64_t hash;
        image_size size;
    } by_hash[KNOWN_PICTURES];
};

known_pictures *known_pictures_new(error *err)
{
    known_pictures *known = calloc(1, sizeof *known);
    if (known)
        mutex_start(&known->lock);
    else
        error_write(err, "out of memory");
    return known;
}

void known_pictures_free(known_pictures *known)
{
    if (known)
        mutex_end(&known->lock);
    free(known);
}

static image_outcome measure_once(known_pictures *known, slice file, image_size *size, error *err)
{
    uint64_t hash = XXH3_64bits(file.data, file.length), slot = hash % KNOWN_PICTURES;
    mutex_lock(&known->lock);
    *size = known->by_hash[slot].hash == hash ? known->by_hash[slot].size : (image_size){0};
    mutex_unlock(&known->lock);
    image_outcome outcome = size->width ? IMAGE_READ : image_measure(file, size, err);
    if (outcome != IMAGE_READ)
        return outcome;
    mutex_lock(&known->lock);
    known->by_hash[slot].hash = hash;
    known->by_hash[slot].size = *size;
    mutex_unlock(&known->lock);
    return IMAGE_READ;
}

/* ---- Reading */

static image_outcome take_picture(picture_reader *p, slice base64, error *why)
{
    buffer file = {0};
    image_size size;
    image_outcome outcome = IMAGE_UNREADABLE;
    if (!base64.length)
        error_write(why, "it was not in the request, and this server fetches no link or file");
    else if (!data_url_read(base64, &file))
        error_write(why, "it is not in base64");
    else
        outcome = measure_once(p->known, buffer_slice(&file), &size, why);
    if (outcome == IMAGE_READ &&
        !gallery_add(&p->gallery, p->tower, buffer_slice(&file), size, why))
        outcome = IMAGE_TOO_LARGE;
    buffer_free(&file);
    return outcome;
}

bool read_picture(field_reader *in, slice base64, buffer *out)
{
    picture_reader *p = in->pictures;
    if (!p) {
        append_line(out, slice_of(NO_IMAGE));
        return false;
    }
    if (++p->tried > MAX_PICTURES)
        refuse(in, "image", "a request may have up to %d pictures", MAX_PICTURES);
    if (in->refusal.status)
        return false;
    error why, line;
    image_outcome outcome = take_picture(p, base64, &why);
    if (outcome == IMAGE_READ) {
        buffer_printf(out, "%c%d%c", PICTURE_MARK, p->gallery.count - 1, PICTURE_MARK);
    } else if (outcome == IMAGE_TOO_LARGE) {
        refuse(in, "image", "%s", why.text);
    } else {
        append_line(out, slice_of("[An image was left out: "));
        buffer_printf(out, "%s.]", why.text);
        error_write(&line, "note     picture %d of a request is left out: %s", p->tried, why.text);
        if (p->log)
            p->log(line.text);
    }
    return outcome == IMAGE_READ;
}

/* ---- Placing */

/* Takes the text up to the next mark from `rest`, and that mark. `number` is -1 if there is none.
 */
static slice take_until_mark(slice *rest, int *number)
{
    const char *start = rest->data, *end = start + rest->length;
    const char *open = memchr(start, PICTURE_MARK, rest->length);
    const char *close = open ? memchr(open + 1, PICTURE_MARK, (size_t)(end - open - 1)) : NULL;
    *number = close ? atoi(open + 1) : -1;
    rest->data = close ? close + 1 : end;
    rest->length = (size_t)(end - rest->data);
    return (slice){.data = start, .length = (size_t)((close ? open : end) - start)};
}

static bool has_mark(json_object *message, const char *key)
{
    slice text = slice_of_string(member_of(message, key));
    return text.length && memchr(text.data, PICTURE_MARK, text.length);
}

static void replace_by_notes(field_reader *in, json_object *message, const char *key)
{
    buffer text = {0};
    int number;
    for (slice rest = slice_of_string(member_of(message, key)); rest.length;) {
        append_line(&text, take_until_mark(&rest, &number));
        append_line(&text, slice_of(number < 0 ? "" : MISPLACED));
    }
    put_slice(message, key, buffer_slice(&text));
    if (text.failed)
        refuse(in, key, "out of memory");
    buffer_free(&text);
}

/* `read` has the pictures by their numbers. */
static void split_into_parts(json_object *message, const gallery *read, gallery *placed)
{
    json_object *parts = json_object_new_array();
    for (slice rest = slice_of_string(member_of(message, "content")); rest.length;) {
        int number;
        slice text = take_until_mark(&rest, &number);
        if (text.length)
            put_slice(add_part(parts, "text"), "text", text);
        if (number >= 0) {
            assert(number < read->count && placed->count < read->count);
            add_part(parts, "image");
            placed->spans[placed->count++] = read->spans[number];
        }
    }
    json_object_object_add(message, "content", parts);
}

void place_pictures(field_reader *in, json_object *messages)
{
    if (!in->pictures || !in->pictures->gallery.count)
        return;
    gallery *placed = &in->pictures->gallery;
    const gallery read = *placed;
    placed->count = 0;
    for (size_t i = 0; i < items_in(messages); i++) {
        json_object *message = item_of(messages, i);
        const char *role = member_text(message, "role");
        if (has_mark(message, "content") && (!strcmp(role, "user") || !strcmp(role, "tool")))
            split_into_parts(message, &read, placed);
        if (has_mark(message, "content"))
            replace_by_notes(in, message, "content");
        if (has_mark(message, "reasoning_content"))
            replace_by_notes(in, message, "reasoning_content");
    }
}
