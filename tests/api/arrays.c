// The C API's arrays: who owns what, and what is refused. It is run by
// tests/peer/test_api_arrays.py, beside the model that that writes: y = x @ w, inner = -y, out =
// |inner|, and parts = rows of x.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "api/dlpack.h"
#include "api/tshell.h"

static void count_release(void *count) {
    ++*(int *)count;
}

static void count_deletion(ts_dl_managed *managed) {
    count_release(managed->context);
}

static void assert_refused(bool has_failed, const char *words) {
    assert_true(has_failed);
    if (!strstr(tshell_last_error(), words))
        fail_msg("'%s' is not in '%s'", words, tshell_last_error());
}

static void assert_holds(const tshell_array *array, const float *expected, size_t bytes) {
    float got[8];
    tshell_tensor buffer = {.data = got, .bytes = sizeof got};
    assert_int_equal(tshell_array_read(array, &buffer), TSHELL_OK);
    assert_int_equal(buffer.bytes, bytes);
    assert_memory_equal(got, expected, bytes);
}

static void results_need_no_room_and_outlive_their_model(void **state) {
    (void)state;
    int releases = 0;
    float x[] = {1, 2, 3, 4}, w[] = {1, 10};
    tshell_model *model = tshell_model_open("model.onnx");
    tshell_value inputs[] = {
        {"x", tshell_array_wrap(&(tshell_tensor){NULL, TSHELL_FLOAT32, 2, {2, 2}, x, sizeof x},
                                count_release, &releases)},
        {NULL, tshell_array_copy(&(tshell_tensor){NULL, TSHELL_FLOAT32, 2, {2, 1}, w, sizeof w})}};
    tshell_value outputs[] = {{NULL}, {"inner"}, {"parts"}, {"x"}};
    x[0] = 5;
    w[0] = 0;
    assert_int_equal(tshell_model_compute(model, inputs, 2, outputs, 4), TSHELL_OK);
    x[0] = 0;
    tshell_model_free(model);
    assert_int_equal(releases, 0);
    tshell_array_free(inputs[0].array);
    tshell_array_free(inputs[1].array);
    assert_int_equal(releases, 1);

    assert_holds(outputs[0].array, (float[]){25, 43}, 8);
    assert_holds(outputs[1].array, (float[]){-25, -43}, 8);
    assert_holds(outputs[3].array, (float[]){5, 2, 3, 4}, 16);
    assert_string_equal(tshell_array_device(outputs[0].array), "cpu");
    assert_int_equal(tshell_array_kind(outputs[2].array), TSHELL_KIND_SEQUENCE);
    assert_int_equal(tshell_array_item_count(outputs[2].array), 2);
    assert_refused(!tshell_array_item(outputs[2].array, 2), "no item 2");
    assert_refused(!tshell_array_to_dlpack(outputs[2].array), "not a tensor");
    tshell_array *row = tshell_array_item(outputs[2].array, 1);
    for (int i = 0; i < 4; i++)
        tshell_array_free(outputs[i].array);
    assert_holds(row, (float[]){3, 4}, 8);
    tshell_array_free(row);
}

static void dlpack_shares_strided_memory_until_its_last_user_ends(void **state) {
    (void)state;
    int deletions = 0;
    float x[] = {0, 1, 2, 3, 4, 5};
    ts_dl_managed given = {
        1,
        0,
        &deletions,
        count_deletion,
        TS_DL_READ_ONLY,
        {x, {TS_DL_CPU}, 2, {2, 32, 1}, (int64_t[]){2, 2}, (int64_t[]){-3, 2}, 3 * sizeof *x}};
    tshell_array *array = tshell_array_from_dlpack(&given);
    assert_holds(array, (float[]){3, 5, 0, 2}, 16);
    tshell_tensor description;
    assert_int_equal(tshell_array_describe(array, &description), TSHELL_OK);
    assert_null(description.data);
    assert_int_equal(tshell_array_read(array, &description), TSHELL_TOO_SMALL);
    assert_int_equal(description.bytes, 16);

    ts_dl_managed *back = tshell_array_to_dlpack(array);
    tshell_array_free(array);
    assert_ptr_equal(back->tensor.data, x + 3);
    assert_int_equal(back->tensor.strides[0], -3);
    assert_int_equal(back->flags, TS_DL_READ_ONLY);
    assert_int_equal(deletions, 0);
    back->deleter(back);
    assert_int_equal(deletions, 1);
}

static void a_refused_tensor_stays_its_owners(void **state) {
    (void)state;
    int deletions = 0;
    float x[4] = {0};
    const ts_dl_managed good = {
        1, 0, &deletions, count_deletion, 0, {x, {TS_DL_CPU}, 1, {2, 32, 1}, (int64_t[]){3}}};
    ts_dl_managed bad[9];
    for (int i = 0; i < TS_COUNT(bad); i++)
        bad[i] = good;
    bad[0].major = 2;
    bad[1].tensor.rank = 17;
    bad[2].tensor.dtype.lanes = 4;
    bad[3].tensor.device.type = 10;
    bad[4].tensor.byte_offset = 1;
    bad[5].tensor.data = NULL;
    bad[6].tensor.strides = (int64_t[]){INT64_MAX};
    bad[7].tensor.shape = (int64_t[]){-1};
    bad[8].tensor.shape = NULL;
    const char *words[] = {"DLPack 2", "rank is 17", "4 lanes",  "type 10",      "not aligned",
                           "is NULL",  "strides",    "negative", "shape is NULL"};
    for (int i = 0; i < TS_COUNT(bad); i++)
        assert_refused(!tshell_array_from_dlpack(&bad[i]), words[i]);
    assert_int_equal(deletions, 0);
}

static void bad_calls_leave_no_results(void **state) {
    (void)state;
    tshell_model *model = tshell_model_open("model.onnx");
    tshell_value input = {"x"}, output = {"nowhere", (tshell_array *)&input};
    assert_refused(tshell_model_compute(model, NULL, 0, &output, 1), "no value named 'nowhere'");
    assert_null(output.array);
    assert_refused(tshell_model_compute(model, &input, 1, NULL, 0), "'x': its array is NULL");
    assert_refused(!tshell_model_value_name(model, tshell_model_value_count(model)), "no value");
    tshell_model_free(model);

    const char *texts[] = {"a", "bc"};
    tshell_tensor strings = {NULL, TSHELL_STRING, 1, {2}, (void *)texts, sizeof texts};
    assert_refused(!tshell_array_wrap(&strings, NULL, NULL), "cannot be shared");
    tshell_array *copy = tshell_array_copy(&strings);
    assert_refused(!tshell_array_to_dlpack(copy), "no type for string");
    assert_refused(!tshell_array_to_device(copy, "meta"), "meta");
    assert_refused(!tshell_array_collect(TSHELL_KIND_MAP, &copy, 1), "2 arrays");
    tshell_array_free(copy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_need_no_room_and_outlive_their_model),
        cmocka_unit_test(dlpack_shares_strided_memory_until_its_last_user_ends),
        cmocka_unit_test(a_refused_tensor_stays_its_owners),
        cmocka_unit_test(bad_calls_leave_no_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
