-- Record that a batch has been applied, if it joins on to what was applied before. Replies 0 if it does not.
local offsets, feed = KEYS[1], ARGV[1] -- then, for each partition: its name, first offset, end, and the shards' offsets

local fields, updates = { "feed" }, {}
for i = 2, #ARGV, 4 do
  fields[#fields + 1] = "at:" .. ARGV[i]
end
local stored = redis.call("HMGET", offsets, unpack(fields))
for n = 2, #fields do
  local i = 4 * n - 6
  if tonumber(ARGV[i + 1]) > (tonumber(stored[n]) or 0) then
    return 0
  end
  updates[#updates + 1] = { fields[n], ARGV[i + 2], "shards:" .. ARGV[i], ARGV[i + 3] }
end
for _, update in ipairs(updates) do
  redis.call("HSET", offsets, unpack(update))
end
if tonumber(feed) > (tonumber(stored[1]) or 0) then
  redis.call("HSET", offsets, "feed", feed)
end
return 1
