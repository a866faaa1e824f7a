bin_PROGRAMS = tshell
tshell_SOURCES = \
	shell/child.c shell/editor.c shell/history.c shell/host.c shell/host.h shell/libraries.h \
	shell/main.c shell/signals.c
tshell_SOURCES += shell/colour.c shell/pager.c
tshell_SOURCES += shell/guard.c
nodist_tshell_SOURCES = generated/shell_chunks.c
tshell_CFLAGS = $(AM_CFLAGS) $(READLINE_CFLAGS)
tshell_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
tshell_LDADD = libbind.la libengine.la $(LUA_LIBS) $(READLINE_LIBS)

shell_lua = \
	shell/attempt.lua shell/chat.lua shell/cli.lua shell/commands.lua shell/complete.lua \
	shell/diff.lua shell/errors.lua shell/evaluator.lua shell/files.lua shell/gpu.lua \
	shell/hints.lua shell/info.lua shell/locals.lua shell/members.lua shell/model_files.lua \
	shell/notebook/check.lua shell/notebook/files.lua shell/notebook/ipynb.lua \
	shell/notebook/kernel.lua shell/notebook/link.lua shell/notebook/parameters.lua \
	shell/notebook/process.lua shell/notebook/report.lua shell/notebook/run.lua \
	shell/notebook/script.lua shell/notebook/serve.lua shell/notebook/wire.lua \
	shell/options.lua shell/paste.lua shell/places.lua shell/prompt.lua shell/quantize.lua \
	shell/run.lua shell/session.lua shell/simplify.lua shell/sources.lua shell/tokens.lua
shell_lua += shell/arguments.lua shell/colours.lua shell/pager.lua
shell_lua += shell/embedded.lua shell/globals.lua shell/tour.lua
EXTRA_DIST += $(shell_lua)
CLEANFILES += generated/shell_chunks.c

generated/shell_chunks.c: lua/embed.lua $(shell_lua)
	$(AM_V_GEN)$(MKDIR_P) generated && $(EMBED) $@ tsl_shell_chunks $(srcdir) $(shell_lua)

if HAVE_JUPYTER
pkglib_LTLIBRARIES += modules/jupyter.la
modules_jupyter_la_SOURCES = shell/libraries/jupyter.c
modules_jupyter_la_CFLAGS = $(AM_CFLAGS) $(JUPYTER_CFLAGS)
modules_jupyter_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_jupyter_la_LIBADD = $(JUPYTER_LIBS)
endif

if HAVE_MARKDOWN
pkglib_LTLIBRARIES += modules/markdown.la
modules_markdown_la_SOURCES = shell/libraries/markdown.c
modules_markdown_la_CFLAGS = $(AM_CFLAGS) $(MARKDOWN_CFLAGS)
modules_markdown_la_LDFLAGS = $(MODULE_LDFLAGS)
modules_markdown_la_LIBADD = $(MARKDOWN_LIBS)
endif

dist_man1_MANS = shell/tshell.1

completiondir = $(datadir)/bash-completion/completions
EXTRA_DIST += shell/tshell.bash
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/shell/tshell.bash '$(DESTDIR)$(completiondir)/tshell'
uninstall-local:
	rm -f '$(DESTDIR)$(completiondir)/tshell'
