// The tables of the shell's own modules. Their functions are Lua's, and say what they take.
#ifndef TSH_LIBRARIES_H
#define TSH_LIBRARIES_H

#include <lauxlib.h>

#include "base/module.h"

typedef struct {
    const luaL_Reg *functions;
} tsh_library;

#endif
