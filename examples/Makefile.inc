examplesdir = $(docdir)/examples
dist_examples_DATA = \
	examples/anomaly.lua examples/ask.lua examples/checkpoints.lua examples/classify.lua \
	examples/decoder.lua examples/digits.h5 examples/digits.onnx examples/finetune.lua \
	examples/forecast.lua examples/gpt2.lua examples/make_digits.py examples/notes.csv \
	examples/overflow.lua examples/question.ogg examples/run_model.c examples/run_model.py \
	examples/shrink.lua examples/tour.lua examples/train_digits.lua examples/verify.lua
dist_examples_DATA += examples/README.md examples/make_weather.lua examples/stations.csv examples/weather.nc
dist_examples_DATA += examples/segment.lua
