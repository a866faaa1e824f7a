// The markdown module.
#include <cmark-gfm-core-extensions.h>
#include <cmark-gfm.h>
#include <stdlib.h>

#include "shell/libraries.h"

// to_html(markdown). Raw HTML and links that run code are left out.
static int to_html(lua_State *L) {
    static const char *const extensions[] = {"table", "strikethrough", "autolink", "tasklist"};
    static char *html; // not a local, in case Lua runs out of memory while copying it
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    cmark_gfm_core_extensions_ensure_registered();
    cmark_parser *parser = cmark_parser_new(CMARK_OPT_VALIDATE_UTF8);
    for (int i = 0; i < TS_COUNT(extensions); i++)
        cmark_parser_attach_syntax_extension(parser, cmark_find_syntax_extension(extensions[i]));
    cmark_parser_feed(parser, text, size);
    cmark_node *document = cmark_parser_finish(parser);
    free(html);
    html =
        cmark_render_html(document, CMARK_OPT_DEFAULT, cmark_parser_get_syntax_extensions(parser));
    cmark_node_free(document);
    cmark_parser_free(parser);
    lua_pushstring(L, html);
    return 1;
}

TS_MODULE_EXPORT(tsh_library) = {(const luaL_Reg[]){{"to_html", to_html}, {NULL, NULL}}};
