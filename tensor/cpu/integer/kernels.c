#include "tensor/cpu/integer/kernels.h"

#include <stdlib.h>
#include <string.h>
#ifdef __aarch64__
#include <sys/auxv.h>
#elif defined(TS_HAVE_X86_LOOPS)
#include <cpuid.h>
#endif

#include "base/module.h"
#include "tensor/cpu/loops.h"

static ts_module portable = {.name = "integer-base"};

static bool is_capped_at(const char *name) {
    const char *cap = getenv("TSHELL_ISA");
    return cap && strcmp(cap, name) == 0;
}

#ifdef __aarch64__
static ts_module *best_module(const ts_loops *loops) {
    static ts_module dot_products = {.name = "integer-dotprod"};
    (void)loops;
    bool has_dot_products = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    return has_dot_products && !is_capped_at("base") ? &dot_products : &portable;
}
#elif defined(TS_HAVE_X86_LOOPS)
static bool has_avx_vnni(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}

static ts_module *best_module(const ts_loops *loops) {
    static ts_module avx2 = {.name = "integer-avx2"}, avx_vnni = {.name = "integer-avxvnni"},
                     avx512_vnni = {.name = "integer-avx512vnni"};
    if (strcmp(loops->name, "base") == 0)
        return &portable;
    if (strcmp(loops->name, "avx512") == 0 && __builtin_cpu_supports("avx512vnni"))
        return &avx512_vnni;
    return has_avx_vnni() && !is_capped_at("avx2") ? &avx_vnni : &avx2;
}
#else
static ts_module *best_module(const ts_loops *loops) {
    (void)loops;
    (void)is_capped_at;
    return &portable;
}
#endif

const ts_integer_kernels *ts_cpu_integer_kernels(void) {
    static const ts_integer_kernels *_Atomic chosen;
    if (!chosen && ts_cpu_loops())
        chosen = ts_module_load(best_module(ts_cpu_loops()));
    return chosen;
}
