-- Answers questions, typed and spoken, from a table of texts. The first run downloads three small models.
--
--   tshell ask.lua notes.csv question.ogg
-- question.ogg was spoken by eSpeak NG.
-- %% parameters
local table_path = arg[1] or "notes.csv"
local sound_path = arg[2] or "question.ogg"

-- %% [markdown]
-- # Asking your own documents
--
-- Each text becomes a vector of length 1, so its product with a question's vector tells how alike the two are.

-- %%
local notes = ts.open(table_path).text:read()
local embedder = ts.open("hf://sentence-transformers/all-MiniLM-L6-v2")
local vectors = embedder:embed(notes)

local function search(question)
  local _, best = vectors:matmul(embedder:embed(question)):topk(2)
  return table.concat(notes[best]:totable(), "\n")
end

-- %% [markdown]
-- A small instruct model answers from the best hits. It keeps its cache, so each turn runs only the new tokens.

-- %%
local m = ts.open("hf://HuggingFaceTB/SmolLM2-135M-Instruct")
local chat = ts.chat(m, { system = "Answer from the notes, in one sentence.", max_new_tokens = 40, temperature = 0 })

local function show(piece)
  io.stdout:write(piece):flush()
end

local function ask(question)
  print("> " .. question)
  chat(("Notes:\n%s\n\nQuestion: %s"):format(search(question), question), { on_text = show })
  print()
end

ask("When does the telescope open?")
ask("Where is the spare key?")

-- %% [markdown]
-- A spoken question goes the same way.

-- %%
ask(ts.open("hf://openai/whisper-tiny"):transcribe(sound_path))
