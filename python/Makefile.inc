# The Python package. It is put together in site-packages/ for the tests, and installed by the wheel.
python_files = \
	python/tshell/__init__.py python/tshell/_errors.py python/tshell/_model.py \
	python/tshell/_native.pyi python/tshell/_shell.py python/tshell/_tensors.py \
	python/tshell/py.typed
EXTRA_DIST += $(python_files) \
	python/wheel/arc4random.c python/wheel/assemble.py python/wheel/backend.py \
	python/wheel/bundle.py python/wheel/fonts.conf

if HAVE_PYTHON
noinst_LTLIBRARIES += python/_native.la
python__native_la_SOURCES = \
	python/native/array.c python/native/call.c python/native/capsule.c python/native/model.c \
	python/native/module.c python/native/native.h python/native/shell.c python/native/state.c \
	python/native/state.h shell/guard.c
nodist_python__native_la_SOURCES = generated/shell_chunks.c
python__native_la_CFLAGS = $(AM_CFLAGS) $(PYTHON_CFLAGS) -fvisibility=hidden
python__native_la_LDFLAGS = $(MODULE_LDFLAGS) -rpath /nowhere
python__native_la_LIBADD = libtshell.la $(LUA_LIBS)

python_package = site-packages/tshell
noinst_DATA = $(python_package)/_native.abi3.so
$(python_package)/_native.abi3.so: python/_native.la $(python_files)
	$(AM_V_GEN)rm -rf $(python_package) && $(MKDIR_P) $(python_package) && \
		for file in $(python_files); do cp $(srcdir)/$$file $(python_package) || exit; done && \
		cp python/.libs/_native.so $@
endif

clean-local:
	rm -rf site-packages
