-- Hand a shard's due timers to one worker at a time. Replies nil while another worker has the shard.
local timers, checker = KEYS[1], KEYS[2]
local owner, lease_ms, earliest, latest, most = unpack(ARGV)

local holder = redis.call("GET", checker)
if holder and holder ~= owner then
  return nil
end
redis.call("SET", checker, owner, "PX", lease_ms)
return redis.call("ZRANGEBYSCORE", timers, earliest, latest, "LIMIT", 0, most)
