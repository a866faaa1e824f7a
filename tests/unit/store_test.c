// The store: what a transaction shows to readers and when, and the codes of its failures.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "io/store/open.h"
#include "io/store/transaction.h"
#include "tests/unit/groups.h"

typedef struct {
    char folder[32], path[64];
} fixture;

// The change is left for the caller to commit or to give up.
static ts_transaction *write_at(const fixture *f, bool in_place, int64_t offset, const char *text) {
    ts_transaction *t = ts_transaction_begin(f->path);
    assert_non_null(t);
    ts_blob *blob = in_place ? ts_transaction_change_file(t) : ts_transaction_replace_file(t);
    assert_non_null(blob);
    assert_int_equal(ts_blob_write(blob, offset, text, strlen(text)), TS_OK);
    ts_blob_release(blob);
    return t;
}

static void commit(ts_transaction *t) {
    assert_int_equal(ts_transaction_commit(t), TS_OK);
    ts_transaction_end(t);
}

static void assert_holds(ts_blob *blob, const char *expected) {
    char text[32] = "";
    assert_non_null(blob);
    assert_int_equal(blob->size, strlen(expected));
    assert_int_equal(ts_blob_read(blob, 0, text, strlen(expected)), TS_OK);
    assert_string_equal(text, expected);
    ts_blob_release(blob);
}

static int start(void **state) {
    static fixture f;
    f = (fixture){"store-XXXXXX"};
    if (!mkdtemp(f.folder))
        return 1;
    snprintf(f.path, sizeof f.path, "%s/a", f.folder);
    commit(write_at(&f, false, 0, "old bytes"));
    *state = &f;
    return 0;
}

// The folder can be removed only if no draft, journal or lock is left in it.
static int finish(void **state) {
    const fixture *f = *state;
    return unlink(f->path) || rmdir(f->folder);
}

static void a_new_file_is_seen_only_after_its_commit(void **state) {
    const fixture *f = *state;
    ts_transaction *t = write_at(f, false, 0, "new");
    ts_blob *before = ts_blob_open(f->path);
    commit(t);
    assert_holds(before, "old bytes");
    assert_holds(ts_blob_open(f->path), "new");
}

static void a_change_in_place_keeps_the_other_bytes(void **state) {
    const fixture *f = *state;
    commit(write_at(f, true, 4, "and new bytes"));
    assert_holds(ts_blob_open(f->path), "old and new bytes");
}

static void a_change_that_is_given_up_leaves_nothing(void **state) {
    const fixture *f = *state;
    ts_transaction_end(write_at(f, true, 4, "and new bytes"));
    ts_transaction_end(write_at(f, false, 0, "new"));
    assert_holds(ts_blob_open(f->path), "old bytes");
    assert_false(ts_transaction_is_open());
}

static void a_missing_file_has_its_code_under_any_prefix(void **state) {
    (void)state;
    assert_null(ts_blob_open("no such folder/a"));
    ts_error_prefix("opening");
    assert_int_equal(ts_error_last_code(), TS_ERROR_MISSING);
    ts_error_set("something else");
    assert_int_equal(ts_error_last_code(), TS_ERROR_OTHER);
}

static void a_read_past_the_end_fails(void **state) {
    const fixture *f = *state;
    char bytes[4];
    ts_blob *blob = ts_blob_open(f->path);
    assert_int_equal(ts_blob_read(blob, 6, bytes, sizeof bytes), TS_FAILED);
    assert_holds(blob, "old bytes");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start, finish)

int test_store(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_new_file_is_seen_only_after_its_commit),
        TEST(a_change_in_place_keeps_the_other_bytes),
        TEST(a_change_that_is_given_up_leaves_nothing),
        TEST(a_missing_file_has_its_code_under_any_prefix),
        TEST(a_read_past_the_end_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
