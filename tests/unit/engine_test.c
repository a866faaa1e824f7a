// What only C can see of the engine: ownership, the error convention, and the shape rules alone.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/interrupt.h"
#include "io/formats/onnx/wire.h"
#include "io/text/utf8.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"
#include "tests/unit/groups.h"

static int require_nothing_live(void **state) {
    (void)state;
    return ts_cpu.live != 0;
}

static void a_view_keeps_its_storage(void **state) {
    (void)state;
    ts_tensor *x = ts_positions(&ts_cpu, 1000), *tail = ts_narrow(x, 0, 998, 2);
    ts_tensor_release(x);
    int64_t values[2];
    assert_int_equal(ts_read(tail, TS_INT64, values), TS_OK);
    assert_int_equal(values[1], 999);
    assert_int_equal(ts_cpu.live, 8000);
    ts_tensor_release(tail);
}

static void a_chain_keeps_its_first_error(void **state) {
    (void)state;
    ts_temps t = {0};
    ts_tensor *x = ts_temp(&t, ts_zeros(&ts_cpu, TS_FLOAT32, TS_SHAPE(2, 3)));
    ts_tensor *bad = ts_temp(&t, ts_reshape(x, TS_SHAPE(7)));
    assert_null(ts_temp(&t, ts_matmul(ts_temp(&t, ts_unary(TS_OP_exp, bad)), x)));
    assert_non_null(strstr(ts_error_message(), "(7)"));
    ts_temps_end(&t, NULL);
}

static void shapes_are_worked_out_without_data(void **state) {
    (void)state;
    ts_temps t = {0};
    ts_tensor *a = ts_temp(&t, ts_tensor_new(&ts_meta, TS_FLOAT16, TS_SHAPE(1 << 20, 1 << 20)));
    ts_tensor *b = ts_temp(&t, ts_tensor_new(&ts_meta, TS_FLOAT32, TS_SHAPE(5, 1 << 20, 3)));
    ts_tensor *y = ts_temp(
        &t, ts_mean(ts_temp(&t, ts_matmul(a, b)), (ts_over){TS_SHAPE(1), true}, TS_NO_DTYPE));
    assert_non_null(y);
    assert_string_equal(ts_tensor_describe(y).text, "float32 (5, 1, 3)");
    ts_temps_end(&t, NULL);
}

static void kernels_stop_when_interrupted(void **state) {
    (void)state;
    ts_tensor *x = ts_zeros(&ts_cpu, TS_FLOAT32, TS_SHAPE(1000, 1000));
    ts_interrupt_set(true);
    assert_null(ts_unary(TS_OP_exp, x));
    assert_null(ts_matmul(x, x));
    assert_null(ts_reduce(TS_REDUCE_sum, x, (ts_over){0}, TS_NO_DTYPE));
    assert_string_equal(ts_error_message(), "interrupted");
    ts_interrupt_set(false);
    ts_tensor_release(x);
}

static void halves_of_a_tensor_do_not_overlap(void **state) {
    (void)state;
    ts_temps t = {0};
    ts_tensor *x = ts_temp(&t, ts_positions(&ts_cpu, 10)),
              *head = ts_temp(&t, ts_narrow(x, 0, 0, 5));
    assert_false(ts_layout_may_overlap(head, ts_temp(&t, ts_narrow(x, 0, 5, 5))));
    assert_true(ts_layout_may_overlap(head, ts_temp(&t, ts_narrow(x, 0, 4, 5))));
    ts_temps_end(&t, NULL);
}

static void numbers_may_be_packed_or_not(void **state) {
    (void)state;
    static const uint8_t bytes[] = {0x08, 0x96, 0x01, 0x10, 0x05, 0x0a, 0x02, 0x03, 0x04};
    ts_wire_numbers numbers = {{bytes, bytes + sizeof bytes}, 1, TS_WIRE_VARINT};
    uint64_t values[4] = {0};
    for (int i = 0; i < 4; i++)
        assert_int_equal(ts_wire_next_number(&numbers, &values[i]), i < 3);
    assert_memory_equal(values, ((uint64_t[]){150, 3, 4, 0}), sizeof values);
}

static void overlong_utf8_is_refused(void **state) {
    (void)state;
    uint32_t point;
    assert_int_equal(ts_utf8_decode("\xe2\x82\xac", 3, &point), 3);
    assert_int_equal(point, 0x20ac);
    assert_int_equal(ts_utf8_decode("\xe2\x82\xac", 2, &point), 0);
    assert_int_equal(ts_utf8_decode("\xc0\xaf", 2, &point), 0);
}

#define TEST(function) cmocka_unit_test_teardown(function, require_nothing_live)

int test_engine(void) {
    const struct CMUnitTest tests[] = {TEST(a_view_keeps_its_storage),
                                       TEST(a_chain_keeps_its_first_error),
                                       TEST(shapes_are_worked_out_without_data),
                                       TEST(kernels_stop_when_interrupted),
                                       TEST(halves_of_a_tensor_do_not_overlap),
                                       TEST(numbers_may_be_packed_or_not),
                                       TEST(overlong_utf8_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
