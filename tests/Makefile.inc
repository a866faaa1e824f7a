# `make check` needs no Python. The tests in peer/, which NumPy and others judge, are run by ./dev.
TESTS = tests/lua.test
AM_TESTS_ENVIRONMENT = export TSHELL_MODULE_DIR=$(abs_builddir)/modules/.libs;

if HAVE_CMOCKA
check_PROGRAMS = tests/engine
TESTS += tests/engine
tests_engine_SOURCES = tests/unit/engine_test.c
tests_engine_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_engine_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
# Every object, since modules call functions that the test itself does not.
tests_engine_LDADD = $(libengine_la_OBJECTS) $(libengine_la_LIBADD) $(CMOCKA_LIBS)
endif

EXTRA_DIST += \
	tests/lua.test tests/lua/help_spec.lua tests/lua/module_spec.lua tests/lua/run.lua \
	tests/lua/tensor_spec.lua tests/peer/cases.lua tests/peer/conftest.py \
	tests/peer/harness.py tests/peer/onnx_tools.py tests/peer/test_elementwise.py \
	tests/peer/test_files.py tests/peer/test_harness.py tests/peer/test_layers.py \
	tests/peer/test_linalg.py tests/peer/test_models.py tests/peer/test_operators.py \
	tests/peer/test_reductions.py tests/peer/test_shapes.py tests/peer/test_shell.py \
	tests/requirements/lint.txt tests/requirements/test.txt tests/requirements/torch.txt
