// Includes the file that TEMPLATE names once for each native dtype, with TYPE set to its name, C
// type, class, widest type of that kind, and least and greatest values. simd.h gives these names.

#define TYPE boolean, uint8_t, CLASS_BOOL, int64_t, 0, 1
#include TEMPLATE
#undef TYPE
#define TYPE int8, int8_t, CLASS_INTEGER, int64_t, INT8_MIN, INT8_MAX
#include TEMPLATE
#undef TYPE
#define TYPE int16, int16_t, CLASS_INTEGER, int64_t, INT16_MIN, INT16_MAX
#include TEMPLATE
#undef TYPE
#define TYPE int32, int32_t, CLASS_INTEGER, int64_t, INT32_MIN, INT32_MAX
#include TEMPLATE
#undef TYPE
#define TYPE int64, int64_t, CLASS_INTEGER, int64_t, INT64_MIN, INT64_MAX
#include TEMPLATE
#undef TYPE
#define TYPE uint8, uint8_t, CLASS_INTEGER, uint64_t, 0, UINT8_MAX
#include TEMPLATE
#undef TYPE
#define TYPE uint16, uint16_t, CLASS_INTEGER, uint64_t, 0, UINT16_MAX
#include TEMPLATE
#undef TYPE
#define TYPE uint32, uint32_t, CLASS_INTEGER, uint64_t, 0, UINT32_MAX
#include TEMPLATE
#undef TYPE
#define TYPE uint64, uint64_t, CLASS_INTEGER, uint64_t, 0, UINT64_MAX
#include TEMPLATE
#undef TYPE
#define TYPE float32, float, CLASS_FLOAT, double, -INFINITY, INFINITY
#include TEMPLATE
#undef TYPE
#define TYPE float64, double, CLASS_FLOAT, double, -INFINITY, INFINITY
#include TEMPLATE
#undef TYPE
#define TYPE complex64, float _Complex, CLASS_COMPLEX, double _Complex, 0, 0
#include TEMPLATE
#undef TYPE
#define TYPE complex128, double _Complex, CLASS_COMPLEX, double _Complex, 0, 0
#include TEMPLATE
#undef TYPE
