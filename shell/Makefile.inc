bin_PROGRAMS = tshell
tshell_SOURCES = shell/editor.c shell/host.c shell/host.h shell/main.c
nodist_tshell_SOURCES = generated/shell_chunks.c
tshell_CFLAGS = $(AM_CFLAGS) $(READLINE_CFLAGS)
tshell_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
tshell_LDADD = libbind.la libengine.la $(LUA_LIBS) $(READLINE_LIBS)

shell_lua = \
	shell/cli.lua shell/commands.lua shell/diff.lua shell/evaluator.lua shell/files.lua \
	shell/gpu.lua shell/info.lua shell/options.lua shell/prompt.lua shell/run.lua
EXTRA_DIST += $(shell_lua)
CLEANFILES += generated/shell_chunks.c

generated/shell_chunks.c: lua/embed.lua $(shell_lua)
	$(AM_V_GEN)$(MKDIR_P) generated && $(EMBED) $@ tsl_shell_chunks $(srcdir) $(shell_lua)
