// What the bindings of JSON share.
#ifndef TSL_JSON_H
#define TSL_JSON_H

#include "io/formats/json/json.h"
#include "lua/bind/io.h"

// From the first two arguments: a text, and an offset in it.
ts_json tsl_json_place(lua_State *L);

// json_table.c
int tsl_json_table(lua_State *L);

// json_write.c
int tsl_json_nested(lua_State *L);
int tsl_json_records(lua_State *L);

#endif
