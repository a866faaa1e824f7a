// The CPU's packer.
#include "tensor/cpu/integer/integer.h"
#include "tensor/cpu/packed/weights.h"

const ts_packer ts_cpu_packer = {
    .pack_matrix = ts_cpu_pack_matrix,
    .pack_filters = ts_cpu_pack_filters,
    .pack_coded_matrix = ts_cpu_pack_coded_matrix,
    .prefers_packed_filters = ts_cpu_prefers_packed_filters,
    .product = ts_cpu_packed_product,
    .conv = ts_cpu_packed_conv,
    .activate = ts_cpu_activate,
    .integers = &ts_cpu_integer_layers,
};
