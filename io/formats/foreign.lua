-- What a file is that no engine reads, and any cure. Gives a function of its first bytes.
local READABLE = "ts.io.engines() lists the formats that tshell reads"

-- See io/store/patch.h.
local HALF_CHANGED = "in the middle of a change, or a kill has left it so: open it where its hidden .tshell- journal "
  .. "lies beside it. If that is lost, clearing the top bit of %s lets you read what is there"

local KNOWN = {
  { "\137HDF\r\n\26\n[\128-\131]", HALF_CHANGED:format("the byte after HDF5's signature of 8 bytes") },
  { "^CDF[\129\130\133]", HALF_CHANGED:format("its fourth byte") },
  { "^$", "empty: write, copy or download it again" },
  { "^version https://git%-lfs", "a Git LFS pointer, not the file itself: fetch it with git lfs pull" },
  { "^\31\139", "compressed with gzip: unpack it first" },
  { "^\40\181\47\253", "compressed with zstd: unpack it first" },
  { "^\2537zXZ", "compressed with xz: unpack it first" },
  { "^BZh%d", "compressed with bzip2: unpack it first" },
  { "^\14\3\19\1", "an HDF4 file: convert it with h4toh5" },
  { "^\128[\2-\5]", "a Python pickle, which cannot be read without running its code" },
  { "^PAR1", "a Parquet file: export it as CSV" },
  { "^GIF8[79]a", "a GIF image: convert it to PNG" },
  { "^....ftyphei", "a HEIF image: convert it to JPEG or PNG" },
  { "^....ftypavif", "an AVIF image: convert it to JPEG or PNG" },
  { "^....ftyp", "an MP4 or M4A file: convert its sound to WAV or FLAC" },
  { "^\208\207\17\224", "an old Excel file: save it as CSV" },
}

local SIGNATURES = { "\137HDF\r\n\26\n", "\147NUMPY", "PK\3\4", "CDF\1", "GRIB", "\8" }

---@param head string
---@return string what the file is
---@return boolean whether that is just text
return function(head)
  for _, row in ipairs(KNOWN) do
    if head:find(row[1]) then
      return row[2], false
    end
  end
  for _, signature in ipairs(SIGNATURES) do
    if signature:sub(1, #head) == head then
      return "cut off: copy or download it again", false
    end
  end
  local lower = head:lower()
  if head:find("[\0-\8\14-\25\27-\31]") then
    return "of an unknown kind: " .. READABLE, false
  elseif lower:find("<!doctype html", 1, true) or lower:find("<html", 1, true) then
    return "an HTML page, not the file itself: download it again, by its raw link", false
  end
  return "plain text, and no table: " .. READABLE, true
end
