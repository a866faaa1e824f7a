// HDF5's types as dtypes and back, by h5py's conventions for bool, complex and float16.
#include <stdio.h>
#include <string.h>

#include "io/formats/hdf5/helper/h5.h"
#include "tensor/core/device.h"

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
        [TS_FLOAT32] = H5T_NATIVE_FLOAT, [TS_FLOAT64] = H5T_NATIVE_DOUBLE};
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
    if (size <= 4)
        return TS_FLOAT32;
    return size <= 8 ? TS_FLOAT64 : TS_NO_DTYPE;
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
    static const char *const notes[H5T_NCLASSES] = {
        [H5T_INTEGER] = "integers of over 64 bits",
        [H5T_FLOAT] = "floats of over 64 bits",
        [H5T_COMPOUND] = "records with named fields",
        [H5T_REFERENCE] = "references to regions, or of the kind that HDF5 1.12 added",
        [H5T_VLEN] = "rows of varying length that do not hold numbers"};
    return class >= 0 && class < H5T_NCLASSES && notes[class] ? notes[class]
                                                              : "elements of an unknown type";
}

static ts_status choose_element(h5_handles *handles, hid_t stored, h5_type *type) {
    H5T_class_t class = H5Tget_class(stored);
    type->note = describe_class(class);
    type->element = stored;
    if (class == H5T_STRING) {
        choose_string(handles, stored, type);
    } else if (class == H5T_COMPOUND) {
        choose_complex(handles, stored, type);
        type->form = type->dtype == TS_NO_DTYPE ? TS_RECORDS : TS_PLAIN;
    } else if (class == H5T_FLOAT) {
        type->dtype = float_dtype(stored);
#if H5_VERS_MAJOR >= 2
    } else if (class == H5T_COMPLEX && H5Tget_size(stored) <= 16) {
        type->dtype = H5Tget_size(stored) <= 8 ? TS_COMPLEX64 : TS_COMPLEX128;
        type->memory =
            h5_hold(handles, H5Tcomplex_create(type->dtype == TS_COMPLEX64 ? H5T_NATIVE_FLOAT
                                                                           : H5T_NATIVE_DOUBLE));
#endif
    } else if (class == H5T_ENUM && is_bool(stored)) {
        type->dtype = TS_BOOL;
    } else if (class == H5T_INTEGER || class == H5T_ENUM || class == H5T_BITFIELD) {
        type->dtype = integer_dtype(stored);
        type->form = class == H5T_ENUM ? TS_ENUM : TS_PLAIN;
    } else if (class == H5T_OPAQUE) {
        type->dtype = TS_UINT8;
        type->memory = stored;
        TS_TRY(ts_shape_append(&type->inner, (int64_t)H5Tget_size(stored)));
    } else if (H5Tequal(stored, H5T_STD_REF_OBJ) > 0) {
        type->dtype = TS_STRING;
        type->memory = H5T_STD_REF_OBJ;
        type->refers = true;
    }
    if (class == H5T_BITFIELD && type->dtype != TS_NO_DTYPE)
        type->memory = h5_hold(handles, H5Tget_native_type(stored, H5T_DIR_ASCEND));
    if (!type->memory && type->dtype != TS_NO_DTYPE)
        type->memory = h5_type_for_writing(handles, type->dtype);
    return type->memory < 0 ? TS_FAILED : TS_OK;
}

static ts_status choose(h5_handles *handles, hid_t stored, const char *field, h5_type *type);

// In memory it is a record with that one field.
static ts_status choose_field(h5_handles *handles, hid_t stored, const char *field, h5_type *type) {
    char name[256];
    size_t length = strcspn(field, "\n");
    snprintf(name, sizeof name, "%.*s", (int)length, field);
    int member = H5Tget_member_index(stored, name);
    TS_TRY(h5_check(member));
    TS_TRY(choose(handles, h5_hold(handles, H5Tget_member_type(stored, (unsigned)member)),
                  field[length] ? field + length + 1 : NULL, type));
    if (type->dtype == TS_NO_DTYPE)
        return TS_OK;
    hid_t inner = type->memory;
    type->memory = h5_hold(handles, H5Tcreate(H5T_COMPOUND, H5Tget_size(inner)));
    return h5_check(H5Tinsert(type->memory, name, 0, inner));
}

static ts_status choose_array(h5_handles *handles, hid_t stored, const char *field, h5_type *type) {
    hsize_t dims[H5S_MAX_RANK];
    int rank = H5Tget_array_dims2(stored, dims);
    for (int i = 0; i < rank; i++)
        TS_TRY(ts_shape_append(&type->inner, (int64_t)dims[i]));
    TS_TRY(choose(handles, h5_hold(handles, H5Tget_super(stored)), field, type));
    if (type->form == TS_RAGGED) {
        type->dtype = TS_NO_DTYPE;
        type->note = "arrays of rows of varying length";
    }
    if (type->dtype != TS_NO_DTYPE)
        type->memory = h5_hold(handles, H5Tarray_create2(type->memory, (unsigned)rank, dims));
    return type->memory < 0 ? TS_FAILED : TS_OK;
}

static ts_status choose_rows(h5_handles *handles, hid_t stored, h5_type *type) {
    TS_TRY(choose_element(handles, h5_hold(handles, H5Tget_super(stored)), type));
    if (type->dtype == TS_NO_DTYPE || type->dtype == TS_STRING || type->inner.rank) {
        *type = (h5_type){TS_NO_DTYPE, describe_class(H5T_VLEN)};
        return TS_OK;
    }
    type->form = TS_RAGGED;
    type->memory = h5_hold(handles, H5Tvlen_create(type->memory));
    return type->memory < 0 ? TS_FAILED : TS_OK;
}

static ts_status choose(h5_handles *handles, hid_t stored, const char *field, h5_type *type) {
    if (stored < 0 || handles->count > TS_COUNT(handles->items) / 3)
        return stored < 0 ? TS_FAILED : ts_fail("its type is nested too deeply");
    H5T_class_t class = H5Tget_class(stored);
    if (class == H5T_ARRAY)
        return choose_array(handles, stored, field, type);
    if (field)
        return choose_field(handles, stored, field, type);
    return class == H5T_VLEN ? choose_rows(handles, stored, type)
                             : choose_element(handles, stored, type);
}

ts_status h5_type_for_reading(h5_handles *handles, hid_t stored, const char *field, h5_type *type) {
    *type = (h5_type){TS_NO_DTYPE};
    return choose(handles, stored, field, type);
}

ts_tensor *h5_labels(const h5_type *type) {
    h5_names names = {0};
    ts_status status = TS_OK;
    for (int i = 0; status == TS_OK && i < H5Tget_nmembers(type->element); i++) {
        char *name = H5Tget_member_name(type->element, (unsigned)i);
        if (!name)
            status = h5_fail();
        else if (h5_names_add(&names, name))
            status = TS_FAILED;
        H5free_memory(name);
    }
    return h5_names_end(&names, status);
}

ts_tensor *h5_enum_values(const h5_type *type) {
    h5_handles h = {0};
    hid_t base = h5_hold(&h, H5Tget_super(type->element));
    ts_tensor *values =
        base < 0 || H5Tget_size(base) > 8
            ? ts_fail_null("it is no enumeration")
            : ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(H5Tget_nmembers(type->element)));
    for (int i = 0; values && i < values->size; i++) {
        int64_t *value = &TS_ELEMENTS(int64_t, values)[i];
        H5Tget_member_value(type->element, (unsigned)i, value);
        values = ts_tensor_checked(
            values, h5_check(H5Tconvert(base, H5T_NATIVE_INT64, 1, value, NULL, H5P_DEFAULT)));
    }
    return h5_release_with(&h, values);
}
