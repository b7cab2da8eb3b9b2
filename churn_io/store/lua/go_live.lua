-- Make a stored model the live one, unless the epoch has moved since the caller looked.
local control, history = KEYS[1], KEYS[2]
local seen_epoch, now, version, pinned, entry = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]

local epoch = tonumber(redis.call("HGET", control, "epoch")) or 0
if seen_epoch ~= "" and tonumber(seen_epoch) ~= epoch then
  return 0
end
-- Taking the time keeps an epoch from ever repeating, even after Redis is emptied.
redis.call("HSET", control, "epoch", math.max(epoch + 1, now), "live", version, "pinned", pinned)
redis.call("RPUSH", history, entry)
return 1
