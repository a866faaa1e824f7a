-- GPT-2 in modules, over Hugging Face's own files for it:
--
--   tshell gpt2.lua FOLDER "The best way to learn is" [BEAMS]
--
-- FOLDER holds model.safetensors and tokenizer.json, as distilbert/distilgpt2 does.
local nn = ts.nn

local HEAD_WIDTH, END_OF_TEXT = 64, 50256

local Block = nn.class("Block")

function Block:init(width)
  self.ln_1 = nn.LayerNorm(width)
  self.attn = nn.MultiheadAttention(width, width // HEAD_WIDTH, { causal = true })
  self.ln_2 = nn.LayerNorm(width)
  self.c_fc = nn.Linear(width, 4 * width)
  self.c_proj = nn.Linear(4 * width, width)
end

function Block:forward(x, mask)
  x = x + self.attn(self.ln_1(x), { mask = mask })
  return x + self.c_proj(self.c_fc(self.ln_2(x)):gelu_tanh())
end

local GPT2 = nn.class("GPT2")

function GPT2:init(tokens, positions, width, layers)
  self.wte = nn.Embedding(tokens, width)
  self.wpe = nn.Embedding(positions, width)
  self.h = nn.ModuleList()
  for _ = 1, layers do
    self.h:append(Block(width))
  end
  self.ln_f = nn.LayerNorm(width)
  self:register_state("seen", ts.zeros({ 1 }, "int64"))
end

-- The attention layers keep their own caches, so the only state here is the count of tokens.
function GPT2:forward(ids, inputs)
  local mask = inputs and inputs.attention_mask
  local counts = self.seen + (mask or ts.ones_like(ids)):to(self.seen.device):cumsum(1)
  self.seen = counts[":, -1:"]
  local x = self.wte(ids) + self.wpe((counts - 1):maximum(0))
  for _, block in ipairs(self.h) do
    x = block(x, mask)
  end
  return self.ln_f(x[":, -1"]):matmul(self.wte.weight.T)
end

-- GPT-2 has its own names for the parts of attention, and stores its matrices transposed.
local function load(path)
  local weights, layers = {}, 0
  for name, v in pairs(ts.open(path)) do
    local own = name:gsub("^transformer%.", ""):gsub("c_attn%.", "in_proj_"):gsub("attn%.c_proj", "attn.out_proj")
    if not own:find("attn%.bias$") then
      weights[own:gsub("mlp%.", "")] = own:find("^h%.") and v:read().T or v
    end
    layers = own:find("ln_1%.weight") and layers + 1 or layers
  end
  local tokens, width = weights["wte.weight"].shape:unpack()
  return GPT2(tokens, weights["wpe.weight"].shape[0], width, layers):load_state_dict(weights)
end

local folder, prompt, beams = ...
if not prompt then
  return load(folder .. "/model.safetensors") -- for a caller of loadfile
end

local tokenizer, model = ts.open(folder .. "/tokenizer.json"), load(folder .. "/model.safetensors")
local options = { max_new_tokens = 32, beams = tonumber(beams), eos = END_OF_TEXT }
print(prompt .. tokenizer:decode((ts.generate(model, tokenizer:encode(prompt), options))))
