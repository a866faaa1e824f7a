examplesdir = $(docdir)/examples
dist_examples_DATA = examples/digits.h5 examples/digits.onnx examples/make_digits.py \
	examples/anomaly.lua examples/checkpoints.lua examples/classify.lua examples/decoder.lua examples/forecast.lua \
	examples/overflow.lua examples/verify.lua \
	examples/gpt2.lua examples/run_model.c examples/run_model.py examples/tour.lua
dist_examples_DATA += examples/ask.lua examples/notes.csv examples/question.ogg
dist_examples_DATA += examples/shrink.lua
dist_examples_DATA += examples/finetune.lua examples/train_digits.lua
