// The loops of running statistics. They decode packed values on the way.
#include <math.h>

#include "tensor/cpu/simd/simd.h"

// A value that is left out gets no weight, and becomes 0.
#define READ(i)                                                              \
    double x = values[i] * r.scale + (values[i] == r.fill ? NAN : r.offset), \
           w = weights[(i)*step];                                            \
    const bool missing = isnan(x) & skips;                                   \
    w = missing ? 0 : w, x = missing ? 0 : x

// A NaN that is not left out stays.
#define BETTER(best, sign) ((!missing) & (((sign)*x > (sign) * (best)) | isnan(x)) ? x : (best))

INLINE void add_columns(ts_tally_rule r, int64_t n, const double *restrict values,
                        const double *restrict weights, double *const *planes, int step,
                        bool skips) {
    double *restrict total = planes[0], *restrict first = planes[1], *restrict second = planes[2];
    const double sign = r.kind == TS_TALLY_MAX ? 1 : -1;
    if (r.kind == TS_TALLY_SUM) {
        SIMD for (int64_t i = 0; i < n; i++) {
            READ(i);
            total[i] += w;
            first[i] += w * x;
        }
    } else if (r.kind == TS_TALLY_MOMENTS) {
        SIMD for (int64_t i = 0; i < n; i++) {
            READ(i);
            // In this form rounding makes no term negative, and equal values have no spread at all.
            double apart = x - first[i], before = total[i], so_far = total[i] += w;
            double move = apart * (w / (so_far == 0 ? 1 : so_far));
            first[i] += move;
            second[i] += move * (apart * before);
        }
    } else {
        SIMD for (int64_t i = 0; i < n; i++) {
            READ(i);
            total[i] += w;
            first[i] = BETTER(first[i], sign);
        }
    }
}

void ts_simd_tally_columns(const ts_tally_rule *rule, int64_t n, const double *values,
                           const double *weights, int64_t step, double *const *planes) {
    if (step && rule->skips_nan)
        add_columns(*rule, n, values, weights, planes, 1, true);
    else if (step)
        add_columns(*rule, n, values, weights, planes, 1, false);
    else if (rule->skips_nan)
        add_columns(*rule, n, values, weights, planes, 0, true);
    else
        add_columns(*rule, n, values, weights, planes, 0, false);
}
