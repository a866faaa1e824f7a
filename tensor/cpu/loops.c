#include "tensor/cpu/loops.h"

#include <stdlib.h>
#include <string.h>

#include "base/module.h"

static ts_module modules[] = {
    {.name = "loops-base"}, {.name = "loops-avx2"}, {.name = "loops-avx512"}};

static int best_level(void) {
#ifdef TS_HAVE_X86_LOOPS
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return 0;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 2 : 1;
#else
    return 0;
#endif
}

static const ts_loops *choose(void) {
    const char *cap = getenv("TSHELL_ISA");
    if (!cap || !*cap)
        return ts_module_load(&modules[best_level()]);
    for (int level = 0; level < TS_COUNT(modules); level++)
        if (strcmp(cap, modules[level].name + strlen("loops-")) == 0)
            return ts_module_load(&modules[TS_MIN(level, best_level())]);
    return ts_fail_null("TSHELL_ISA must be base, avx2 or avx512, not '%s'", cap);
}

const ts_loops *ts_cpu_loops(void) {
    static const ts_loops *_Atomic chosen;
    if (!chosen)
        chosen = choose();
    return chosen;
}
