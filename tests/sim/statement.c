// Reading an instruction and its operands.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/parser.h"

instruction *parser_emit(parser *p, instruction in) {
    in.line = p->line;
    return memcpy(SIM_APPEND(p->module->code, p->module->code_count), &in, sizeof in);
}

static int constant(parser *p, uint64_t value) {
    CUmodule m = p->module;
    for (int i = 0; i < m->constant_count; i++)
        if (m->constants[i][0] == value)
            return -1 - i;
    uint64_t *added = SIM_APPEND(m->constants, m->constant_count);
    for (int lane = 0; lane < LANES; lane++)
        added[lane] = value;
    return -m->constant_count;
}

// For one of name<count>, `place` is that of the register meant.
static symbol look_up(parser *p, token name) {
    token stem = name;
    while (stem.length && isdigit((unsigned char)stem.at[stem.length - 1]))
        stem.length--;
    long number = stem.length < name.length ? strtol(stem.at + stem.length, NULL, 10) : -1;
    for (int i = p->symbol_count - 1; i >= 0; i--) {
        symbol s = p->symbols[i];
        if (s.count ? number >= 0 && number < s.count && token_equal(s.name, stem)
                    : token_equal(s.name, name))
            return s.place += s.count ? (uint64_t)number : 0, s;
    }
    parser_fail(p, "unknown name", name);
}

// A variable stands for its address in its own space, and *space is then set to that.
static int parse_value(parser *p, ptx_space *space) {
    if (isdigit((unsigned char)*p->next.at) || *p->next.at == '-')
        return constant(p, parser_number(p));
    symbol s = look_up(p, parser_take(p));
    if (s.is_register)
        return (int)s.place;
    *space = s.space;
    return constant(p, s.place);
}

static void add_operand(parser *p, instruction *in, int value) {
    if (in->count == MOST_OPERANDS)
        parser_fail(p, "too many operands, at", p->next);
    in->operands[in->count++] = value;
}

static void parse_operand(parser *p, instruction *in) {
    ptx_space unused;
    if (parser_accept(p, "[")) {
        add_operand(p, in, parse_value(p, &in->space));
        in->offset = parser_accept(p, "+") ? (int64_t)parser_number(p) : 0;
        parser_expect(p, "]");
    } else if (parser_accept(p, "{")) {
        for (in->vector = 0; in->vector < 4 && (in->vector == 0 || parser_accept(p, ","));
             in->vector++)
            add_operand(p, in, parse_value(p, &unused));
        parser_expect(p, "}");
    } else {
        add_operand(p, in, parse_value(p, &unused));
        if (parser_accept(p, "|"))
            in->flag = parse_value(p, &unused);
    }
}

static void emit_branch(parser *p, instruction in, token label) {
    *(mark *)SIM_APPEND(p->branches, p->branch_count) = (mark){label, p->module->code_count};
    parser_emit(p, in);
}

static void emit_copy(parser *p, symbol to, symbol from) {
    if (to.size != from.size || to.space != LOCAL || from.space != LOCAL)
        parser_fail(p, "a call does not fit its function, at", from.name);
    parser_emit(p, (instruction){ptx_copy_local,
                                 .count = 2,
                                 {constant(p, to.place), constant(p, from.place)},
                                 .offset = (int64_t)to.size});
}

// call (result), function, (arguments)
static void parse_call(parser *p) {
    symbol result = {0};
    if (parser_accept(p, "(")) {
        result = look_up(p, parser_take(p));
        parser_expect(p, ")");
        parser_expect(p, ",");
    }
    token name = parser_take(p);
    const function *f = p->functions;
    while (f != p->functions + p->function_count && !token_equal(f->name, name))
        f++;
    if (f == p->functions + p->function_count || f->return_register == p->return_register)
        parser_fail(p, "cannot call", name);
    bool listed = parser_accept(p, ",") && parser_accept(p, "(");
    for (int i = 0; i < f->count; i++, parser_accept(p, ","))
        emit_copy(p, f->arguments[i], look_up(p, parser_take(p)));
    if (listed)
        parser_expect(p, ")");
    instruction save;
    ptx_decode("mov.u32", strlen("mov.u32"), &save);
    add_operand(p, &save, f->return_register);
    add_operand(p, &save, constant(p, (uint64_t)p->module->code_count + 2));
    parser_emit(p, save);
    emit_branch(p, (instruction){.flow = FLOW_BRANCH}, name);
    if (result.size)
        emit_copy(p, result, f->result);
}

static void parse_instruction(parser *p, token name, int guard, bool negated) {
    instruction in;
    if (!ptx_decode(name.at, name.length, &in))
        parser_fail(p, "unknown instruction", name);
    in.guard = guard, in.negated = negated;
    if (in.flow == FLOW_BRANCH) {
        emit_branch(p, in, parser_take(p));
        return;
    }
    if (in.flow == FLOW_RETURN) {
        in.flow = p->return_register == SINK ? FLOW_EXIT : FLOW_RETURN;
        add_operand(p, &in, p->return_register);
    }
    if (token_is(p->next, "{") && strncmp(name.at, "mov.", 4) == 0)
        in.action = ptx_unpack;
    for (bool more = !token_is(p->next, ";"); more; more = parser_accept(p, ","))
        parse_operand(p, &in);
    if (in.flow == FLOW_BARRIER && (in.count != 1 || in.operands[0] != constant(p, 0)))
        parser_fail(p, "only barrier 0 of a whole block is simulated:", name);
    parser_emit(p, in);
}

void parser_statement(parser *p) {
    bool has_guard = parser_accept(p, "@"), negated = has_guard && parser_accept(p, "!");
    int guard = has_guard ? (int)look_up(p, parser_take(p)).place : SINK;
    token name = parser_take(p);
    if (parser_accept(p, ":")) {
        *(mark *)SIM_APPEND(p->labels, p->label_count) = (mark){name, p->module->code_count};
        return;
    }
    if (!has_guard && (token_is(name, "call.uni") || token_is(name, "call")))
        parse_call(p);
    else
        parse_instruction(p, name, guard, negated);
    parser_expect(p, ";");
}
