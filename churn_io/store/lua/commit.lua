-- Commit one shard's records, each only if its revision still stands.
-- Replies {"ok", number of each entry that conflicted...}, or a refusal, in which case nothing was written.
local meta, customers, timers, at_risk, outbox, tombstones = unpack(KEYS)
local epoch, feed, spans, entries = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local ids, heads, tails = ARGV[5], ARGV[6], ARGV[7] -- ids and tails lie back to back, and heads at even steps
local group = ARGV[8]
local FIRST_MESSAGE = 9 -- then, for each message: its entry's number, route, key and body
local FOREVER = 2 ^ 52
local ABSENT = string.rep("\0", 8)

local format, shard_epoch, shard_feed, size = unpack(redis.call("HMGET", meta, "format", "epoch", "feed", "size"))
if not format or (size ~= "0" and redis.call("EXISTS", customers) == 0) then
  return { "lost" }
end
shard_epoch = tonumber(shard_epoch) or 0
if epoch < shard_epoch then
  return { "outdated", shard_epoch }
end

-- Each span of offsets must join on to what this shard has applied, or some events would be skipped.
local updates, at = {}, 1
while at <= #spans do
  local field, from, to
  field, from, to, at = struct.unpack("<Hc0dd", spans, at)
  if from > (tonumber(redis.call("HGET", meta, field)) or 0) then
    return { "gap" }
  end
  updates[#updates + 1] = field
  updates[#updates + 1] = to
end

local function digest(id)
  return redis.sha1hex(group .. ":" .. id)
end

local ENTRY = "<c8ddBBBBHI4I4I4I4"
local count = #entries / struct.size(ENTRY)
local reply, conflicted, id_at, tail_at = { "ok" }, {}, 1, 1
at = 1
for number = 0, count - 1 do
  local revision, due, value_at_risk, rearm, reindex, is_at_risk, remove
  local id_size, head_size, tail_size, kept_from, kept_size
  revision, due, value_at_risk, rearm, reindex, is_at_risk, remove,
    id_size, head_size, tail_size, kept_from, kept_size, at = struct.unpack(ENTRY, entries, at)
  local id = string.sub(ids, id_at, id_at + id_size - 1)
  local stored = redis.call("HGET", customers, id)
  local current = stored or redis.call("HGET", tombstones, digest(id))
  local head_at = 1 + number * (#heads / count)
  local head = string.sub(heads, head_at, head_at + head_size - 1)
  if (current and string.sub(current, 2, 9) or ABSENT) ~= revision then
    conflicted[number] = true
    reply[#reply + 1] = number
  elseif remove == 1 then
    if head_size > 0 then
      redis.call("HSET", tombstones, digest(id), head)
    end
    redis.call("HDEL", customers, id)
    redis.call("ZREM", timers, id)
    redis.call("ZREM", at_risk, id)
  else
    local kept = stored and string.sub(stored, kept_from + 1, kept_from + kept_size) or ""
    redis.call("HSET", customers, id, head .. kept .. string.sub(tails, tail_at, tail_at + tail_size - 1))
    if rearm == 1 and due < FOREVER then
      redis.call("ZADD", timers, due, id)
    elseif rearm == 1 then
      redis.call("ZREM", timers, id)
    end
    if reindex == 1 and is_at_risk == 1 then
      redis.call("ZADD", at_risk, value_at_risk, id)
    elseif reindex == 1 then
      redis.call("ZREM", at_risk, id)
    end
  end
  id_at, tail_at = id_at + id_size, tail_at + tail_size
end

for i = FIRST_MESSAGE, #ARGV, 4 do
  if not conflicted[tonumber(ARGV[i])] then
    redis.call("XADD", outbox, "*", "route", ARGV[i + 1], "key", ARGV[i + 2], "body", ARGV[i + 3])
  end
end

if count > 0 then
  redis.call("HSET", meta, "size", redis.call("HLEN", customers))
end
if epoch > shard_epoch then
  redis.call("HSET", meta, "epoch", ARGV[1])
end
-- The offsets count as applied only once every record of the batch is in.
if #reply == 1 then
  if feed > (tonumber(shard_feed) or 0) then
    redis.call("HSET", meta, "feed", ARGV[2])
  end
  for i = 1, #updates, 1000 do
    redis.call("HSET", meta, unpack(updates, i, math.min(i + 999, #updates)))
  end
end
return reply
