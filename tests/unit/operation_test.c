// The operation layer: what a tracer hears, the thread's context, and the versions of storages.
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "tensor/core/operation.h"
#include "tensor/cpu/plain.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/view.h"
#include "tests/unit/groups.h"

typedef struct {
    ts_tracer base;
    ts_temps temps;
    ts_tensor *x;
    char heard[256]; // each operation's name, with a star if it wrote in place
    const char *refused;
    int64_t last_axis;
} fixture;

static ts_status observe(ts_tracer *tracer, const ts_operation *operation) {
    fixture *f = (fixture *)tracer;
    size_t used = strlen(f->heard);
    snprintf(f->heard + used, sizeof f->heard - used, "%s%s ", operation->name,
             operation->written ? "*" : "");
    for (const ts_setting *s = operation->settings; s && s->name; s++)
        if (strcmp(s->name, "axis") == 0)
            f->last_axis = s->integer;
    ts_tensor_release(ts_copy(f->x)); // which it must not hear of
    if (f->refused && strcmp(operation->name, f->refused) == 0)
        return ts_fail("refused");
    return TS_OK;
}

static int start(void **state) {
    static fixture f;
    f = (fixture){{observe}};
    f.x = ts_temp(&f.temps, ts_zeros(&ts_cpu, TS_FLOAT32, TS_SHAPE(2, 3)));
    ts_context.tracer = &f.base;
    *state = &f;
    return 0;
}

static int finish(void **state) {
    fixture *f = *state;
    ts_context.tracer = NULL;
    ts_temps_end(&f->temps, NULL);
    return ts_cpu.live != 0;
}

static void only_the_outermost_operation_is_heard(void **state) {
    fixture *f = *state;
    assert_non_null(ts_temp(&f->temps, ts_softmax(f->x, 1, false)));
    assert_string_equal(f->heard, "softmax ");
    assert_int_equal(f->last_axis, 1);
}

static void views_are_heard_also_through_functions_made_of_them(void **state) {
    fixture *f = *state;
    ts_tensor *moved = ts_temp(&f->temps, ts_move_axis(f->x, 0, 1));
    assert_non_null(ts_temp(&f->temps, ts_flatten(ts_temp(&f->temps, ts_narrow(moved, 0, 1, 2)))));
    assert_string_equal(f->heard, "transpose slice reshape ");
}

static void nothing_gets_past_in_silence(void **state) {
    fixture *f = *state;
    float values[6];
    assert_false(ts_plain_serves(TS_OP_add, f->x, f->x));
    assert_int_equal(ts_read(f->x, TS_FLOAT32, values), TS_OK);
    ts_tensor *view = ts_temp(&f->temps, ts_tensor_view(f->x, 0, &f->x->shape, f->x->strides));
    ts_tensor *y = ts_temp(&f->temps, ts_tensor_new_like(view, &view->shape));
    assert_int_equal(ts_call_run(&(ts_call){TS_KERNEL_COPY, .out = {y}, .in = {view}}), TS_OK);
    assert_string_equal(f->heard, "read to_device unknown unknown* ");
}

static void a_deferred_result_is_heard_once(void **state) {
    fixture *f = *state;
    ts_tensor *y = ts_temp(&f->temps, ts_map_deferred(TS_OP_exp, (const ts_tensor *[]){f->x}));
    assert_non_null(y->deferred);
    assert_int_equal(ts_deferred_run(y), TS_OK);
    assert_string_equal(f->heard, "exp ");
}

static void failures_go_both_ways(void **state) {
    fixture *f = *state;
    assert_null(ts_reshape(f->x, TS_SHAPE(7)));
    assert_string_equal(f->heard, "");
    f->refused = "exp";
    assert_null(ts_unary(TS_OP_exp, f->x));
    assert_string_equal(ts_error_message(), "refused");
    assert_non_null(ts_temp(&f->temps, ts_unary(TS_OP_sin, f->x)));
    assert_string_equal(f->heard, "exp sin ");
}

static void a_write_through_any_view_raises_the_version(void **state) {
    fixture *f = *state;
    uint64_t before = f->x->storage->version;
    ts_tensor *row = ts_temp(&f->temps, ts_narrow(f->x, 0, 1, 1));
    ts_temp(&f->temps, ts_unary(TS_OP_exp, row));
    assert_int_equal(f->x->storage->version, before);
    ts_temp(&f->temps, ts_map(TS_OP_exp, (const ts_tensor *[]){row}, row));
    assert_true(f->x->storage->version > before);
    assert_string_equal(f->heard, "slice exp cast exp* ");
}

static void *take_exp(void *x) {
    return ts_unary(TS_OP_exp, x);
}

static void another_thread_has_its_own_context(void **state) {
    fixture *f = *state;
    pthread_t thread;
    void *y;
    assert_int_equal(pthread_create(&thread, NULL, take_exp, f->x), 0);
    assert_int_equal(pthread_join(thread, &y), 0);
    assert_non_null(ts_temp(&f->temps, y));
    assert_string_equal(f->heard, "");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start, finish)

int test_operations(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_the_outermost_operation_is_heard),
        TEST(views_are_heard_also_through_functions_made_of_them),
        TEST(nothing_gets_past_in_silence),
        TEST(a_deferred_result_is_heard_once),
        TEST(failures_go_both_ways),
        TEST(a_write_through_any_view_raises_the_version),
        TEST(another_thread_has_its_own_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
