// From an instruction's name and modifiers to its row.
#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/ptx.h"

static bool is(const char *word, size_t length, const char *wanted) {
    return strlen(wanted) == length && memcmp(word, wanted, length) == 0;
}

// The word's place among words that have spaces between them, or -1.
static int place_in(const char *list, const char *word, size_t length) {
    for (int place = 0; list && *list; place++) {
        size_t own = strcspn(list, " ");
        if (own == length && memcmp(list, word, length) == 0)
            return place;
        list += own + (list[own] == ' ');
    }
    return -1;
}

ptx_type ptx_type_named(const char *name, size_t length) {
    if (is(name, length, "pred"))
        return (ptx_type){'p', 1};
    bool known = length > 1 && strchr("busf", *name) &&
                 place_in(*name == 'f' ? "16 32 64" : "8 16 32 64", name + 1, length - 1) >= 0;
    return known ? (ptx_type){*name, (uint8_t)strtol(name + 1, NULL, 10)} : (ptx_type){0};
}

static bool add_flag(instruction *in, const char *word, size_t length) {
    static const struct {
        const char *name;
        int bits;
    } flags[] = {{"ftz", WITH_FTZ},        {"sat", WITH_SAT},
                 {"hi", WITH_HIGH},        {"wide", WITH_WIDE},
                 {"cc", WITH_CARRY},       {"to", WITH_TO},
                 {"l", WITH_LEFT},         {"clamp", WITH_CLAMP},
                 {"approx", WITH_APPROX},  {"shiftamt", WITH_SHIFT_AMOUNT},
                 {"trans", WITH_TRANSPOSE}};
    for (int i = 0; i < SIM_COUNT(flags); i++)
        if (is(word, length, flags[i].name))
            return in->modifiers |= flags[i].bits, true;
    // These are the defaults, or concern only caches and speed.
    return place_in("lo r wrap uni nc sync full aligned volatile", word, length) >= 0;
}

static bool add_modifier(instruction *in, const ptx_row *row, const char *word, size_t length) {
    static const int roundings[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    static const ptx_space spaces[] = {GLOBAL, GLOBAL, SHARED, LOCAL, PARAMETERS};
    ptx_type type = ptx_type_named(word, length);
    int at;
    bool is_mma = strcmp(row->name, "mma") == 0;
    if (is_mma && is(word, length, "bf16"))
        in->modifiers |= WITH_BFLOAT;
    else if (type.kind)
        *(in->type.kind ? &in->source : &in->type) = type;
    else if ((at = place_in(row->choices, word, length)) >= 0)
        in->choice = at;
    else if ((at = place_in("rn rz rm rp rni rzi rmi rpi", word, length)) >= 0)
        in->rounding = roundings[at % 4], in->modifiers |= at >= 4 ? WITH_INTEGRAL : 0;
    else if ((at = place_in("global const shared local param", word, length)) >= 0)
        in->space = spaces[at];
    else if (is_mma)
        return place_in("sync aligned row col", word, length) >= 0;
    else
        return place_in("v2 v4 m8n8", word, length) >= 0 || add_flag(in, word, length);
    return true;
}

static bool try_row(const ptx_row *row, const char *at, const char *end, instruction *in) {
    instruction tried = {row->action, row->flow, .rounding = FE_TONEAREST, .choice = -1,
                         .vector = 1};
    if (row->real)
        tried.real = row->real;
    else
        tried.integer = row->integer;
    for (const char *next; at < end; at = next) {
        next = memchr(at + 1, '.', (size_t)(end - at - 1));
        next = next ? next : end;
        if (!add_modifier(&tried, row, at + 1, (size_t)(next - at - 1)))
            return false;
    }
    if (row->kinds ? !tried.type.kind || !strchr(row->kinds, tried.type.kind) : tried.type.kind)
        return false;
    *in = tried;
    return !row->choices || in->choice >= 0;
}

bool ptx_decode(const char *text, size_t length, instruction *in) {
    static const ptx_row *const tables[] = {ptx_integer_rows, ptx_real_rows, ptx_memory_rows,
                                            ptx_control_rows, ptx_matrix_rows};
    const char *dot = memchr(text, '.', length), *end = text + length;
    dot = dot ? dot : end;
    for (int i = 0; i < SIM_COUNT(tables); i++)
        for (const ptx_row *row = tables[i]; row->name; row++)
            if (*row->name == *text && is(text, (size_t)(dot - text), row->name) &&
                try_row(row, dot, end, in))
                return true;
    return false;
}
