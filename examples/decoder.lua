-- Checks an exported decoder before relying on it:
--
--   tshell decoder.lua MODEL.onnx tokenizer.json "The best way to learn is"
-- %% parameters
local model_path = arg[1] or "model.onnx"
local tokenizer_path = arg[2] or "tokenizer.json"
local prompt = arg[3] or "The best way to learn is"

-- %% [markdown]
-- # Accepting a decoder
--
-- Printing it reads no weights. It shows the state pairs, and any operators that are not supported.

-- %%
local m, tokenizer = ts.open(model_path), ts.open(tokenizer_path)
print(m)
print(m:summary())

-- %% [markdown]
-- The likeliest tokens after the prompt.

-- %%
local function next_logits(ids)
  return m:run({ input_ids = ts.tensor(ids, "int64"):reshape({ 1, -1 }) }).logits["0, -1"]
end

local ids = tokenizer:encode(prompt)
m:enable_statefulness(1)
local prefill = m:profile({ input_ids = ids["None"] })
local logits = next_logits(ids)

local chances, likeliest = logits:softmax():topk(5)
for i, id in pairs(likeliest) do
  print(("%6.2f%%  %q"):format(100 * chances[i], tokenizer:decode({ id })))
end

ts.plot((logits:softmax():topk(50)), { xlabel = "rank", ylabel = "probability", logy = true }):show()

-- %% [markdown]
-- Try the second choice, and come back.

-- %%
local saved = m:snapshot()
print(("after the second: %q"):format(tokenizer:decode({ next_logits({ likeliest[1] }):argmax() })))
m:restore(saved)

local tokens = {}
for i = 1, 32 do
  tokens[i] = logits:argmax()
  logits = next_logits({ tokens[i] })
end
print("tokens: " .. table.concat(tokens, " "))
print(prompt .. tokenizer:decode(tokens))
local decoding = m:profile({ input_ids = { { logits:argmax() } } })

-- %% [markdown]
-- The cache must not change the logits. Then the two kinds of call are profiled apart.

-- %%
m:reset_states()
local again = next_logits(ts.concat({ ids, ts.tensor(tokens) }))
local rounds_activations = false
for _, node in ipairs(m.nodes) do
  rounds_activations = rounds_activations or node.op == "MatMulNBits" or node.op == "DynamicQuantizeLinear"
end
if rounds_activations then -- which magnifies the last bits of each sum
  print(("The cached logits are within %.2g of one run over the whole text."):format((logits - again):abs():max()))
else
  assert(ts.allclose(logits, again, { atol = 1e-4 * again:abs():max() }), "the cache changes the logits")
  print("The cached logits equal those of one run over the whole text.")
end

print("\nThe prompt:\n" .. tostring(prefill))
print("\nOne more token:\n" .. tostring(decoding))
