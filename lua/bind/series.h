// The part of labelled computing's bindings that is in series.c.
#ifndef TSL_SERIES_H
#define TSL_SERIES_H

#include <lua.h>

void tsl_open_series(lua_State *L);

#endif
