-- A tour of tshell: a trained classifier, run over real images. `tshell -i examples/tour.lua` ends
-- at the prompt, with the globals below at hand.
local folder = arg[0]:match(".*/") or ""

local function heading(words)
  print(("\n== %s"):format(words))
end

heading("A dataset. Opening it reads only its metadata.")
digits = ts.open(folder .. "digits.h5")
print(digits)

heading("Indexing reads just that part. This is digits.images[0]:")
local SHADES = { [0] = "  ", "..", "++", "##" }
for _, row in pairs(digits.images[0]) do
  for _, level in pairs(row) do
    io.write(SHADES[math.min(level // 4, 3)])
  end
  print()
end

heading("A model. Its weights are mapped from the file.")
model = ts.open(folder .. "digits.onnx")
print(model)

-- A GPU function holds a card only while it runs. With no card, it runs on the CPU.
classify = ts.gpu.fn(function(images)
  return model(images):argmax(-1)
end)

-- A module keeps its states from call to call only while it is stateful.
local Accuracy = ts.nn.class("Accuracy")

function Accuracy:init()
  self:register_state("correct", ts.tensor(0))
  self:register_state("seen", ts.tensor(0))
end

function Accuracy:forward(guesses, labels)
  self.correct = self.correct + guesses:equal(labels):sum()
  self.seen = self.seen + #labels
  return (self.correct / self.seen):item()
end

accuracy = Accuracy()
accuracy:enable_statefulness()

heading("The model in a GPU function, batch by batch, and a stateful module that keeps the score.")
io.stdout:flush()
local BATCH, so_far = 128, nil
for first = 0, #digits.images - 1, BATCH do
  local rows = ts.range(first, first + BATCH)
  so_far = accuracy(classify(digits.images[rows]), digits.labels[rows])
  print(("%4d images  %.4f"):format(accuracy.seen:item(), so_far))
end
print(("accuracy: %.4f (%d of %d)"):format(so_far, accuracy.correct:item(), accuracy.seen:item()))

heading("To try at the prompt:")
print([[
  classify(digits.images["0:10"]), digits.labels["0:10"]
  model:run({images = digits.images}, {outputs = {"strokes"}}).strokes
  digits.images:mean(0):round()
  .state accuracy off
  ?argmax]])
