-- Move fields from one hash to another, each with a new value. ARGV holds pairs of a field and its new value.
-- A field that has gone from the first hash was moved by another process, and may have changed since, so it is skipped.
for i = 1, #ARGV, 2 do
  if redis.call("HDEL", KEYS[1], ARGV[i]) == 1 then
    redis.call("HSET", KEYS[2], ARGV[i], ARGV[i + 1])
  end
end
