noinst_LTLIBRARIES += libbind.la
libbind_la_SOURCES = \
	lua/bind/arguments.c lua/bind/bind.h lua/bind/blob.c lua/bind/box.c lua/bind/canvas.c \
	lua/bind/chunks.c lua/bind/compile.c lua/bind/compute.c lua/bind/create.c \
	lua/bind/digest.c lua/bind/elements.c lua/bind/folders.c lua/bind/formats.c lua/bind/gpu.c \
	lua/bind/handle.c lua/bind/hdf5.c lua/bind/index.c lua/bind/interrupt.c lua/bind/io.c \
	lua/bind/io.h lua/bind/json.c lua/bind/labelled.c lua/bind/layers.c lua/bind/lease.c \
	lua/bind/library.c lua/bind/library.h lua/bind/literal.c lua/bind/log.c lua/bind/model.c \
	lua/bind/model.h lua/bind/model_infer.c lua/bind/model_plan.c lua/bind/model_run.c \
	lua/bind/model_step.c lua/bind/model_wire.c lua/bind/ops.c lua/bind/raise.c \
	lua/bind/ranks.c lua/bind/shape.c lua/bind/signature.c lua/bind/snapshot.c \
	lua/bind/store.c lua/bind/system.c lua/bind/tasks.c lua/bind/terminal.c lua/bind/trace.c \
	lua/bind/transaction.c lua/bind/tuple.c lua/bind/unicode.c
libbind_la_SOURCES += lua/bind/csv.c lua/bind/recode.c
libbind_la_SOURCES += lua/bind/json.h lua/bind/json_table.c lua/bind/json_write.c
libbind_la_SOURCES += lua/bind/method.c
nodist_libbind_la_SOURCES = generated/library_chunks.c

library_lua = \
	lua/tshell/base64.lua lua/tshell/compile.lua lua/tshell/deprecated.lua \
	lua/tshell/display.lua lua/tshell/dist.lua lua/tshell/format/dataset.lua \
	lua/tshell/format/elements.lua lua/tshell/format/model.lua lua/tshell/format/module.lua \
	lua/tshell/format/records.lua lua/tshell/format/summary.lua lua/tshell/format/tensor.lua \
	lua/tshell/format/value.lua lua/tshell/generate/beams.lua lua/tshell/generate/decoder.lua \
	lua/tshell/generate/generate.lua lua/tshell/generate/groups.lua \
	lua/tshell/generate/prompts.lua lua/tshell/generate/sample.lua \
	lua/tshell/gpu/decorators.lua lua/tshell/gpu/kernel.lua lua/tshell/gpu/signature.lua \
	lua/tshell/gpu/status.lua lua/tshell/help.lua lua/tshell/init.lua lua/tshell/io/array.lua \
	lua/tshell/io/attributes.lua lua/tshell/io/build.lua lua/tshell/io/cf/characters.lua \
	lua/tshell/io/cf/decode.lua lua/tshell/io/cf/encode.lua lua/tshell/io/cf/integers.lua \
	lua/tshell/io/cf/overrides.lua lua/tshell/io/cf/pack.lua lua/tshell/io/cf/packing.lua \
	lua/tshell/io/cf/ranges.lua lua/tshell/io/cf/references.lua lua/tshell/io/cf/spans.lua \
	lua/tshell/io/cf/times.lua lua/tshell/io/cf/unpack.lua lua/tshell/io/change.lua \
	lua/tshell/io/companions.lua lua/tshell/io/dataset.lua lua/tshell/io/diff.lua \
	lua/tshell/io/elements.lua lua/tshell/io/engines.lua lua/tshell/io/fixed.lua \
	lua/tshell/io/formats/csv.lua lua/tshell/io/formats/csv_write.lua \
	lua/tshell/io/formats/foreign.lua lua/tshell/io/formats/hdf5.lua \
	lua/tshell/io/formats/hdf5_write.lua lua/tshell/io/formats/image.lua \
	lua/tshell/io/formats/netcdf3.lua lua/tshell/io/formats/netcdf3_write.lua \
	lua/tshell/io/formats/netcdf_names.lua lua/tshell/io/formats/npy.lua \
	lua/tshell/io/formats/npz.lua lua/tshell/io/formats/safetensors.lua \
	lua/tshell/io/formats/sound.lua lua/tshell/io/formats/tensorproto.lua \
	lua/tshell/io/formats/zarr.lua lua/tshell/io/formats/zarr_chunks.lua \
	lua/tshell/io/formats/zarr_keys.lua lua/tshell/io/formats/zarr_metadata.lua \
	lua/tshell/io/formats/zarr_write.lua lua/tshell/io/join.lua lua/tshell/io/join_parts.lua \
	lua/tshell/io/node.lua lua/tshell/io/open.lua lua/tshell/io/output.lua \
	lua/tshell/io/plan.lua lua/tshell/io/save.lua lua/tshell/io/source.lua \
	lua/tshell/io/variable.lua lua/tshell/json.lua lua/tshell/kinds.lua \
	lua/tshell/labelled/align.lua lua/tshell/labelled/arranging.lua \
	lua/tshell/labelled/bins.lua lua/tshell/labelled/cells.lua \
	lua/tshell/labelled/circular.lua lua/tshell/labelled/coarsen.lua \
	lua/tshell/labelled/combine.lua lua/tshell/labelled/compute.lua \
	lua/tshell/labelled/exact.lua lua/tshell/labelled/fold.lua lua/tshell/labelled/forward.lua \
	lua/tshell/labelled/frame.lua lua/tshell/labelled/gather.lua \
	lua/tshell/labelled/groups.lua lua/tshell/labelled/joining.lua \
	lua/tshell/labelled/labels.lua lua/tshell/labelled/lazy.lua \
	lua/tshell/labelled/meaning.lua lua/tshell/labelled/methods.lua \
	lua/tshell/labelled/operations.lua lua/tshell/labelled/reduce.lua \
	lua/tshell/labelled/rounding.lua lua/tshell/labelled/select.lua \
	lua/tshell/labelled/sorting.lua lua/tshell/labelled/statistics.lua \
	lua/tshell/labelled/subscripts.lua lua/tshell/labelled/tally.lua \
	lua/tshell/labelled/times.lua lua/tshell/labelled/tree.lua lua/tshell/labelled/units.lua \
	lua/tshell/labelled/windows.lua lua/tshell/logging.lua lua/tshell/methods.lua \
	lua/tshell/names.lua lua/tshell/nn/attention.lua lua/tshell/nn/cache.lua \
	lua/tshell/nn/class.lua lua/tshell/nn/common.lua lua/tshell/nn/containers.lua \
	lua/tshell/nn/convolution.lua lua/tshell/nn/layers.lua lua/tshell/nn/module.lua \
	lua/tshell/nn/recurrent.lua lua/tshell/nn/state.lua lua/tshell/nn/tree.lua \
	lua/tshell/nn/weights.lua lua/tshell/onnx/angles.lua lua/tshell/onnx/calls.lua \
	lua/tshell/onnx/cases.lua lua/tshell/onnx/debug/compare.lua \
	lua/tshell/onnx/debug/debugger.lua lua/tshell/onnx/debug/halves.lua \
	lua/tshell/onnx/debug/hooks.lua lua/tshell/onnx/debug/nonfinite.lua \
	lua/tshell/onnx/debug/profile.lua lua/tshell/onnx/debug/ranges.lua \
	lua/tshell/onnx/debug/stop.lua lua/tshell/onnx/debug/walk.lua lua/tshell/onnx/example.lua \
	lua/tshell/onnx/frozen.lua lua/tshell/onnx/graph.lua lua/tshell/onnx/helpers.lua \
	lua/tshell/onnx/judge.lua lua/tshell/onnx/look/diff.lua lua/tshell/onnx/look/find.lua \
	lua/tshell/onnx/look/graphs.lua lua/tshell/onnx/look/nearest.lua \
	lua/tshell/onnx/look/shapes.lua lua/tshell/onnx/look/summary.lua lua/tshell/onnx/model.lua \
	lua/tshell/onnx/naming.lua lua/tshell/onnx/pairs.lua lua/tshell/onnx/private.lua \
	lua/tshell/onnx/registry.lua lua/tshell/onnx/rows.lua lua/tshell/onnx/runner.lua \
	lua/tshell/onnx/stateful.lua lua/tshell/onnx/tools.lua lua/tshell/onnx/trace.lua \
	lua/tshell/onnx/values.lua lua/tshell/onnx/weights.lua lua/tshell/onnx/write/change.lua \
	lua/tshell/onnx/write/extract.lua lua/tshell/onnx/write/float16.lua \
	lua/tshell/onnx/write/index_rules.lua lua/tshell/onnx/write/map_rules.lua \
	lua/tshell/onnx/write/proto.lua lua/tshell/onnx/write/record.lua \
	lua/tshell/onnx/write/reproducer.lua lua/tshell/onnx/write/rules.lua \
	lua/tshell/onnx/write/save.lua lua/tshell/onnx/write/types.lua \
	lua/tshell/onnx/write/wire.lua lua/tshell/plot/axis.lua lua/tshell/plot/blocks.lua \
	lua/tshell/plot/charts.lua lua/tshell/plot/draw.lua lua/tshell/plot/figure.lua \
	lua/tshell/plot/images.lua lua/tshell/plot/raster.lua lua/tshell/plot/series.lua \
	lua/tshell/plot/sources.lua lua/tshell/plot/terminal.lua lua/tshell/stream/batches.lua \
	lua/tshell/stream/bytecode.lua lua/tshell/stream/digest.lua lua/tshell/stream/format_1.lua \
	lua/tshell/stream/identity.lua lua/tshell/stream/map.lua lua/tshell/stream/outside.lua \
	lua/tshell/stream/parcel.lua lua/tshell/stream/parts.lua lua/tshell/stream/progress.lua \
	lua/tshell/stream/resume.lua lua/tshell/stream/runner.lua lua/tshell/stream/walk.lua \
	lua/tshell/system.lua lua/tshell/tensor/common.lua lua/tshell/tensor/convert.lua \
	lua/tshell/tensor/create.lua lua/tshell/tensor/elementwise.lua lua/tshell/tensor/fft.lua \
	lua/tshell/tensor/gather.lua lua/tshell/tensor/histogram.lua lua/tshell/tensor/join.lua \
	lua/tshell/tensor/layers.lua lua/tshell/tensor/linalg.lua lua/tshell/tensor/moments.lua \
	lua/tshell/tensor/norm.lua lua/tshell/tensor/products.lua lua/tshell/tensor/quantile.lua \
	lua/tshell/tensor/random.lua lua/tshell/tensor/reduce.lua lua/tshell/tensor/shape.lua \
	lua/tshell/tensor/sort.lua lua/tshell/text.lua lua/tshell/tokenizer/added.lua \
	lua/tshell/tokenizer/bpe.lua lua/tshell/tokenizer/decoders.lua \
	lua/tshell/tokenizer/models.lua lua/tshell/tokenizer/normalizers.lua \
	lua/tshell/tokenizer/padding.lua lua/tshell/tokenizer/parts.lua \
	lua/tshell/tokenizer/patterns.lua lua/tshell/tokenizer/splitters.lua \
	lua/tshell/tokenizer/templates.lua lua/tshell/tokenizer/tokenizer.lua
library_lua += lua/tshell/io/url.lua
library_lua += lua/tshell/plot/orientation.lua lua/tshell/plot/wrap.lua
library_lua += lua/tshell/io/join_meaning.lua lua/tshell/io/units.lua
library_lua += \
	lua/tshell/io/formats/gzip.lua lua/tshell/io/formats/image_orientation.lua \
	lua/tshell/io/formats/json.lua lua/tshell/io/formats/json_attributes.lua \
	lua/tshell/io/formats/json_columns.lua lua/tshell/io/formats/json_forms.lua \
	lua/tshell/io/formats/json_write.lua lua/tshell/io/formats/safetensors_index.lua \
	lua/tshell/io/formats/sound_headers.lua lua/tshell/io/formats/sound_streams.lua \
	lua/tshell/io/formats/zarr_codecs.lua lua/tshell/io/formats/zarr_filters.lua
library_lua += \
	lua/tshell/io/formats/csv_columns.lua lua/tshell/io/formats/csv_delimiter.lua \
	lua/tshell/io/formats/csv_footer.lua lua/tshell/io/formats/csv_header.lua \
	lua/tshell/io/formats/csv_layout.lua lua/tshell/io/formats/csv_options.lua \
	lua/tshell/io/formats/csv_quoting.lua lua/tshell/io/formats/csv_sample.lua \
	lua/tshell/io/formats/csv_text.lua lua/tshell/io/formats/csv_units.lua
library_lua += \
	lua/tshell/io/ahead.lua lua/tshell/io/destination.lua \
	lua/tshell/io/formats/zarr_folder.lua lua/tshell/io/formats/zarr_summaries.lua
EXTRA_DIST += lua/embed.lua $(library_lua)
CLEANFILES += generated/library_chunks.c

EMBED = $(LUA) $(srcdir)/lua/embed.lua
generated/library_chunks.c: lua/embed.lua $(library_lua)
	$(AM_V_GEN)$(MKDIR_P) generated && $(EMBED) $@ tsl_library_chunks $(srcdir) $(library_lua)

# For `require "tshell"` in stock Lua, which supplies Lua itself.
luamoduledir = $(libdir)/lua/5.4
luamodule_LTLIBRARIES = tshell.la
tshell_la_SOURCES =
tshell_la_LDFLAGS = $(MODULE_LDFLAGS)
tshell_la_LIBADD = libbind.la libengine.la
