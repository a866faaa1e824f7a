// The executor: where it stops, and what can be done to a run that stands.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "graph/run/call.h"
#include "graph/run/open.h"
#include "graph/run/run.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tests/unit/groups.h"

// Just enough of Protocol Buffers to write a model.
typedef struct {
    uint8_t bytes[1024];
    size_t size;
} message;

static void put_varint(message *m, size_t value) {
    for (; value >= 0x80; value >>= 7)
        m->bytes[m->size++] = (uint8_t)(value | 0x80);
    m->bytes[m->size++] = (uint8_t)value;
}

static void put_number(message *m, size_t field, size_t value) {
    put_varint(m, field << 3);
    put_varint(m, value);
}

static void put_bytes(message *m, size_t field, const void *bytes, size_t size) {
    put_varint(m, field << 3 | 2);
    put_varint(m, size);
    memcpy(m->bytes + m->size, bytes, size);
    m->size += size;
}

static void put_message(message *m, size_t field, message inner) {
    put_bytes(m, field, inner.bytes, inner.size);
}

// Each letter is a name, and a minus one that is left out.
static void put_names(message *m, size_t field, const char *letters) {
    for (; *letters; letters++)
        put_bytes(m, field, letters, *letters != '-');
}

static message node(const char *op, const char *inputs, const char *outputs) {
    message m = {0};
    put_names(&m, 1, inputs);
    put_names(&m, 2, outputs);
    put_bytes(&m, 3, op, strlen(op));
    put_bytes(&m, 4, op, strlen(op));
    return m;
}

enum { NODE = 1, INPUT = 11, OUTPUT = 12 };

static void put_ports(message *graph, size_t field, const char *letters) {
    for (; *letters; letters++) {
        message port = {0};
        put_bytes(&port, 1, letters, 1);
        put_message(graph, field, port);
    }
}

// y = -(x + n * s), where a loop of n rounds adds s, which it captures.
static message looping_model(void) {
    message body = {0}, attribute = {0}, graph = {0}, opset = {0}, model = {0};
    put_message(&body, NODE, node("Add", "as", "b"));
    put_ports(&body, INPUT, "ica");
    put_ports(&body, OUTPUT, "cb");
    put_bytes(&attribute, 1, "body", 4);
    put_message(&attribute, 6, body);
    put_number(&attribute, 20, TS_ATTRIBUTE_GRAPH);

    message loop = node("Loop", "n-x", "z");
    put_message(&loop, 5, attribute);
    put_message(&graph, NODE, loop);
    put_message(&graph, NODE, node("Neg", "z", "y"));
    put_ports(&graph, INPUT, "nxs");
    put_ports(&graph, OUTPUT, "y");

    put_number(&opset, 2, 17);
    put_number(&model, 1, 8);
    put_message(&model, 7, graph);
    put_message(&model, 8, opset);
    return model;
}

typedef struct {
    ts_temps temps;
    ts_model *model;
    ts_run *run;
    int fed[3], wanted;
    ts_tensor *given[3], *result;
    ts_bindings feeds, results;
} fixture;

static ts_tensor *number(fixture *f, int64_t value) {
    return ts_temp(&f->temps, ts_tensor_from(TS_INT64, TS_SCALAR_SHAPE, &value));
}

static int start(void **state) {
    static fixture f;
    f = (fixture){0};
    message file = looping_model();
    ts_tensor *bytes =
        ts_temp(&f.temps, ts_tensor_from(TS_UINT8, TS_SHAPE((int64_t)file.size), file.bytes));
    f.model = ts_model_open("looping", bytes->storage, NULL, true);
    if (!f.model)
        return 1;
    const char *names[] = {"n", "x", "s"};
    const int64_t values[] = {2, 100, 1};
    for (int i = 0; i < 3; i++) {
        f.fed[i] = ts_model_find(f.model, names[i]);
        f.given[i] = number(&f, values[i]);
    }
    f.wanted = ts_model_find(f.model, "y");
    f.feeds = (ts_bindings){3, f.fed, f.given};
    f.results = (ts_bindings){1, &f.wanted, &f.result};
    f.run = ts_run_start(f.model, f.feeds, f.results, (ts_run_mode){.as_written = true});
    *state = &f;
    return f.run == NULL;
}

// The model goes first, as it may under a garbage collector.
static int finish(void **state) {
    fixture *f = *state;
    ts_model_close(f->model);
    ts_run_free(f->run);
    ts_tensor_release(f->result);
    ts_temps_end(&f->temps, NULL);
    return ts_cpu.live != 0;
}

static void advance(const fixture *f, int stops) {
    for (int i = 0; i < stops; i++)
        assert_int_equal(ts_run_advance(f->run, true), TS_OK);
}

static int64_t result_of(const fixture *f) {
    int64_t value = 0;
    assert_int_equal(ts_read(f->result, TS_INT64, &value), TS_OK);
    return value;
}

static int64_t finished(const fixture *f) {
    assert_int_equal(ts_run_finish(f->run, f->results), TS_OK);
    return result_of(f);
}

static void assert_stops(const fixture *f, bool enters, const char *expected) {
    char seen[256] = "", *end = seen;
    for (ts_run_place at = ts_run_where(f->run); at.step; at = ts_run_where(f->run)) {
        end += sprintf(end, "%c%s%d ", at.stop == TS_BEFORE_STEP ? '<' : '>', at.step->node->name,
                       (int)at.round);
        assert_int_equal(ts_run_advance(f->run, enters), TS_OK);
    }
    assert_string_equal(seen, expected);
    assert_int_equal(finished(f), -102);
}

static void it_stops_in_each_round_of_a_loop(void **state) {
    assert_stops(*state, true, "<Loop0 <Add1 >Add1 <Add2 >Add2 >Loop0 <Neg0 >Neg0 ");
}

static void a_loop_that_is_not_entered_is_one_step(void **state) {
    assert_stops(*state, false, "<Loop0 >Loop0 <Neg0 >Neg0 ");
}

static void the_model_can_run_while_a_run_stands_in_its_loop(void **state) {
    fixture *f = *state;
    advance(f, 2);
    f->given[0] = number(f, 5);
    assert_int_equal(ts_model_run(f->model, f->feeds, f->results), TS_OK);
    assert_int_equal(result_of(f), -105);
    assert_int_equal(finished(f), -102);
}

static void a_captured_value_that_is_set_holds_for_later_rounds(void **state) {
    fixture *f = *state;
    advance(f, 1);
    ts_run_set_value(f->run, 0, ts_model_find(f->model, "s"), number(f, 10), true);
    advance(f, 4);
    assert_int_equal(finished(f), -120);
}

static void a_node_whose_output_is_pinned_does_not_run(void **state) {
    fixture *f = *state;
    ts_run_set_value(f->run, 0, ts_model_find(f->model, "z"), number(f, 7), true);
    advance(f, 1);
    assert_int_equal(ts_run_where(f->run).stop, TS_AFTER_STEP);
    assert_int_equal(finished(f), -7);
}

static void a_step_that_fails_can_be_tried_again(void **state) {
    fixture *f = *state;
    advance(f, 3);
    ts_run_replace_input(f->run, 0, ts_temp(&f->temps, ts_collection_new(TS_SEQUENCE, 0)));
    assert_int_equal(ts_run_advance(f->run, true), TS_FAILED);
    assert_non_null(strstr(ts_error_message(), "node 'Add'"));
    assert_int_equal(ts_run_where(f->run).round, 2);
    assert_int_equal(finished(f), -102);
}

static void a_failure_in_a_loop_that_was_not_entered_stands_at_the_loop(void **state) {
    fixture *f = *state;
    ts_run_replace_input(f->run, 2, ts_temp(&f->temps, ts_collection_new(TS_SEQUENCE, 0)));
    assert_int_equal(ts_run_advance(f->run, false), TS_FAILED);
    assert_non_null(strstr(ts_error_message(), "body: node 'Add'"));
    assert_int_equal(ts_run_where(f->run).depth, 0);
    assert_int_equal(finished(f), -102);
}

static void a_run_that_is_given_up_in_a_loop_frees_all(void **state) {
    advance(*state, 3);
    assert_int_equal(ts_run_where(((fixture *)*state)->run).depth, 1);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start, finish)

int test_executor(void) {
    const struct CMUnitTest tests[] = {
        TEST(it_stops_in_each_round_of_a_loop),
        TEST(a_loop_that_is_not_entered_is_one_step),
        TEST(the_model_can_run_while_a_run_stands_in_its_loop),
        TEST(a_captured_value_that_is_set_holds_for_later_rounds),
        TEST(a_node_whose_output_is_pinned_does_not_run),
        TEST(a_step_that_fails_can_be_tried_again),
        TEST(a_failure_in_a_loop_that_was_not_entered_stands_at_the_loop),
        TEST(a_run_that_is_given_up_in_a_loop_frees_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
