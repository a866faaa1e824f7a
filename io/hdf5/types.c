// HDF5's types as dtypes and back, by h5py's conventions for bool, complex and float16.
#include <string.h>

#include "io/hdf5/h5.h"

static hid_t half_type(size_t exponent_bits) {
    size_t mantissa_bits = 15 - exponent_bits;
    hid_t type = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, (1U << (exponent_bits - 1)) - 1);
    return type;
}

static hid_t bool_type(void) {
    hid_t type = H5Tenum_create(H5T_NATIVE_INT8);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

static hid_t complex_type(ts_dtype dtype, const char *const *names) {
    size_t size = (size_t)ts_dtype_size(dtype);
    hid_t type = H5Tcreate(H5T_COMPOUND, size),
          part = dtype == TS_COMPLEX64 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
    H5Tinsert(type, names[0], 0, part);
    H5Tinsert(type, names[1], size / 2, part);
    return type;
}

static hid_t string_type(void) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

static const char *const part_names[][2] = {{"r", "i"}, {"real", "imag"}, {"re", "im"}};

hid_t h5_type_for_writing(h5_handles *handles, ts_dtype dtype) {
    const hid_t plain[TS_DTYPE_COUNT] = {
        [TS_INT8] = H5T_NATIVE_INT8,     [TS_INT16] = H5T_NATIVE_INT16,
        [TS_INT32] = H5T_NATIVE_INT32,   [TS_INT64] = H5T_NATIVE_INT64,
        [TS_UINT8] = H5T_NATIVE_UINT8,   [TS_UINT16] = H5T_NATIVE_UINT16,
        [TS_UINT32] = H5T_NATIVE_UINT32, [TS_UINT64] = H5T_NATIVE_UINT64,
        [TS_FLOAT32] = H5T_NATIVE_FLOAT, [TS_FLOAT64] = H5T_NATIVE_DOUBLE,
        [TS_DATETIME] = H5T_NATIVE_INT64};
    if (plain[dtype])
        return plain[dtype];
    if (dtype == TS_FLOAT16 || dtype == TS_BFLOAT16)
        return h5_hold(handles, half_type(dtype == TS_FLOAT16 ? 5 : 8));
    if (dtype == TS_BOOL || dtype == TS_STRING)
        return h5_hold(handles, dtype == TS_BOOL ? bool_type() : string_type());
    if (ts_dtype_kind(dtype) == TS_KIND_COMPLEX)
        return h5_hold(handles, complex_type(dtype, part_names[0]));
    return ts_fail("HDF5 has no %s: convert it with :astype first", ts_dtype_name(dtype));
}

static ts_dtype integer_dtype(hid_t stored) {
    int size = 1;
    while ((size_t)size < H5Tget_size(stored) && size < 16)
        size *= 2;
    bool is_signed = H5Tget_class(stored) != H5T_BITFIELD && H5Tget_sign(stored) == H5T_SGN_2;
    return ts_dtype_of(is_signed ? TS_KIND_SIGNED : TS_KIND_UNSIGNED, size);
}

static ts_dtype float_dtype(hid_t stored) {
    size_t exponent_bits = 0, size = H5Tget_size(stored);
    H5Tget_fields(stored, NULL, NULL, &exponent_bits, NULL, NULL);
    if (size == 2 && (exponent_bits == 5 || exponent_bits == 8))
        return exponent_bits == 5 ? TS_FLOAT16 : TS_BFLOAT16;
    return size <= 4 ? TS_FLOAT32 : size <= 8 ? TS_FLOAT64 : TS_NO_DTYPE;
}

static bool is_bool(hid_t stored) {
    return H5Tget_nmembers(stored) == 2 && H5Tget_member_index(stored, "FALSE") >= 0 &&
           H5Tget_member_index(stored, "TRUE") >= 0;
}

static void choose_complex(h5_handles *handles, hid_t stored, h5_type *type) {
    if (H5Tget_nmembers(stored) != 2 || H5Tget_member_class(stored, 0) != H5T_FLOAT ||
        H5Tget_member_class(stored, 1) != H5T_FLOAT)
        return;
    size_t size = H5Tget_size(h5_hold(handles, H5Tget_member_type(stored, 0)));
    size = TS_MAX(size, 4);
    if (size > 8 || H5Tget_size(h5_hold(handles, H5Tget_member_type(stored, 1))) > size)
        return;
    for (int i = 0; i < TS_COUNT(part_names) && type->dtype == TS_NO_DTYPE; i++)
        if (H5Tget_member_index(stored, part_names[i][0]) >= 0 &&
            H5Tget_member_index(stored, part_names[i][1]) >= 0) {
            type->dtype = size == 4 ? TS_COMPLEX64 : TS_COMPLEX128;
            type->memory = h5_hold(handles, complex_type(type->dtype, part_names[i]));
        }
}

// The stored type is kept, since HDF5 does not convert between character sets.
static void choose_string(h5_handles *handles, hid_t stored, h5_type *type) {
    type->dtype = TS_STRING;
    type->memory = h5_hold(handles, H5Tcopy(stored));
    type->text_width = H5Tis_variable_str(stored) > 0 ? 0 : H5Tget_size(stored);
}

static const char *describe_class(H5T_class_t class) {
    static const char *const notes[H5T_NCLASSES] = {[H5T_INTEGER] = "integers of over 64 bits",
                                                    [H5T_FLOAT] = "floats of over 64 bits",
                                                    [H5T_OPAQUE] = "opaque bytes",
                                                    [H5T_COMPOUND] = "records with named fields",
                                                    [H5T_REFERENCE] = "references",
                                                    [H5T_VLEN] = "rows of varying length",
                                                    [H5T_ARRAY] = "elements that are arrays"};
    return class >= 0 && class < H5T_NCLASSES && notes[class] ? notes[class]
                                                              : "elements of an unknown type";
}

ts_status h5_type_for_reading(h5_handles *handles, hid_t stored, h5_type *type) {
    if (stored < 0)
        return TS_FAILED;
    H5T_class_t class = H5Tget_class(stored);
    *type = (h5_type){TS_NO_DTYPE, describe_class(class)};
    if (class == H5T_STRING)
        choose_string(handles, stored, type);
    else if (class == H5T_COMPOUND)
        choose_complex(handles, stored, type);
    else if (class == H5T_FLOAT)
        type->dtype = float_dtype(stored);
    else if (class == H5T_ENUM && is_bool(stored))
        type->dtype = TS_BOOL;
    else if (class == H5T_INTEGER || class == H5T_ENUM || class == H5T_BITFIELD)
        type->dtype = integer_dtype(stored);
    if (class == H5T_BITFIELD && type->dtype != TS_NO_DTYPE)
        type->memory = h5_hold(handles, H5Tget_native_type(stored, H5T_DIR_ASCEND));
    if (!type->memory && type->dtype != TS_NO_DTYPE)
        type->memory = h5_type_for_writing(handles, type->dtype);
    return type->memory < 0 ? TS_FAILED : TS_OK;
}
