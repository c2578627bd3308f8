-- Works through every key of the databases named in ARGV[3] onwards. ARGV[1] says what to do,
-- and ARGV[2] is the virtual time plus the offset that clock.lua adds.
local READ = {
  string = {'GET'}, hash = {'HGETALL'}, set = {'SORT', 'ALPHA'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+'},
}
local found = {}
for i = 3, #ARGV do
  redis.call('SELECT', ARGV[i])
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local expiry = math.max(redis.call('PEXPIRETIME', key), 0)
    if ARGV[1] == 'expire' then
      if expiry > 0 and expiry < tonumber(ARGV[2]) then redis.call('DEL', key) end
    elseif ARGV[1] == 'dump' then
      table.insert(found, {ARGV[i], key, expiry, redis.call('DUMP', key)})
    else
      local read = READ[redis.call('TYPE', key).ok] or {'DUMP'}
      table.insert(found, {ARGV[i], key, expiry, redis.call(read[1], key, unpack(read, 2))})
    end
  end
end
return found
