# `make check` needs no Python. The tests in peer/, which NumPy and others judge, are run by ./dev.
TESTS = tests/lua.test
AM_TESTS_ENVIRONMENT = export TSHELL_MODULE_DIR=$(abs_builddir)/modules/.libs;

if HAVE_CMOCKA
check_PROGRAMS = tests/engine
TESTS += tests/engine
tests_engine_SOURCES = \
	tests/unit/engine_test.c tests/unit/groups.h tests/unit/main.c tests/unit/operation_test.c
tests_engine_CFLAGS = $(AM_CFLAGS) $(CMOCKA_CFLAGS)
tests_engine_LDFLAGS = $(AM_LDFLAGS) -export-dynamic
# Every object, since modules call functions that the test itself does not.
tests_engine_LDADD = $(libengine_la_OBJECTS) $(libengine_la_LIBADD) $(CMOCKA_LIBS)
endif

if FUZZER
noinst_PROGRAMS = tests/fuzzer
tests_fuzzer_SOURCES = tests/fuzz/fuzzer.c
tests_fuzzer_LDFLAGS = $(AM_LDFLAGS) -export-dynamic -Wc,-fsanitize=fuzzer
tests_fuzzer_LDADD = libbind.la libengine.la $(LUA_LIBS)
nodist_tests_fuzzer_SOURCES = generated/shell_chunks.c
endif

# Loaded into tshell by the tests that stop a change at each of its steps.
check_LTLIBRARIES = tests/libstopper.la
tests_libstopper_la_SOURCES = tests/stopper/stopper.c
tests_libstopper_la_CFLAGS = -std=c11 -Wall -Wextra
tests_libstopper_la_LDFLAGS = -rpath /nowhere -avoid-version

# The simulated driver and its cuBLAS, under the real ones' names. They are never installed.
if HAVE_CUDA
check_LTLIBRARIES += sim/libcuda.la sim/libcublas.la
SIM_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS) -fvisibility=hidden -frounding-math -Wno-type-limits
sim_libcuda_la_SOURCES = \
	tests/sim/access.c tests/sim/decode.c tests/sim/driver.c tests/sim/integer.c \
	tests/sim/memory.c tests/sim/module.c tests/sim/parse.c tests/sim/parser.h tests/sim/ptx.h \
	tests/sim/real.c tests/sim/run.c tests/sim/sim.h tests/sim/statement.c tests/sim/stream.c
sim_libcuda_la_CFLAGS = $(SIM_CFLAGS)
sim_libcuda_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere -version-number 1
sim_libcuda_la_LIBADD = -lm
sim_libcublas_la_SOURCES = tests/sim/cublas.c
sim_libcublas_la_CFLAGS = $(SIM_CFLAGS)
sim_libcublas_la_LDFLAGS = $(AM_LDFLAGS) -rpath /nowhere -avoid-version
sim_libcublas_la_LIBADD = sim/libcuda.la
endif

simulator: $(check_LTLIBRARIES)
bundle: all
	$(srcdir)/tests/gpu/bundle.sh
.PHONY: bundle simulator
CLEANFILES += tshell-gpu.tar.xz

EXTRA_DIST += \
	tests/fuzz/cases/npy.unknown-code tests/fuzz/cases/safetensors.place-is-a-number \
	tests/fuzz/run.sh tests/fuzz/seeds.lua tests/fuzz/targets.lua tests/gpu/bundle.sh \
	tests/gpu/check.lua tests/gpu/run.sh tests/leaks.txt tests/lua.test \
	tests/lua/calls_spec.lua tests/lua/examples.lua \
	tests/lua/help_spec.lua tests/lua/module_spec.lua tests/lua/run.lua \
	tests/lua/tensor_spec.lua tests/peer/cases.lua tests/peer/conformance.txt \
	tests/peer/conftest.py tests/peer/data_tools.py tests/peer/dump.lua tests/peer/faults.lua \
	tests/peer/harness.py tests/peer/hub.py tests/peer/labelled.lua \
	tests/peer/labelled_tools.py tests/peer/model_tools.py tests/peer/onnx_tools.py \
	tests/peer/planted.py tests/peer/terminal.py tests/peer/test_api.py \
	tests/peer/test_batches.py tests/peer/test_classical.py tests/peer/test_compile.py \
	tests/peer/test_cell_tags.py tests/peer/test_pasting.py \
	tests/peer/test_cf_changing.py \
	tests/peer/test_cf_reading.py \
	tests/peer/test_cf_saving.py \
	tests/peer/cf_tools.py \
	tests/peer/test_conventions.py tests/peer/test_corners.py tests/peer/test_corpus_data.py \
	tests/peer/test_cuda.py tests/peer/test_debugger.py tests/peer/test_docs.py \
	tests/peer/test_elementwise.py tests/peer/test_files.py tests/peer/test_formats.py \
	tests/peer/test_decoders.py tests/peer/test_model_facts.py tests/peer/test_rewritten.py \
	tests/peer/test_generate.py tests/peer/test_gpu_functions.py tests/peer/test_graphs.py \
	tests/peer/test_hardness.py tests/peer/test_harness.py tests/peer/test_inspecting.py \
	tests/peer/test_jobs.py tests/peer/test_joining.py tests/peer/test_kernel.py \
	tests/peer/test_labelled.py tests/peer/test_layers.py tests/peer/test_leases.py \
	tests/peer/test_linalg.py tests/peer/test_looking.py tests/peer/test_models.py \
	tests/peer/test_modules.py tests/peer/test_netcdf3.py tests/peer/test_notebooks.py \
	tests/peer/test_operators.py tests/peer/test_packed.py tests/peer/test_passes.py \
	tests/peer/test_plots.py tests/peer/test_pretrained.py tests/peer/test_prompt.py \
	tests/peer/test_random_graphs.py tests/peer/test_ranks.py tests/peer/test_reductions.py \
	tests/peer/test_remote.py tests/peer/test_replay.py tests/peer/test_run.py \
	tests/peer/test_aliasing.py tests/peer/test_resuming.py \
	tests/peer/test_saving.py tests/peer/test_shapes.py tests/peer/test_shell.py \
	tests/peer/test_simulator.py tests/peer/test_streaming.py tests/peer/test_tables.py \
	tests/peer/test_tokenizers.py tests/peer/test_transformers.py tests/peer/test_vision.py \
	tests/peer/test_writing.py tests/races.txt tests/requirements/lint.txt \
	tests/requirements/test.txt tests/requirements/torch.txt
EXTRA_DIST += tests/peer/test_secrets.py
EXTRA_DIST += tests/peer/test_labelled_options.py tests/peer/test_metadata.py
EXTRA_DIST += tests/peer/test_climate.py

# Built by the test that runs it, with the sanitizers of its build.
EXTRA_PROGRAMS = tests/api_threads
tests_api_threads_SOURCES = tests/api/threads.c
tests_api_threads_LDFLAGS = $(AM_LDFLAGS) -no-install -pthread
tests_api_threads_LDADD = libtshell.la
CLEANFILES += tests/api_threads
EXTRA_DIST += tests/peer/test_api_threads.py tests/peer/test_architecture.py

EXTRA_DIST += \
	tests/peer/changes.py tests/peer/test_damage.py tests/peer/test_handles.py \
	tests/peer/test_released.py tests/peer/test_stopping.py tests/peer/test_stores.py \
	tests/peer/test_writers.py
