// The state of reading PTX, shared by parse.c (declarations) and statement.c (instructions).
#ifndef SIM_PARSER_H
#define SIM_PARSER_H

#include <setjmp.h>

#include "tests/sim/ptx.h"

typedef struct {
    const char *at;
    size_t length;
} token;

typedef struct {
    token name;
    bool is_register;
    int count;       // of registers declared as name<count>; 0 for a lone one
    ptx_space space; // of a variable
    uint64_t place;  // a register's number, or a variable's address in its space
    size_t size;
} symbol;

enum { MOST_ARGUMENTS = 16 };

typedef struct {
    token name;
    int return_register, count;
    symbol result, arguments[MOST_ARGUMENTS];
} function;

// A label, or a branch that waits to be told where its label is.
typedef struct {
    token name;
    int place;
} mark;

typedef struct {
    CUmodule module;
    const char *rest;
    token next;
    int line;
    symbol *symbols; // innermost last
    function *functions;
    mark *labels, *branches;
    int symbol_count, function_count, label_count, branch_count;
    int return_register; // of the function being read; SINK in the kernel
    jmp_buf failure;
} parser;

_Noreturn void parser_fail(parser *p, const char *problem, token where);
token parser_take(parser *p);
bool parser_accept(parser *p, const char *text);
void parser_expect(parser *p, const char *text);
bool token_is(token t, const char *text);
bool token_equal(token a, token b);

// An integer, or the bits of a float.
uint64_t parser_number(parser *p);

// Reads an instruction or a label.
void parser_statement(parser *p);
instruction *parser_emit(parser *p, instruction in);

#endif
