-- Commit one shard's records, each only if its revision still stands.
-- Replies {"ok", number of each entry that conflicted...}, or a refusal, in which case nothing was written.
local meta, customers, timers, at_risk, outbox = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local epoch, feed, spans, entries, bodies = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
local FIRST_MESSAGE = 6 -- then, for each message: its entry's number, route, key and body
local FOREVER = 2 ^ 52
local ABSENT = string.rep("\0", 8)

local format, shard_epoch, shard_feed = unpack(redis.call("HMGET", meta, "format", "epoch", "feed"))
if not format then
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

local reply, conflicted, number, body = { "ok" }, {}, 0, 1
at = 1
while at <= #entries do
  local revision, due, value_at_risk, rearm, reindex, is_at_risk, id_size, size
  revision, due, value_at_risk, rearm, reindex, is_at_risk, id_size, size, at =
    struct.unpack("<c8ddBBBHI4", entries, at)
  local id = string.sub(bodies, body, body + id_size - 1)
  body = body + id_size
  local stored = redis.call("HGET", customers, id)
  if (stored and string.sub(stored, 2, 9) or ABSENT) ~= revision then
    conflicted[number] = true
    reply[#reply + 1] = number
  elseif size == 0 then
    redis.call("HDEL", customers, id)
    redis.call("ZREM", timers, id)
    redis.call("ZREM", at_risk, id)
  else
    redis.call("HSET", customers, id, string.sub(bodies, body, body + size - 1))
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
  body = body + size
  number = number + 1
end

for i = FIRST_MESSAGE, #ARGV, 4 do
  if not conflicted[tonumber(ARGV[i])] then
    redis.call("XADD", outbox, "*", "route", ARGV[i + 1], "key", ARGV[i + 2], "body", ARGV[i + 3])
  end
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
