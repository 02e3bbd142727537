/* What base/os promises on every system, and what the experts' bits need of its C library. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../random.h"
#include "base/calendar.h"
#include "base/crypto.h"
#include "base/libc.h"
#include "base/private.h"
#include "base/reader.h"
#include "base/system.h"
#include "base/watch.h"

#include <cmocka.h>

static error err;

static void write_file(const char *path, const char *text)
{
    if (!private_write(path, &(slice){text, strlen(text)}, 1, &err))
        fail_msg("%s", err.text);
}

static bool holds(const char *path, const char *text)
{
    buffer read = {0};
    bool same = file_read_text(path, MIB, &read, &err) && slice_is(buffer_slice(&read), text);
    buffer_free(&read);
    return same;
}

/* That of msvcrt, the older of Microsoft's libraries, gets this one wrong. */
static void fmaf_rounds_once(void **state)
{
    (void)state;
    float (*volatile from_library)(float, float, float) = fmaf;
    assert_true(from_library(-1.9369631e13f, 2.1513551e-7f, -1.7354427e-24f) == -4167095.75f);
}

static void a_search_finds_what_strstr_does(void **state)
{
    (void)state;
    uint64_t dice = 1;
    for (int round = 0; round < 200000; round++) {
        char text[40] = "", part[10] = "";
        for (int i = 0; i < round % 39; i++)
            text[i] = (char)('a' + random_fraction(&dice) * (1.2 + round % 2));
        for (int i = 0; i < round % 7 + round % 3; i++)
            part[i] = (char)('a' + random_fraction(&dice) * (1.2 + round % 2));
        assert_ptr_equal(slice_find(slice_of(text), slice_of(part)), strstr(text, part));
    }
}

static void paths_may_be_long_and_in_any_script(void **state)
{
    (void)state;
    char folder[PATH_BYTES], path[PATH_BYTES], **listed;
    assert_true(path_format(folder, &err, "Zoë 模型/%0200d/%0200d", 1, 2) &&
                path_format(path, &err, "%s/größe.txt", folder) && folder_create_for(path, &err));
    write_file(path, "old");
    write_file(path, "a\r\nb\n\x1a!");
    assert_true(holds(path, "a\r\nb\n\x1a!") && file_starts_with(path, slice_of("a\r")));

    arena memory = {0};
    int count;
    assert_true(folder_list(folder, ".txt", &memory, &listed, &count, &err) && count == 1);
    assert_string_equal(listed[0], path);
    arena_free(&memory);
    assert_true(disk_has_room(path, 1, &err) && !disk_has_room(path, UINT64_MAX, &err));

    folder_remove(folder);
    assert_true(file_is_folder(folder) && file_delete(path, &err) && !file_delete(path, &err));
    folder_remove(folder);
    assert_false(file_exists(folder));
}

static void one_writer_at_a_time_goes_on_where_the_last_stopped(void **state)
{
    (void)state;
    temp_file first, second;
    assert_true(temp_file_open(&first, "part", &err) && temp_file_append(&first, "ab", 2, &err));
    assert_false(temp_file_open(&second, "part", &err));
    assert_string_equal(err.text, "another process is writing part");
    temp_file_close(&first);
    assert_true(temp_file_open(&second, "part", &err) && second.bytes == 2);
    assert_true(temp_file_append(&second, "c", 1, &err) && temp_file_commit(&second, "all", &err));
    assert_true(file_share("all", "shared") && holds("shared", "abc") && !file_exists("part"));

    int claim = folder_claim("claimed", &err);
    assert_true(claim >= 0 && folder_claim("claimed", &err) < 0);
    folder_release(claim);
    claim = folder_claim("claimed", &err);
    assert_true(claim >= 0);
    folder_release(claim);
}

static void a_direct_read_may_meet_the_end(void **state)
{
    (void)state;
    watched_file w;
    write_file("short", "hello");
    uint8_t *page = pages_alloc(DISK_PAGE, "a page", &err);
    assert_true(watch_open_unmapped(&w, "short", &err) && w.opened.bytes == 5);
    disk_read read = {.descriptor = w.descriptor, .to = page, .bytes = DISK_PAGE, .needed = 5};
    assert_int_equal(read_and_wait(&read), 0);
    assert_memory_equal(page, "hello", 5);
    read.needed = 6;
    assert_int_equal(read_and_wait(&read), READ_CUT_SHORT);
    read.offset = 5 * GIB;
    assert_int_equal(read_and_wait(&read), READ_CUT_SHORT);
    watch_close(&w);
    pages_free(page, DISK_PAGE);
}

static void reserved_pages_come_back_zeroed(void **state)
{
    (void)state;
    uint8_t *range = pages_reserve(GIB, "a range", &err), *part = range + GIB / 2;
    for (int round = 0; round < 2; round++) {
        mapping_hint(part, LARGEST_PAGE, ACCESS_WRITE);
        assert_int_equal(part[LARGEST_PAGE - 1]++, 0);
        mapping_hint(part, LARGEST_PAGE, ACCESS_DONE);
    }
    pages_free(range, GIB);
}

static void a_wait_ends_at_its_deadline(void **state)
{
    (void)state;
    mutex m;
    mutex_start(&m);
    mutex_lock(&m);
    int waits = 0;
    for (double deadline = clock_seconds() + 0.05; clock_seconds() < deadline; waits++)
        mutex_wait(&m, deadline);
    mutex_wait(&m, 0);
    mutex_unlock(&m);
    mutex_end(&m);
    assert_in_range(waits, 0, 100); /* it did not spin */
}

static void sums_base64_and_dates_are_the_standard_ones(void **state)
{
    (void)state;
    uint8_t bytes[MOST_DIGEST_BYTES];
    digest *sha1 = digest_new(DIGEST_SHA1), *sha256 = digest_new(DIGEST_SHA256);
    assert_true(digest_add(sha1, "abc", 3) && digest_end(sha1, bytes) == 20);
    assert_memory_equal(bytes, "\xa9\x99\x3e\x36", 4);
    assert_true(digest_add(sha256, "abc", 3) && digest_end(sha256, bytes) == 32);
    assert_memory_equal(bytes, "\xba\x78\x16\xbf", 4);

    size_t length;
    assert_true(base64_decode(slice_of("aGVs\r\nbG8="), bytes, &length) && length == 5);
    assert_memory_equal(bytes, "hello", 5);
    assert_false(base64_decode(slice_of("aG*s"), bytes, &length));

    char date[32];
    calendar_format_utc(date, sizeof date, "%-d %B %Y, %%-d", 86400);
    assert_string_equal(date, "2 January 1970, %-d");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fmaf_rounds_once),
        cmocka_unit_test(a_search_finds_what_strstr_does),
        cmocka_unit_test(paths_may_be_long_and_in_any_script),
        cmocka_unit_test(one_writer_at_a_time_goes_on_where_the_last_stopped),
        cmocka_unit_test(a_direct_read_may_meet_the_end),
        cmocka_unit_test(reserved_pages_come_back_zeroed),
        cmocka_unit_test(a_wait_ends_at_its_deadline),
        cmocka_unit_test(sums_base64_and_dates_are_the_standard_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
