-- Goes before each script, and around each command that involves time. Expiry is stored as
-- virtual time plus FAR, so that Redis never reaches it; the backend deletes keys when it is due.
-- The last argument is the virtual time in milliseconds.
local redis = (function(real, now)
  local FAR = 4e12
  local SCALE = {EX = 1000, PX = 1, EXAT = 1000, PXAT = 1}
  local EXPIRE = {EXPIRE = 'EX', PEXPIRE = 'PX', EXPIREAT = 'EXAT', PEXPIREAT = 'PXAT'}
  local READ = {TTL = 'EX', PTTL = 'PX', EXPIRETIME = 'EXAT', PEXPIRETIME = 'PXAT'}
  local SETEX = {SETEX = 'EX', PSETEX = 'PX'}

  -- Nothing for an amount that Redis should refuse or act on at once.
  local function stored(unit, amount)
    amount = string.match(tostring(amount), '^%d+$') and tonumber(amount) or 0
    if amount <= 0 then return nil end
    local at = amount * SCALE[unit] + (#unit == 2 and now or 0)
    return string.format('%.0f', at > now and at + FAR or 1)
  end

  local function virtual(call)
    return function(...)
      local args = {...}
      local name = string.upper(tostring(args[1]))
      if name == 'TIME' then
        return {string.format('%d', now / 1000), string.format('%d', now % 1000 * 1000)}
      elseif READ[name] and #args == 2 then
        local at, unit = call('PEXPIRETIME', args[2]), READ[name]
        if at < 0 then return at end
        return math.floor((at - FAR - (#unit == 2 and now or 0)) / SCALE[unit] + 0.5)
      elseif SETEX[name] and #args == 4 then
        name, args = 'SET', {'SET', args[2], args[4], SETEX[name], args[3]}
      elseif EXPIRE[name] and stored(EXPIRE[name], args[3]) then
        args[1], args[3] = 'PEXPIREAT', stored(EXPIRE[name], args[3])
      end
      if name == 'SET' or name == 'GETEX' then
        for i = name == 'SET' and 4 or 3, #args - 1 do
          local unit = string.upper(tostring(args[i]))
          local at = SCALE[unit] and stored(unit, args[i + 1])
          if at then args[i], args[i + 1] = 'PXAT', at end
        end
      end
      return call(unpack(args))
    end
  end

  return setmetatable({call = virtual(real.call), pcall = virtual(real.pcall)}, {__index = real})
end)(redis, tonumber(table.remove(ARGV)))
local server = redis;
